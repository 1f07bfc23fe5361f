"""Times thnn_cy, after checking each result. The exit status is 1 if one is wrong.

A ratio is the fastest peer's time over ours. "floor" is the least time that the
measured peak and bandwidth allow, as a share of ours. It counts the textbook's
multiplications, so Winograd can pass 100%. In a case's label, o is the output
planes, k the kernel, s the stride, p the padding and d the dilation.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import thnn_cy
from thnn_cy._algorithm import ALGORITHMS
from thnn_cy._workloads import table
from thnn_cy._workloads.host import host
from thnn_cy._workloads.selection import add_selection, positive
from thnn_cy._workloads.table import Record

from .cache import peer_versions
from .modes import (
    Mode,
    algorithms,
    alternating,
    cuda,
    growth,
    models,
    networks,
    operators,
    overhead,
    pretrained,
    product,
    pytorch,
    sampling,
    torch_ops,
    training,
    versus,
)
from .process import keep_freed_memory
from .report import markdown_table

MODULES = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        versus,
        algorithms,
        operators,
        models,
        networks,
        pretrained,
        product,
        alternating,
        pytorch,
        torch_ops,
        sampling,
        training,
        overhead,
        growth,
        cuda,
    )
}


def parser() -> argparse.ArgumentParser:
    modes = "\n".join(f"  {name:13}{module.__doc__}" for name, module in MODULES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"modes (the first five take options that choose cases):\n{modes}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "mode",
        nargs="?",
        choices=[*MODULES, "all"],
        default="versus",
        metavar="MODE",
        help="one of the modes below, or all (default: versus)",
    )
    add_selection(parser)
    add(
        "-o",
        "--operator",
        nargs="+",
        default=["*"],
        metavar="NAME",
        help="operators, their groups, models or networks, by name or pattern, as in '*Pooling'",
    )
    add("-q", "--quick", action="store_true", help="reuse cached peer times; draw no plot")
    add("--threads", type=positive, default=thnn_cy.get_num_threads(), help="for every contestant")
    add("--algorithm", choices=ALGORITHMS, default="auto", help="force a convolution algorithm")
    add("--markdown", action="store_true", help="print Markdown tables")
    add(
        "--out",
        type=Path,
        default=Path("build/benchmarks"),
        metavar="FOLDER",
        help="for MODE.json, MODE.md and the plot (default: %(default)s)",
    )
    models.add_options(parser)
    pytorch.add_options(parser)
    return parser


def line(mode: Mode, row: Record) -> str:
    wrong = "" if row.get("correct", True) else f"  WRONG by {row['error']:.1e}"
    return table.line(mode.columns, row) + wrong


def collect(mode: Mode, options: argparse.Namespace) -> list[Record]:
    """Prints the rows as they come, unless they are to be sorted or set as Markdown."""
    worst_first = mode.badness if options.random or mode is algorithms.MODE else None
    streaming = not (worst_first or options.markdown)
    if streaming:
        print(table.heading(mode.columns), flush=True)
    rows = []
    for row in mode.measure(options):
        rows.append(row)
        if streaming:
            print(line(mode, row), flush=True)
        elif sys.stderr.isatty():
            print(f"{len(rows)} measured", end="\r", file=sys.stderr)
    if worst_first and not options.markdown:
        ranked = sorted(rows, key=worst_first, reverse=True)
        print(table.heading(mode.columns), *(line(mode, row) for row in ranked), sep="\n")
    return rows


def markdown(mode: Mode, rows: Sequence[Record]) -> str:
    if mode.markdown:
        return mode.markdown(rows)
    return f"{markdown_table(mode.columns, rows)}\n\n{mode.summary(rows)}"


def run(name: str, options: argparse.Namespace) -> bool:
    """Returns whether every result was right."""
    mode: Mode = MODULES[name].MODE
    rows = collect(mode, options)
    if not rows:
        raise ValueError(f"the mode {name} has nothing to measure in these families")
    print(markdown(mode, rows) if options.markdown else f"\n{mode.summary(rows)}", end="\n\n")

    results = {"command": sys.argv[1:], "host": host(), "peers": peer_versions(), "rows": rows}
    (options.out / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
    (options.out / f"{name}.md").write_text(markdown(mode, rows) + "\n")
    if mode.plot and not options.quick:
        mode.plot(rows, options.out / f"{name}.png")
    wrong = [row for row in rows if not row.get("correct", True)]
    if options.markdown:
        sys.stderr.writelines(f"{line(mode, row)}\n" for row in wrong)
    return not wrong


def main() -> int:
    options = parser().parse_args()
    keep_freed_memory()
    try:
        if options.sources and options.mode not in ("models", "pytorch"):
            raise ValueError("only the modes models and pytorch take folders or suites")
        thnn_cy.set_num_threads(options.threads)
        options.out.mkdir(parents=True, exist_ok=True)
        with thnn_cy.use_convolution(options.algorithm):
            on_cpu = [name for name, module in MODULES.items() if module is not cuda]
            names = on_cpu if options.mode == "all" else [options.mode]
            right = [run(name, options) for name in names]
    except (OSError, ValueError) as error:
        sys.exit(f"benchmarks: {error}")
    return 0 if all(right) else 1


sys.exit(main())
