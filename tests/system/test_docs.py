"""The documentation's samples run, and its generated page is current."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT

import thnn_cy


def samples(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks
    return blocks


def test_the_readme_sample_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(samples("../README.md", "python")), {})


def test_the_calling_convention_samples_run():
    exec("\n".join(samples("calling-convention.md", "python")), {})


def test_the_file_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        exec("\n".join(samples("files.md", "python")), {})
    finally:
        thnn_cy.t7.registry.REGISTERED.clear()


def test_the_network_samples_run():
    exec("\n".join(samples("networks.md", "python")), {})


def test_the_c_api_samples_build_and_run(tmp_path):
    build, use = samples("c-api.md", "python")
    (tmp_path / "setup.py").write_text(build)
    (tmp_path / "from_c.c").write_text(*samples("c-api.md", "c"))
    (tmp_path / "from_cython.pyx").write_text(*samples("c-api.md", "cython"))
    # Cython looks on sys.path, which an editable install is not on.
    variables = os.environ | {"PYTHONPATH": str(Path(thnn_cy.__file__).parents[1]), "CFLAGS": "-O0"}
    for command in (["setup.py", "--quiet", "build_ext", "--inplace"], ["-c", use]):
        subprocess.run([sys.executable, *command], cwd=tmp_path, env=variables, check=True)


def test_the_reference_is_current():
    page = subprocess.check_output([sys.executable, "pyx/expand.py"], cwd=ROOT)
    assert page == (ROOT / "docs/reference.md").read_bytes(), "run `make reference`"
