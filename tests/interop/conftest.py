"""Fixtures for the tests of the command."""

import numpy as np
import pytest
from support import DATA

import thnn_cy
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
