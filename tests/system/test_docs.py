"""The documentation's samples run, and its generated page is current."""

import subprocess
import sys

import pytest
from support import ROOT
from support.docs import samples
from support.extensions import STRICT, compile_module
from support.processes import run_python

import thnn_cy


def test_the_readme_samples_run(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    kernels, model_file, _ = samples("../README.md", "python")
    exec(kernels + model_file, {})


def test_the_readme_sample_of_the_switch_runs():
    pytest.importorskip("torch")
    exec(samples("../README.md", "python")[2], {})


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


@pytest.mark.slow
def test_the_c_api_samples_build_and_run(tmp_path):
    build, use = samples("c-api.md", "python")
    (tmp_path / "setup.py").write_text(build)
    (tmp_path / "from_c.c").write_text(*samples("c-api.md", "c"))
    (tmp_path / "from_cython.pyx").write_text(*samples("c-api.md", "cython"))
    run_python("setup.py", "--quiet", "build_ext", "--inplace", cwd=tmp_path, CFLAGS="-O0")
    run_python("-c", use, cwd=tmp_path)


@pytest.mark.slow
def test_the_c_api_samples_compile_without_a_warning(tmp_path):
    (tmp_path / "from_c.c").write_text(*samples("c-api.md", "c"))
    (tmp_path / "from_cython.pyx").write_text(*samples("c-api.md", "cython"))
    run_python("-m", "cython", "-3", "-Wextra", "-Werror", tmp_path / "from_cython.pyx")
    for source in ("from_c.c", "from_cython.c"):
        compile_module(tmp_path / source, flags=("-O2", *STRICT))


def test_the_sampling_samples_run():
    exec("\n".join(samples("sampling.md", "python")), {})


def test_the_locally_connected_samples_run():
    pytest.importorskip("torch")
    exec("\n".join(samples("locally-connected.md", "python")), {})


def test_the_reference_is_current():
    page = subprocess.check_output([sys.executable, "pyx/expand.py"], cwd=ROOT)
    assert page == (ROOT / "docs/reference.md").read_bytes(), "run `make reference`"
