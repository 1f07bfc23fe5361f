"""The structs of arguments that the build derives from the signature table."""

import importlib

import pytest
from support import ROOT

SECTION = """
[families.toy]
{settings}

[Toy]
family = "{family}"
about = ""
shapes = {{}}
forward = "{forward}"
backward = "{backward}"
"""


@pytest.fixture
def fields(monkeypatch, tmp_path):
    """Reads a table of one operator with two functions, and returns its family's fields."""
    monkeypatch.syspath_prepend(ROOT / "pyx")
    table = importlib.import_module("table")
    monkeypatch.setattr(table, "TABLE", tmp_path / "signatures.toml")

    def read(forward, backward="", settings="", family="toy"):
        text = SECTION.format(forward=forward, backward=backward, settings=settings, family=family)
        table.TABLE.write_text(text)
        (toy,) = table.read_families()
        return {name: (f.kind, f.is_returned, f.absent) for name, f in toy.fields.items()}

    return read


def test_a_struct_has_one_field_for_each_name_in_use(fields):
    settings = 'absent = "groups=1"\nsynonyms = "p=pad"'
    assert fields("x y:out ones:ignored pad=0 * groups=1", "y p=0 scale:real", settings) == {
        "x": ("array", False, "0"),
        "y": ("array", True, "0"),
        "pad": ("int", False, "0"),
        "groups": ("int", False, "1"),
        "scale": ("real", False, "0"),
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("train:bool", "train:int"), "train is bool and int in toy"),
        (("k", "k:real"), "k is array and real in toy"),
        (("pad:int", "p:real", 'synonyms = "p=pad"'), "pad is int and real in toy"),
        (("groups=1", "", 'absent = "group=1"'), "group is no int argument of toy"),
        (("x", "", "", "tiy"), "Toy needs a family from toy"),
    ],
)
def test_an_inconsistent_table_is_refused(fields, arguments, message):
    with pytest.raises(ValueError, match=message):
        fields(*arguments)
