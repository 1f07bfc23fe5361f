"""The command-line options that choose workloads."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from itertools import islice

from . import FAMILIES
from .case import PASSES, Case, Family

Selection = list[tuple[Family, Case]]


def whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"expected a whole number from {least}, got {text!r}")
    return int(text)


def positive(text: str) -> int:
    return whole(text, least=1)


def add_selection(parser: ArgumentParser) -> None:
    names = list(FAMILIES)
    add = parser.add_argument
    add(
        "-f",
        "--family",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help=f"any of {', '.join(names)} (default: all)",
    )
    add(
        "-p",
        "--passes",
        nargs="+",
        choices=PASSES,
        default=PASSES,
        metavar="PASS",
        help="forward, input (its gradient) or parameters (their gradient)",
    )
    add(
        "-c",
        "--case",
        nargs="+",
        default=[""],
        metavar="TEXT",
        help="only the cases whose label holds one of these",
    )
    add("--random", type=positive, metavar="COUNT", help="draw COUNT shapes of each family instead")
    add("--seed", type=whole, help="of the random shapes (default: 1)")


def select(options: Namespace) -> Selection:
    if options.seed is not None and not options.random:
        raise ValueError("--seed needs --random")
    chosen, seed = [], 1 if options.seed is None else options.seed
    for family in (FAMILIES[name] for name in options.family):
        drawn = islice(family.sweep(seed), options.random)
        for case in drawn if options.random else family.cases:
            passes = tuple(pass_ for pass_ in case.passes if pass_ in options.passes)
            if passes and any(text in case.label for text in options.case):
                chosen.append((family, replace(case, passes=passes)))
    if not chosen:
        raise ValueError("no case matches these families, passes and labels")
    return chosen
