"""What the tests share: references, cases and fuzzers, and where the files lie."""

from pathlib import Path

SUPPORT = Path(__file__).parent
DATA = SUPPORT.with_name("data")
ROOT = SUPPORT.parents[1]
