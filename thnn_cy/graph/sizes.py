"""Lengths that stay unknown while a graph is traced for export.

A `Size` stands in a shape where an int would. It is a polynomial in the lengths of the inputs' free
axes, and in quotients of such polynomials, so the shape rules work on it unchanged. Whatever would
make the trace depend on its value raises `Undecided`: converting it to a number, or a comparison
that could go either way. A trace that ends without one therefore holds for every size.

The exception is code inside `checking()`, which only refuses what does not fit. There the example
decides, and the trace holds for every size that the network accepts.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

CHECKING = ContextVar("thnn_cy.checking", default=False)


class Undecided(Exception):
    """The answer depends on the length of a free axis."""


@contextmanager
def checking() -> Iterator[None]:
    """For code whose comparisons decide nothing but whether to raise an error."""
    token = CHECKING.set(True)
    try:
        yield
    finally:
        CHECKING.reset(token)


@dataclass(frozen=True, order=True)
class Axis:
    """A free axis of one of the graph's inputs."""

    text: str
    input: int = field(compare=False)
    axis: int = field(compare=False)
    example: int = field(compare=False)


@dataclass(frozen=True)
class Quotient:
    """A division that rounds down."""

    text: str
    dividend: "Size" = field(compare=False)
    divisor: int = field(compare=False)


Term = tuple[Axis | Quotient, ...]  # A product, in the order of the factors' texts.


def terms_of(size: Any) -> dict[Term, int]:
    return size.terms if isinstance(size, Size) else {(): operator.index(size)}


def least_of(size: Any) -> float:
    return size.least if isinstance(size, Size) else size


def polynomial(terms: dict[Term, int], least: float) -> Any:
    """A Size, or an int if nothing unknown is left."""
    terms = {term: factor for term, factor in terms.items() if factor}
    return Size(terms, least) if any(terms) else terms.get((), 0)


class Size:
    """`terms` has the factor of each product, and `least` is a value that it is never below."""

    __array_ufunc__ = None

    def __init__(self, terms: dict[Term, int], least: float) -> None:
        self.terms, self.least = terms, least
        self.example: int = self.computed(lambda axis: axis.example)

    def computed(self, length: Callable[[Axis], Any]) -> Any:
        """Its value, from that of each axis, which may be anything that has +, * and //."""

        def value(part: Axis | Quotient) -> Any:
            if isinstance(part, Axis):
                return length(part)
            return part.dividend.computed(length) // part.divisor

        def product(term: Term, factor: int) -> Any:
            factors = [*map(value, term), *[factor] * (factor != 1 or not term)]
            return functools.reduce(operator.mul, factors)

        ordered = sorted(self.terms.items(), key=lambda item: [-len(item[0]), repr(item[0])])
        return functools.reduce(operator.add, [product(*item) for item in ordered])

    def axes(self) -> set[Axis]:
        parts = {part for term in self.terms for part in term}
        return {a for p in parts for a in ([p] if isinstance(p, Axis) else p.dividend.axes())}

    def is_like(self, other: "Size") -> bool:
        mine, theirs = self.axes() - other.axes(), other.axes() - self.axes()
        return len(mine) == len(theirs) and not any(
            a.input == b.input for a in mine for b in theirs
        )

    def place_in(self, shape: Sequence[Any]) -> int | None:
        """The first axis of the shape that has this length."""
        return next((axis for axis, length in enumerate(shape) if same(self, length)), None)

    def __add__(self, other: Any) -> Any:
        terms = Counter(self.terms)
        terms.update(terms_of(other))
        return polynomial(terms, self.least + least_of(other))

    def __mul__(self, other: Any) -> Any:
        terms: Counter[Term] = Counter()
        for mine, a in self.terms.items():
            for theirs, b in terms_of(other).items():
                terms[tuple(sorted(mine + theirs, key=lambda part: part.text))] += a * b
        bounds = self.least, least_of(other)
        return polynomial(terms, math.prod(bounds) if min(bounds) >= 0 else -math.inf)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self + other * -1 if isinstance(other, Size) else self + -other

    def __rsub__(self, other: Any) -> Any:
        return self * -1 + other

    def __floordiv__(self, divisor: Any) -> Any:
        """Multiples of the divisor come out of the quotient, so equal sizes are spelt alike."""
        divisor = operator.index(divisor)
        whole = {term: factor // divisor for term, factor in self.terms.items()}
        rest = polynomial({term: n % divisor for term, n in self.terms.items()}, -math.inf)
        least = self.least // divisor if self.least > -math.inf else self.least
        return polynomial(terms_of(quotient(rest, divisor) + polynomial(whole, 0)), least)

    def __mod__(self, divisor: Any) -> Any:
        return self - self // divisor * divisor

    def __divmod__(self, divisor: Any) -> tuple[Any, Any]:
        return self // divisor, self % divisor

    def __eq__(self, other: Any) -> bool:
        """To a check, two sizes that agree in the example agree wherever the network runs.

        That is not assumed if one depends on more axes, or on other axes of the same input.
        """
        if not isinstance(other, Size) and not hasattr(other, "__index__"):
            return NotImplemented
        if not isinstance(difference := self - other, Size):
            return not difference
        if CHECKING.get():
            return isinstance(other, Size) and self.is_like(other) and not difference.example
        if difference.least > 0:
            return False
        return self.refuse()

    def __gt__(self, other: Any) -> bool:
        if not isinstance(difference := self - other, Size):
            return difference > 0
        if CHECKING.get():
            return difference.example > 0
        return difference.least > 0 or self.refuse()

    def __ge__(self, other: Any) -> bool:
        return self > other - 1

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.example)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Undecided(f"the result depends on {self}")

    __index__ = __array__ = refuse

    def __repr__(self) -> str:
        def spelt(term: Term, factor: int) -> str:
            numbers = [str(factor)] * (factor != 1 or not term)
            return "*".join([*numbers, *(part.text for part in term)])

        ordered = sorted((not term, spelt(term, factor)) for term, factor in self.terms.items())
        return " + ".join(text for _, text in ordered).replace("+ -", "- ")


def quotient(dividend: Any, divisor: int) -> Any:
    if not isinstance(dividend, Size):
        return dividend // divisor
    offset = dividend.terms.get((), 0)
    match [*(dividend - offset).terms.items()]:
        case [((Quotient(_, inner, first),), 1)]:  # Two divisions in a row are one.
            return (inner + offset * first) // (first * divisor)
    text = f"({dividend})" if len(dividend.terms) > 1 else dividend
    return Size({(Quotient(f"floor({text}/{divisor})", dividend, divisor),): 1}, -math.inf)


def free(axis: Axis, least: int) -> Any:
    return Size({(axis,): 1}, least)


def positive(size: Any) -> Any:
    """The same size, which is known to be the length of an axis that is not empty."""
    return Size(size.terms, 1) if isinstance(size, Size) and size.least < 1 else size


def example_of(shape: Sequence[Any]) -> tuple[int, ...]:
    return tuple(n.example if isinstance(n, Size) else n for n in shape)


def extra_axis(longer: tuple[Any, ...], shorter: tuple[Any, ...]) -> int | None:
    """The axis of length 1 that is all that the shapes differ in, if there is one."""
    for axis, length in enumerate(longer):
        if same(length, 1) and same(longer[:axis] + longer[axis + 1 :], shorter):
            return axis
    return None


def same(a: Any, b: Any) -> bool:
    """Whether two lengths, or two shapes, are equal whatever the free axes are."""
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return not isinstance(difference := a - b, Size) and not difference
