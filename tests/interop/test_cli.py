import json
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import thnn_cy
from thnn_cy._workloads import FAMILIES
from thnn_cy._workloads.case import jobs
from thnn_cy.cli import main, scaling

SMALL = ["scaling", "--family", "temporal", "--case", "100x64"]


def failure(arguments, capsys):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code != 0
    output = capsys.readouterr()
    assert output.out == ""
    return output.err


def test_info_prints_the_version_instruction_set_and_threads(isa, capsys):
    assert main(["info"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert f"version: {thnn_cy.__version__}" in lines
    assert f"instruction set: {isa}" in lines
    assert f"threads: {thnn_cy.get_num_threads()}" in lines


def test_the_package_does_not_import_the_command_nor_the_command_its_extras():
    script = """
import sys, thnn_cy
assert not {"thnn_cy.cli", "thnn_cy._workloads"} & set(sys.modules)
import thnn_cy.cli
assert not {"matplotlib", "onnx", "torch", "threadpoolctl"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_scaling_prints_progress_and_saves_what_it_prints(tmp_path, capsys):
    thnn_cy.set_num_threads(2)
    if thnn_cy.get_num_threads() == 1:
        pytest.skip("built without OpenMP")
    thnn_cy.set_num_threads(1)

    assert main([*SMALL, "--threads", "2", "--json", str(tmp_path / "scaling.json")]) == 0

    assert thnn_cy.get_num_threads() == 1
    saved = json.loads((tmp_path / "scaling.json").read_text())
    assert saved["threads"] == [1, 2]
    assert [row["pass"] for row in saved["results"]] == ["forward", "input", "parameters"]
    lines = capsys.readouterr().out.splitlines()[2:]
    for number, row in enumerate(saved["results"]):
        speedup = row["seconds"][0] / row["seconds"][1]
        assert row["speedup"] == [1, speedup]
        assert row["efficiency"] == [1, speedup / 2]
        assert lines[number].startswith(f"{number + 1}/3")
        assert f"{speedup:.2f}x {speedup / 2:4.0%}" in lines[number]


@pytest.mark.parametrize("threads", ["1", "3"])
def test_scaling_saves_a_plot(threads, tmp_path):
    pytest.importorskip("matplotlib")
    path = tmp_path / "scaling.png"
    assert main([*SMALL, "--passes", "forward", "--threads", threads, "--plot", str(path)]) == 0
    assert path.read_bytes().startswith(b"\x89PNG")


def test_the_plot_does_not_replace_the_results(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    path = str(tmp_path / "scaling.svg")
    assert "same file" in failure([*SMALL, "--json", path, "--plot", path], capsys)


def test_a_plot_without_matplotlib_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "thnn_cy[plot]" in failure([*SMALL, "--plot", "scaling.png"], capsys)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["scaling", "--family", "unknown"], "invalid choice"),
        (["scaling", "--case", "unknown"], "no case matches"),
        (["scaling", "--threads", "0"], "a whole number from 1"),
        (["scaling", "--threads", "1000000"], "expected 1 to"),
        (["scaling", "--json", "missing/folder/scaling.json"], "a folder that exists"),
        (["scaling", "--json", "."], "a folder that exists"),
        (["scaling", "--plot", "scaling.txt"], ".png"),
    ],
)
def test_bad_options_fail_before_anything_is_timed(arguments, message, capsys):
    assert message in failure(arguments, capsys)


@pytest.mark.parametrize(
    ("most", "counts"),
    [(1, [1]), (3, [1, 2, 3]), (16, [1, 2, 4, 8, 16]), (24, [1, 2, 4, 8, 16, 24])],
)
def test_thread_counts_run_from_one_to_the_most(most, counts):
    assert scaling.thread_counts(most) == counts


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_seed_fixes_the_random_cases(family):
    first, again, other = ([c.label for c in islice(family.sweep(s), 5)] for s in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_workloads_run_and_declare_the_shapes_that_come_out(family):
    for case in sorted(islice(family.sweep(0), 30), key=lambda case: case.flops)[:3]:
        for job in jobs(case):
            like = {"forward": "gradOutput", "input": "input", "parameters": "weight"}[job.pass_]
            assert job.results[0].shape == job.values[like].shape
            assert job.results[0].dtype == case.dtype
            assert np.isfinite(job.results[0]).all()
