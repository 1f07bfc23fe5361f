"""A pickle holds the memory that its layers use, and keeps what they share."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import DATA

import thnn_cy
from thnn_cy import nn


@pytest.fixture(params=[2, 4, 5])
def unpickled(request):
    return lambda value: pickle.loads(pickle.dumps(value, request.param))


@pytest.fixture
def net():
    """Its last two layers share a part of their weights."""
    net = nn.Sequential(nn.Linear(100, 100), nn.Linear(100, 3), nn.Linear(2, 100))
    net[2].weight = net[1].weight[1:].T
    net.getParameters()
    return net


def test_one_layer_leaves_the_others_weights_out(net):
    pickle.dumps(net)  # It must leave no trace.
    assert len(pickle.dumps(net[1])) < 1.1 * len(pickle.dumps(net[1].clone()))


def test_one_layer_of_a_file_with_flat_parameters_leaves_the_others_out():
    net = thnn_cy.load(DATA / "t7/flat_parameters.t7")
    for layer in net:
        assert len(pickle.dumps(layer)) < 200 + len(pickle.dumps(layer.clone()))


def test_layers_stay_tied_in_any_company(net, unpickled):
    first, second = unpickled([net[1], net[2]])
    early, whole = unpickled([net[1], net])
    for encoder, decoder in ((first, second), (early, whole[2])):
        assert_array_equal(decoder.weight, net[2].weight)
        encoder.weight[1, 5] = encoder.gradWeight[1, 5] = 7
        assert decoder.weight[5, 0] == decoder.gradWeight[5, 0] == 7


def test_the_flat_arrays_stay_tied_to_their_network(net, unpickled):
    weights, gradients, twin = unpickled([*net.getParameters(), net])
    weights[:], gradients[:] = 1, 2
    assert np.all(twin[2].weight == 1)
    assert np.all(twin[0].gradBias == 2)
