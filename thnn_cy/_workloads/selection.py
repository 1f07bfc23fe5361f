"""The command-line options that choose workloads."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

from . import FAMILIES
from .case import PASSES, Case, Family

Selection = list[tuple[Family, Case]]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a positive whole number, got {text!r}")
    return int(text)


def add_selection(parser: ArgumentParser, families: Iterable[str] = FAMILIES) -> None:
    names = list(families)
    add = parser.add_argument
    add("-f", "--family", nargs="+", choices=names, default=names, metavar="NAME",
        help=f"any of {', '.join(names)} (default: all)")  # fmt: skip
    add("-p", "--passes", nargs="+", choices=PASSES, default=PASSES, metavar="PASS",
        help="forward, input (its gradient) or parameters (their gradient)")  # fmt: skip
    add("-c", "--case", nargs="+", default=[""], metavar="TEXT",
        help="only the cases whose label holds one of these")  # fmt: skip
    add("--random", type=positive, metavar="COUNT", help="draw COUNT shapes of each family instead")
    add("--seed", type=positive, default=1, help="of the random shapes (default: 1)")


def select(options: Namespace) -> Selection:
    chosen = []
    for family in (FAMILIES[name] for name in options.family):
        drawn = islice(family.sweep(options.seed), options.random)
        for case in drawn if options.random else family.cases:
            passes = tuple(pass_ for pass_ in case.passes if pass_ in options.passes)
            if passes and any(text in case.label for text in options.case):
                chosen.append((family, replace(case, passes=passes)))
    if not chosen:
        raise SystemExit("no case matches these families, passes and labels")
    return chosen
