"""What earlier releases stored still opens, and gives the output that they recorded.

`saved/` has a folder for each release, commit or numbered format, which no later one may change.
There, NAME.t7 comes from `thnn_cy.save`, NAME.plain.pkl and NAME.frozen.pkl are pickles of the
network and of its `freeze()`, and NAME.npz holds an `input` and the `output` that all three give.
"""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import DATA

import thnn_cy

SAVED = DATA / "saved"
NETWORKS = sorted(f"{path.parent.name}/{path.stem}" for path in SAVED.glob("*/*.npz"))


def test_the_saved_files_are_present():
    assert "0.2.0/resnet" in NETWORKS


@pytest.mark.parametrize("kind", ["t7", "plain.pkl", "frozen.pkl"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_network_gives_its_recorded_output(name, kind):
    path = SAVED / f"{name}.{kind}"
    net = thnn_cy.load(path) if kind == "t7" else pickle.loads(path.read_bytes())
    with np.load(SAVED / f"{name}.npz") as recorded:
        input, expected = recorded["input"], recorded["output"]
    limit = (1e-5 if expected.dtype == np.float32 else 1e-12) * abs(expected).max()
    assert_allclose(net.forward(input), expected, rtol=0, atol=limit, strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_frozen_network_opens_as_the_public_class_and_pickles_again(name):
    net = pickle.loads((SAVED / f"{name}.frozen.pkl").read_bytes())
    assert type(net) is thnn_cy.nn.Frozen
    assert b"thnn_cy.nn._" not in pickle.dumps(net)


def test_a_later_format_is_refused():
    state = thnn_cy.nn.Tanh().freeze().__getstate__()
    with pytest.raises(ValueError, match="a later release"):
        thnn_cy.nn.Frozen._of(state | {"_format": state["_format"] + 1})
