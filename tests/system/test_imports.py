"""The package's modules import one another in one direction only."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import thnn_cy


def module_name(path, root):
    parts = *path.parent.relative_to(root.parent).parts, path.name.partition(".")[0]
    return ".".join(parts).removesuffix(".__init__")


def imports(root):
    """What each module imports anywhere, even inside a function or only for a type checker."""
    modules = {module_name(path, root) for path in root.rglob("*")}
    graph = {}
    for path in root.rglob("*.py"):
        package = module_name(path.with_name("__init__.py"), root)
        found = graph[module_name(path, root)] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{source}.{alias.name}" for alias in node.names)
                found.update(name if name in modules else source for name in names)
    return graph


def test_the_package_has_no_import_cycle():
    graph = imports(Path(thnn_cy.__file__).parent)
    assert "thnn_cy.nn._module" in graph["thnn_cy.nn._containers"]
    graphlib.TopologicalSorter(graph).prepare()  # Its error lists the modules of a cycle.


@pytest.mark.parametrize("line", ["from .b import B", "from . import b", "import toy.b"])
def test_a_cycle_through_a_function_is_found(line, tmp_path):
    (root := tmp_path / "toy").mkdir()
    (root / "a.py").write_text(f"def late():\n    {line}\n")
    (root / "b.py").write_text("from .a import late\n")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports(root)).prepare()
