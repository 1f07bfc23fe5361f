"""A free size is a formula that agrees with integers, and that never decides by its example."""

import operator

import numpy as np
import pytest

from thnn_cy.graph.sizes import Axis, Size, Undecided, checking, free, same

HEIGHT, WIDTH = (free(Axis(name, 0, axis, 12), 1) for axis, name in enumerate(("h", "w")))


def formula(steps, height, width):
    values = [height, width]
    for function, position, number in steps:
        other = values[position % len(values)] if number is None else number
        values.append(function(values[-1], other))
    return values[-1]


def test_formulas_agree_with_integers(rng):
    functions = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod
    for _ in range(300):
        steps = [
            (functions[i], int(rng.integers(9)), None if i < 3 and rng.random() < 0.3 else int(n))
            for i, n in rng.integers((0, 1), (5, 6), (6, 2))
        ]
        size = formula(steps, HEIGHT, WIDTH)
        for lengths in rng.integers(1, 40, (5, 2)).tolist():
            expected = formula(steps, *lengths)
            if isinstance(size, Size):
                assert size.computed(lambda free, lengths=lengths: lengths[free.axis]) == expected
                assert size.least <= expected
            else:
                assert size == expected


def test_equal_sizes_are_spelt_alike():
    assert same((HEIGHT + 1) // 2, (HEIGHT - 1) // 2 + 1)
    assert same(HEIGHT // 2 // 3, HEIGHT // 6)
    assert same(HEIGHT * WIDTH * 6 // 3, WIDTH * 2 * HEIGHT)
    assert not same(HEIGHT // 2 * 2, HEIGHT)
    assert repr((HEIGHT - 3) // 2) == "floor((h + 1)/2) - 2"


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        range,
        np.zeros,
        np.array,
        lambda n: n == 12,
        lambda n: n > 1,
        lambda n: n < WIDTH,
    ],
)
def test_nothing_reads_the_example(use):
    with pytest.raises(Undecided):
        use(HEIGHT)


def test_a_check_takes_the_example_but_never_for_a_constant():
    with checking():
        assert 11 < HEIGHT < 13
        assert HEIGHT // 2 * 2 == HEIGHT
        assert HEIGHT != 12
        assert HEIGHT != WIDTH
        assert HEIGHT * WIDTH != HEIGHT * 12
