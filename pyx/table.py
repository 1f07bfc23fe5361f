"""Reads signatures.toml, whose first lines describe its format."""

import keyword
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TABLE = Path(__file__).with_name("signatures.toml")
ARGUMENT = re.compile(r"(\w+)(?::(\w+))?(\?)?(?:=(\S+))?")
SCALAR_KINDS = ("int", "bool", "real", "str", "generator")
RETURNED_KINDS = ("out", "out_index", "result")
ARRAY_KINDS = ("in", "index", "inout", "ignored", *RETURNED_KINDS)


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    optional: bool
    default: str | None
    shape: str | None
    is_option: bool

    @property
    def is_array(self) -> bool:
        return self.kind in ARRAY_KINDS

    @property
    def is_returned(self) -> bool:
        return self.kind in RETURNED_KINDS

    @property
    def is_written(self) -> bool:
        return self.is_returned or self.kind == "inout"

    @property
    def python_default(self) -> str | None:
        """The default as Python source, or None if the caller has to give the argument."""
        if self.optional or self.default == "auto" or self.kind in ("out", "out_index", "ignored"):
            return "None"
        return repr(self.default) if self.kind == "str" else self.default

    @property
    def c_default(self) -> str:
        """An option's default as C source."""
        if self.default == "auto":
            return "THNN_AUTO"
        return f'"{self.default}"' if self.kind == "str" else str(self.default).lower()


@dataclass(frozen=True)
class Function:
    name: str
    operator: str
    family: str
    about: str
    arguments: tuple[Argument, ...]
    elementwise: bool

    @property
    def module(self) -> str:
        return f"{self.family}_ops"

    @property
    def overwrites(self) -> tuple[int, ...]:
        """The positions of `inplace`, the input that it overwrites and the output, if any."""
        names = [argument.name for argument in self.arguments]
        if "inplace" not in names:
            return ()
        pair = ("gradOutput", "gradInput") if "gradInput" in names else ("input", "output")
        return tuple(map(names.index, ("inplace", *pair)))

    @property
    def options(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_option]

    @property
    def returned(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_returned]

    @property
    def python_defaults(self) -> list[tuple[Argument, str | None]]:
        """THNN's order puts required arguments after optional ones. Those default to REQUIRED."""
        pairs, fallback = [], None
        for argument in self.arguments:
            pairs.append((argument, argument.python_default or fallback))
            if argument.python_default:
                fallback = "REQUIRED"
        return pairs


@dataclass(frozen=True)
class Field:
    """A member of a family's struct of arguments."""

    kind: str  # a scalar kind, or "array"
    is_returned: bool  # by any function of the family
    absent: str  # its value in a function that lacks it


@dataclass(frozen=True)
class Family:
    """The functions that share a module, and a struct of arguments."""

    name: str
    functions: list[Function]
    absent: dict[str, str]
    synonyms: dict[str, str]

    @property
    def struct(self) -> str:
        return f"{self.name.capitalize()}Call"

    def field_name(self, argument: Argument) -> str:
        return self.synonyms.get(argument.name, argument.name)

    @property
    def fields(self) -> dict[str, Field]:
        uses: dict[str, list[Argument]] = {}
        for function in self.functions:
            for argument in function.arguments:
                if argument.kind != "ignored":
                    uses.setdefault(self.field_name(argument), []).append(argument)
        fields = {}
        for name, arguments in uses.items():
            kinds = sorted({"array" if each.is_array else each.kind for each in arguments})
            if len(kinds) > 1:
                raise ValueError(f"{TABLE.name}: {name} is {' and '.join(kinds)} in {self.name}")
            is_returned = any(each.is_returned for each in arguments)
            fields[name] = Field(kinds[0], is_returned, self.absent.get(name, "0"))
        for name in self.absent:
            if name not in fields or fields[name].kind != "int":
                raise ValueError(f"{TABLE.name}: {name} is no int argument of {self.name}")
        return fields


def read_table() -> dict[str, Any]:
    return tomllib.loads(TABLE.read_text(encoding="utf-8"))


def parse_pairs(text: str) -> dict[str, str]:
    return dict(word.split("=") for word in text.split())


def parse_argument(text: str, shapes: dict[str, str], is_option: bool) -> Argument:
    match = ARGUMENT.fullmatch(text)
    if not match or match[2] not in (None, *SCALAR_KINDS, *ARRAY_KINDS):
        raise ValueError(f"{TABLE.name}: cannot read the argument {text!r}")
    name, kind, optional, default = match.groups()
    differentiated = re.sub(r"^grad(.)", lambda initial: initial[1].lower(), name)
    return Argument(
        name=name + "_" * keyword.iskeyword(name),
        kind=kind or ("int" if default else "in"),
        optional=bool(optional),
        default=default,
        shape=shapes.get(name, shapes.get(differentiated)),
        is_option=is_option,
    )


def read_functions(internal: bool = False) -> list[Function]:
    """The public functions, or the internal ones."""
    functions, table = [], read_table()
    families = table.pop("families")
    for operator, section in table.items():
        if section.pop("internal", False) != internal:
            continue
        if (family := section.pop("family", None)) not in families:
            raise ValueError(f"{TABLE.name}: {operator} needs a family from {', '.join(families)}")
        about, shapes = section.pop("about"), section.pop("shapes")
        elementwise = section.pop("elementwise", False)
        scalars = section.pop("scalars", "")
        lines = section.pop("functions", {})
        lines |= {f"{operator}_{verb}": line for verb, line in section.items()}
        for name, line in lines.items():
            own, _, options = line.replace("$scalars", scalars).partition("*")
            arguments = tuple(parse_argument(word, shapes, False) for word in own.split())
            arguments += tuple(parse_argument(word, shapes, True) for word in options.split())
            functions.append(Function(name, operator, family, about, arguments, elementwise))
    return functions


def options_by_operator(functions: list[Function]) -> dict[str, list[Argument]]:
    """The members of each struct of options in the C API, which an operator's functions share."""
    structs: dict[str, dict[str, Argument]] = {}
    for function in functions:
        for option in function.options:
            if option.is_array or option.default is None:
                raise ValueError(f"{TABLE.name}: the option {option.name} needs a scalar default")
            if structs.setdefault(function.operator, {}).setdefault(option.name, option) != option:
                raise ValueError(
                    f"{TABLE.name}: the functions of {function.operator} differ on {option.name}"
                )
    return {operator: list(members.values()) for operator, members in structs.items()}


def read_families() -> list[Family]:
    functions = read_functions() + read_functions(internal=True)
    return [
        Family(
            name,
            [function for function in functions if function.family == name],
            parse_pairs(section.get("absent", "")),
            parse_pairs(section.get("synonyms", "")),
        )
        for name, section in read_table()["families"].items()
    ]
