"""The script that writes measured figures into the docs."""

from importlib import import_module

import pytest
from support import ROOT


@pytest.fixture
def publish(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("benchmarks.publish")


def test_only_the_measured_blocks_are_replaced(publish):
    block = "<!-- benchmarks models {}: score_table -->\nold\n<!-- end -->\n"
    page = f"Before.\n{block.format('default')}Between.\n{block.format('untuned')}"
    rows = [{"kind": "light", "ratio": r, "correct": True, "peer times": {}} for r in (1, 4)]
    new = publish.filled(page, {"models default": rows})
    assert new.startswith("Before.\n<!-- benchmarks models default: score_table -->\n\n| kind |")
    assert "| light | 2 | 2.00 | 2.50 | 1.00 | 1.5, 1.1: missed |" in new
    assert new.endswith(f"<!-- end -->\nBetween.\n{block.format('untuned')}")
    assert publish.filled(new, {"models default": rows}) == new
