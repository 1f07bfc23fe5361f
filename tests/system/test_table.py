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
def table(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "pyx")
    table = importlib.import_module("table")
    monkeypatch.setattr(table, "TABLE", tmp_path / "signatures.toml")
    return table


@pytest.fixture
def fields(table):
    """Reads a table of one operator with two functions, and returns its family's fields."""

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


def test_an_operator_has_one_struct_for_the_options_of_its_functions(table, fields):
    fields("x * mode:str=near fill:real=0.5", "x * mode:str=near end=auto all:bool=True")
    (members,) = table.options_by_operator(table.read_functions()).values()
    defaults = {option.name: option.c_default for option in members}
    assert defaults == {"mode": '"near"', "fill": "0.5", "end": "THNN_AUTO", "all": "true"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [(("* groups=1", "* groups=2"), "differ on groups"), (("* mask?",), "needs a scalar default")],
)
def test_an_option_that_no_struct_can_hold_is_refused(table, fields, lines, message):
    fields(*lines)
    with pytest.raises(ValueError, match=message):
        table.options_by_operator(table.read_functions())
