"""Einsum, as a matrix product for each operand after the first."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ...graph.building.shapes import broadcast, reshaped, transposed
from ...graph.operators.matmul import Matmul
from ...graph.values import Value
from .reductions import reduced
from .registry import operator

TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"


def objections(*_: Any, equation: str, **__: Any) -> Iterator[str]:
    equation = equation.replace(" ", "")
    if not re.fullmatch(rf"{TERM}(,{TERM})*(->{TERM})?", equation):
        yield f"with equation={equation!r:.60}"
    elif re.search(r"(\w)[\w.]*\1", equation):
        yield "with an index twice in one term"


def dotted(count: int) -> str:
    """Labels for the axes that an ellipsis stands for. They count from the last, to broadcast."""
    return "".join(chr(0x100 + i) for i in reversed(range(count)))


def labelled(equation: str, operands: tuple[Value, ...]) -> tuple[list[str], str]:
    """A label for each axis of each operand, and of the result."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    given = left.split(",")
    pairs = zip(given, operands, strict=False)
    terms = [term.replace("...", dotted(x.ndim - len(term) + 3)) for term, x in pairs]
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    labels = set("".join(terms))
    result = result.replace("...", dotted(len(labels - set(left))))
    ranks = [x.ndim for x in operands]
    if len(given) != len(ranks) or list(map(len, terms)) != ranks or not labels.issuperset(result):
        raise ValueError(f"{equation!r} does not fit the shapes {[x.shape for x in operands]}")
    return terms, result


def arranged(x: Value, labels: str, *groups: str) -> Value:
    """x with one axis for each group of labels. It is summed along those that no group has."""
    kept = [labels.index(label) for label in "".join(groups)]
    others = tuple(axis for axis in range(x.ndim) if axis not in kept)
    shape = [math.prod(x.shape[labels.index(label)] for label in group) for group in groups]
    return reshaped(transposed(reduced("sum", x, others), *kept, *others), *shape)


def product(a: Value, of_a: str, b: Value, of_b: str, needed: str) -> tuple[Value, str]:
    """The product, summed along the labels that are not needed later, and its labels."""
    lengths = dict(zip(of_a, a.shape, strict=True))
    lengths |= {c: n for c, n in zip(of_b, b.shape, strict=True) if n != 1 or c not in of_a}
    a, b = (broadcast(x, tuple(lengths[c] for c in its)) for x, its in ((a, of_a), (b, of_b)))
    batch = "".join(c for c in of_a if c in of_b and c in needed)
    depth = "".join(c for c in of_a if c in of_b and c not in needed)
    rows = "".join(c for c in of_a if c not in of_b and c in needed)
    columns = "".join(c for c in of_b if c not in of_a and c in needed)
    y = Matmul()(arranged(a, of_a, *batch, rows, depth), arranged(b, of_b, *batch, depth, columns))
    labels = batch + rows + columns
    return reshaped(y, *(lengths[c] for c in labels)), labels


@operator("Einsum", objections=objections)
def einsum(first: Value, /, *others: Value, equation: str) -> Value:
    (labels, *terms), result = labelled(equation, (first, *others))
    y = first
    for i, x in enumerate(others):
        y, labels = product(y, labels, x, terms[i], "".join(terms[i + 1 :]) + result)
    return arranged(y, labels, *result)
