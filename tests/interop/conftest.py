"""Fixtures that pass a network through a .t7 file."""

import pytest

import thnn_cy
from thnn_cy import t7


@pytest.fixture
def resaved(tmp_path):
    def resave(net):
        thnn_cy.save(net, tmp_path / "net.t7")
        return thnn_cy.load(tmp_path / "net.t7")

    return resave


@pytest.fixture
def loaded(tmp_path):
    def load_contents(contents, key=None):
        t7.save(contents, tmp_path / "file.t7")
        return thnn_cy.load(tmp_path / "file.t7", key=key)

    return load_contents
