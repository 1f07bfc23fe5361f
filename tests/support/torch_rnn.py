"""torch-rnn's recurrences, by their definitions in float64."""

import numpy as np


def hidden_states(weight, bias, x, h=None, c=0):
    """Those of an LSTM if the weight has four columns for each hidden unit, else of a plain RNN."""
    size, outputs = len(weight) - x.shape[2], []
    h = np.zeros((len(x), size)) if h is None else h
    for step in x.astype(np.float64).swapaxes(0, 1):
        sums = np.hstack([step, h]) @ weight + bias
        if len(bias) == size:
            h = np.tanh(sums)
        else:
            admit, keep, show = np.split(1 / (1 + np.exp(-sums[:, :-size])), 3, 1)
            c = keep * c + admit * np.tanh(sums[:, -size:])
            h = show * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs, 1)
