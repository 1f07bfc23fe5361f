"""`python -m thnn_cy.torch` runs a program as Python does, with the switch on."""

from functools import partial

import pytest
from support.processes import linux, run_python

pytest.importorskip("torch")


SCRIPT = """
import sys, torch, thnn_cy.torch, neighbour
from torch.utils.data import DataLoader, Dataset

class Blurred(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        y = torch.conv2d(torch.ones(1, 32, 64, 64), torch.full((32, 32, 3, 3), 1.0 + index))
        return y.mean().round(), any(row.served for row in thnn_cy.torch.report(reset=True))

if __name__ == "__main__":
    print(sys.argv[1:], Blurred()[0][1])
    loader = DataLoader(Blurred(), 2, num_workers=1, multiprocessing_context="fork")
    print([each.tolist() for each in next(iter(loader))])
"""


@linux
@pytest.mark.slow
@pytest.mark.parametrize("program", [["folder/script.py"], ["-m", "script"]])
def test_the_command_runs_a_program_and_its_workers_with_it_on(program, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "script.py").write_text(SCRIPT)
    (folder / "neighbour.py").touch()
    arguments = ["-m", "--", "--report", "-h"]
    cwd = folder if "-m" in program else tmp_path
    printed = run_python("-m", "thnn_cy.torch", *program, *arguments, cwd=cwd)
    assert printed == f"{arguments} True\n[[288.0, 576.0], [True, True]]"


LINGERS = """
import atexit, pickle, sys

class Net:
    pass

print(__file__, __package__, type(__builtins__), sys.path[0])
atexit.register(lambda: print(sys.argv, pickle.dumps(Net())))
"""


@pytest.mark.slow
@pytest.mark.parametrize("program", [["app/__main__.py"], ["-m", "app"], ["app"]])
def test_a_program_is_main_to_the_end_as_under_python(program, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(LINGERS)
    run = partial(run_python, cwd=tmp_path)
    assert run("-m", "thnn_cy.torch", *program, "x") == run(*program, "x")


@pytest.mark.slow
def test_the_command_passes_on_the_exit_status_and_can_report(tmp_path):
    (tmp_path / "fails.py").write_text("raise SystemExit(3)")
    with pytest.raises(RuntimeError, match=r"(?s)status 3.*served 0 of 0 calls"):
        run_python("-m", "thnn_cy.torch", "--report", "fails.py", cwd=tmp_path)
