"""Bounds the time that compiling takes when shapes or weights change with every call."""

MOST_SAVED = 16  # The compilations that may come in a row.
PRICE = 50  # The calls that earn one more. Compiling takes about as long as ten or twenty.


class Exhausted(Exception):
    """The call has to run in PyTorch."""


class Allowance:
    """A token bucket. It counts calls and not seconds, so a rerun gives the same bits."""

    def __init__(self) -> None:
        self.calls = MOST_SAVED * PRICE

    def earn(self) -> None:
        self.calls = min(self.calls + 1, MOST_SAVED * PRICE)

    def spend(self) -> None:
        if self.calls < PRICE:
            raise Exhausted
        self.calls -= PRICE
