"""Follows, without shapes, which of a network's values share memory.

A graph's values never change, but Torch7's in-place layers overwrite arrays that others may hold.
So while a network is translated, each array is a `Cell`, and a table whose length is known is a
list of cells. Overwriting a cell gives it a new value, which every holder then sees. What happens
to the views of its memory depends on shapes and strides, so those become stale instead. Reading one
raises `Unsettled`, and the container round that runs as it is.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

Held = Any  # A cell, or a list of these.


class Unsettled(Exception):
    """Only a run can tell what an in-place layer has done to a value."""


@dataclass(eq=False, slots=True)
class Cell:
    """An array, or a table whose length only a run can tell. The flags are what is certain."""

    number: int  # Of the source's value that it holds at present.
    is_array: bool = False
    is_dense: bool = False  # The plain network has it writable and in C order.
    is_original: bool = False  # A run has it with the plain network's strides and sharing.
    is_stale: bool = False
    # The cells that may share its memory and are not stale, itself included. They share this list.
    aliases: "list[Cell]" = field(default_factory=list)

    def __post_init__(self) -> None:
        self.aliases.append(self)

    def read(self) -> int:
        if self.is_stale:
            raise Unsettled
        return self.number

    def spoil(self) -> None:
        """Notes a write to some of its memory."""
        for cell in self.aliases:
            cell.is_stale = True
        self.aliases.clear()

    def hold(self, number: int) -> None:
        """Gives it a value that is certain."""
        if self.is_stale:
            self.aliases.append(self)
        self.number, self.is_stale = number, False

    def overwritten(self, number: int) -> "Cell":
        """The output of an in-place layer. The layer leaves a read-only array alone."""
        self.spoil()
        if not self.is_dense:
            return Cell(number, is_array=True, aliases=self.aliases)
        self.hold(number)
        self.is_array, self.is_original = True, False
        return self


def cells(held: Held) -> list[Cell]:
    """Each once, depth first."""
    found: dict[Cell, None] = {}
    stack = [held]
    while stack:
        if isinstance(item := stack.pop(), list):
            stack += reversed(item)
        else:
            found[item] = None
    return list(found)


def joined(sources: Iterable[Cell]) -> list[Cell]:
    """The aliases for a value that may view any of these, which become aliases of one another."""
    groups = {id(cell.aliases): cell.aliases for cell in sources}.values()
    largest = max(groups, key=len, default=[])
    for group in groups:
        if group is not largest:
            largest += group
            for cell in group:
                cell.aliases = largest
            group.clear()
    return largest


def restore(numbers: dict[Cell, int]) -> None:
    """Gives cells back their earlier values. Any that were stale have lost track of aliases."""
    were_stale = any(cell.is_stale for cell in numbers)
    for cell, number in numbers.items():
        cell.hold(number)
    if were_stale:
        joined(numbers)


def are_faithful(given: Collection[Cell]) -> bool:
    """Whether an in-place layer would do to a run's arrays what it does in the plain network.

    Compiled calls give separate arrays, which are writable and in C order.
    """
    return len({id(cell.aliases) for cell in given}) == len(given) and all(
        cell.is_original or (cell.is_array and cell.is_dense) for cell in given
    )
