"""The Dask example sends a frozen network to a local cluster of two processes."""

import pytest
from support import ROOT
from support.processes import run_python


@pytest.mark.slow
def test_the_workers_give_the_same_scores():
    pytest.importorskip("distributed")
    example = ROOT / "examples/map_with_dask.py"
    assert run_python(example, "--images", "1700").splitlines() == [
        "Labelled 1700 images (21 MB) on 2 workers.",
        "The last chunk's scores equal this process's.",
    ]
