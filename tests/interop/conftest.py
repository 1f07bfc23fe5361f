"""Fixtures that run the command, or pass a network through a .t7 file."""

import numpy as np
import pytest
from support import DATA

import thnn_cy
from thnn_cy import t7
from thnn_cy.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has `same.t7`, which passes its input on."""
    monkeypatch.chdir(tmp_path)
    thnn_cy.save(thnn_cy.nn.Identity(), "same.t7")

    def run(line, status=0):
        try:
            code = main([word.replace("FILES", str(DATA / "t7")) for word in line.split()])
        except SystemExit as exit:
            code = exit.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run


@pytest.fixture
def pixels(command, rng):
    from PIL import Image

    pixels = rng.integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    return pixels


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


@pytest.fixture
def programs(monkeypatch):
    """Counts the programs that the back end of torch.compile makes and runs."""
    from support.compiling import count_programs

    return count_programs(monkeypatch)


@pytest.fixture
def path(tmp_path):
    """Where to write a Torch7 file. Classes that the test registers are forgotten afterwards."""
    yield tmp_path / "net.t7"
    t7.registry.REGISTERED.clear()
