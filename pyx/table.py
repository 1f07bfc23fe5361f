"""Reads signatures.toml, whose first lines describe its format."""

import keyword
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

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
    def c_value(self) -> str:
        """What a C caller passes. It has no way to set an option."""
        if not self.is_option:
            return self.name
        if self.default == "auto":
            return "THNN_AUTO"
        return f'"{self.default}"' if self.kind == "str" else str(self.default).lower()


@dataclass(frozen=True)
class Function:
    name: str
    operator: str
    template: str
    about: str
    arguments: tuple[Argument, ...]
    elementwise: bool

    @property
    def overwrites(self) -> tuple[int, ...]:
        """The positions of `inplace`, the input that it overwrites and the output, if any."""
        names = [argument.name for argument in self.arguments]
        if "inplace" not in names:
            return ()
        pair = ("gradOutput", "gradInput") if "gradInput" in names else ("input", "output")
        return tuple(map(names.index, ("inplace", *pair)))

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
    functions = []
    for operator, section in tomllib.loads(TABLE.read_text(encoding="utf-8")).items():
        if section.pop("internal", False) != internal:
            continue
        family = section.pop("family", None)
        template = f"{family}_ops" if family else section.pop("template", operator)
        about, shapes = section.pop("about"), section.pop("shapes")
        elementwise = section.pop("elementwise", False)
        scalars = section.pop("scalars", "")
        lines = section.pop("functions", {})
        lines |= {f"{operator}_{verb}": line for verb, line in section.items()}
        for name, line in lines.items():
            own, _, options = line.replace("$scalars", scalars).partition("*")
            arguments = tuple(parse_argument(word, shapes, False) for word in own.split())
            arguments += tuple(parse_argument(word, shapes, True) for word in options.split())
            functions.append(Function(name, operator, template, about, arguments, elementwise))
    return functions
