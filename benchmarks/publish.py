"""Measures the figures of the README and docs/performance.md, and writes them there.

A block of figures starts with a comment such as <!-- benchmarks models default: score_table -->,
and ends with <!-- end -->. Before the colon are the arguments of `python -m benchmarks`, and after
it is the function of that mode which turns the measured rows into Markdown.
"""

import argparse
import importlib
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from thnn_cy._workloads.table import Record

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs/performance.md"]
BLOCK = re.compile(r"(<!-- benchmarks ([^:\n]+): (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADLINE = "models default"  # The pages show its plot.


def mode_of(command: str) -> str:
    return command.split()[0]


def measure(command: str, folders: Sequence[str], reuse: bool) -> list[Record]:
    """Each command has a process of its own, and leaves all its rows in a folder of its own."""
    out = ROOT / "build/benchmarks" / re.sub(r"\W+", "-", command)
    results, arguments = out / f"{mode_of(command)}.json", command.split()
    if command.startswith(HEADLINE):
        arguments[2:2] = folders
    if not (reuse and results.exists()):
        subprocess.run([sys.executable, "-m", "benchmarks", *arguments, "--out", out], check=True)
    if command == HEADLINE:
        shutil.copyfile(out / "models.png", ROOT / "docs/models.png")
    rows: list[Record] = json.loads(results.read_text())["rows"]
    return rows


def filled(page: str, measured: Mapping[str, Sequence[Record]]) -> str:
    """The page with new figures in the blocks of the commands that were measured."""

    def block(match: re.Match[str]) -> str:
        start, command, view, end = match.groups()
        if command not in measured:
            return match[0]
        mode = importlib.import_module(f".modes.{mode_of(command)}", __package__)
        return f"{start}\n{getattr(mode, view)(measured[command])}\n\n{end}"

    return BLOCK.sub(block, page)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", metavar="TEXT", help="run only the commands that contain one of these")
    add("--models", nargs="+", default=[], metavar="FOLDER", help="to add to the default suite")
    add("--reuse", action="store_true", help="take the rows of earlier runs where there are any")
    options = parser.parse_args()
    found = [match[2] for page in PAGES for match in BLOCK.finditer(page.read_text("utf-8"))]
    commands = [c for c in dict.fromkeys(found) if any(t in c for t in options.only or [""])]
    if not commands:
        parser.error("no command contains that text")
    for command in commands:
        measured = {command: measure(command, options.models, options.reuse)}
        for page in PAGES:
            page.write_text(filled(page.read_text("utf-8"), measured), "utf-8")


if __name__ == "__main__":
    main()
