"""A PyTorch that lacks a private function gives one clear error, where the function is needed."""

import ast
import re
from pathlib import Path

import pytest
from support.processes import in_new_process

torch = pytest.importorskip("torch")

from thnn_cy.torch import _internals  # noqa: E402


def private_names(folder):
    """The dotted names in a folder's code that start at `torch` and have a private part."""
    for path in set(folder.rglob("*.py")) - {folder / "tracing.py"}:  # It does without them.
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name for name in names if re.fullmatch(r"torch[\w.]*\._[^_][\w.]*", name))


@pytest.mark.parametrize(
    ("folder", "listed"), [("_switch", _internals.SWITCH), ("_compile", _internals.BACK_END)]
)
def test_every_private_name_is_checked(folder, listed):
    listed = [f"{name.replace(':', '.')}." for name in listed]
    used = set(private_names(Path(_internals.__file__).with_name(folder)))
    assert "torch._C.DisableTorchFunction" in used
    assert not {name for name in used if not any(each.startswith(f"{name}.") for each in listed)}


@pytest.mark.slow
def test_without_them_the_functions_work_and_the_rest_says_why_not():
    printed = in_new_process("""
        import torch, torch._dynamo
        del torch._C._dynamo.guards._empty_strided_cpu, torch._C._get_mkldnn_enabled
        import thnn_cy.torch as ours
        from thnn_cy.torch._compile import backend

        for start in ours.enable, ours.enable, lambda: backend(None, []):
            try:
                start()
            except RuntimeError as error:
                print(error)
        x = torch.ones(1, 1, 3, 3)
        print(ours.conv2d(x, x).item(), torch.conv2d(x, x).item(), ours.disable())
    """)
    *errors, rest = printed.splitlines()
    assert len(errors) == 3
    assert all(f"_empty_strided_cpu, which PyTorch {torch.__version__} lacks" in e for e in errors)
    assert rest == "9.0 9.0 None"
