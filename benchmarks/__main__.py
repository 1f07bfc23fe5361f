"""Times thnn_cy against its peers, after checking each result against theirs.

A ratio is the fastest peer's time over ours. "floor" is the least time that the measured peak and
bandwidth allow, as a share of ours; Winograd does fewer multiplications, so it can pass 100%.
In a label, o is the output planes, k the kernel, s the stride, p the padding and d the dilation.
"""

import argparse
import sys

import thnn_cy
from thnn_cy._algorithm import ALGORITHMS
from thnn_cy._workloads.selection import add_selection, positive, select

from . import report
from .compare import compare
from .floor import limits
from .peers import warm_allocator


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add_selection(parser)
    parser.add_argument("-q", "--quick", action="store_true", help="reuse the peers' cached times")
    parser.add_argument("--threads", type=positive, default=thnn_cy.get_num_threads())
    parser.add_argument("--algorithm", choices=ALGORITHMS, default="auto")
    parser.add_argument("--markdown", action="store_true", help="print Markdown tables")
    options = parser.parse_args()
    thnn_cy.set_num_threads(options.threads)
    warm_allocator()
    machine = limits(options.quick)
    print(machine, report.HEADING, sep="\n")
    rows = []
    with thnn_cy.use_convolution(options.algorithm):
        for row in compare(select(options), machine, options.quick):
            rows.append(row)
            if not options.random:
                print(report.line(row), flush=True)
    if options.random:
        print(*map(report.line, sorted(rows, key=lambda row: row.ratio)), sep="\n")
    print("", report.markdown(rows) if options.markdown else report.summary(rows), sep="\n")
    return 0 if all(row.correct for row in rows) else 1


sys.exit(main())
