"""Prints the comparison with the peers, as text or as Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from thnn_cy._workloads import FAMILIES
from thnn_cy._workloads.case import Family
from thnn_cy._workloads.timing import duration

from .compare import Row

HEADING = f"{'family':9}{'case':33}{'pass':11}{'ours':>10}{'ratio':>7}{'floor':>7}  peers"


class Score(NamedTuple):
    family: Family
    rows: list[Row]
    mean: float
    least: float

    @property
    def verdict(self) -> str:
        if not all(row.correct for row in self.rows):
            return "WRONG"
        met = self.mean >= self.family.mean and self.least >= self.family.least
        return "met" if met else "missed"


def scores(rows: Sequence[Row]) -> list[Score]:
    found = []
    for family in FAMILIES.values():
        if own := [row for row in rows if row.family == family.name]:
            ratios = [row.ratio for row in own]
            found.append(Score(family, own, geometric_mean(ratios), min(ratios)))
    return found


def line(row: Row) -> str:
    ranked = sorted(row.peers, key=row.peers.__getitem__)
    peers = ", ".join(f"{name} {duration(row.peers[name])}" for name in ranked)
    wrong = "" if row.correct else f"WRONG by {row.error:.1e}  "
    return (
        f"{row.family:9}{row.case:33}{row.pass_:11}{duration(row.ours):>10}"
        f"{row.ratio:7.2f}{row.floor / row.ours:7.0%}  {wrong}{peers}"
    )


def summary(rows: Sequence[Row]) -> str:
    return "\n".join(
        f"{score.family.title:24}mean {score.mean:5.2f} (target {score.family.mean})   "
        f"least {score.least:5.2f} (target {score.family.least:.2f})   {score.verdict}"
        for score in scores(rows)
    )


def table(heading: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    rule = ["---" if i < text_columns else "--:" for i in range(len(heading))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *rows))


def markdown(rows: Sequence[Row]) -> str:
    overview = [
        [s.family.title, s.verdict]
        + [f"{figure:.2f}" for figure in (s.mean, s.family.mean, s.least, s.family.least)]
        for s in scores(rows)
    ]
    parts = [table(["Family", "Targets", "Mean", "Target", "Least", "Target"], overview, 2)]
    for score in scores(rows):
        peers = list(dict.fromkeys(name for row in score.rows for name in row.peers))
        cells = [
            [row.case, row.pass_, duration(row.ours)]
            + [duration(row.peers[name]) if name in row.peers else "" for name in peers]
            + [f"{row.ratio:.2f}" if row.correct else "wrong", f"{row.floor / row.ours:.0%}"]
            for row in score.rows
        ]
        heading = ["Case", "Pass", "thnn_cy", *peers, "Ratio", "Share of floor"]
        parts += [f"### {score.family.title}", table(heading, cells, 2)]
    return "\n\n".join(parts)
