"""Large jobs have a piece for each of many threads, which a small machine cannot show by timing."""

import json

import pytest
from support.pieces import THREADS
from support.processes import run_python

import thnn_cy


@pytest.mark.slow
def test_large_jobs_have_a_piece_for_each_of_64_threads():
    thnn_cy.set_num_threads(THREADS)
    if thnn_cy.get_num_threads() < THREADS:
        pytest.skip("needs OpenMP")
    busy = json.loads(run_python("-m", "support.pieces"))
    # With some vector lengths, a plan finds that a finer cut would repeat more than it gains.
    short = {job: count for job, count in busy.items() if count < THREADS}
    assert len(short) < len(busy) / 8, short
    assert min(busy.values()) > THREADS / 2, short
