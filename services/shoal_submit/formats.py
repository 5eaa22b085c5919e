"""The two format languages of squeue and sinfo, and their sort lists."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import call
from typing import Generic, TypeVar

from msgspec import Struct

from shoal_submit.failures import error
from shoal_syntax.quantities import parse_list

MAX_WIDTH = 4096
MAX_COLUMNS = 512

_CODE = re.compile(r"(\.?)(#|-?[0-9]*)(.?)(.*)", re.DOTALL)
_NAMED = re.compile(r"([^:]*)(?::(\.?)([0-9]*)(.*))?", re.DOTALL)
_LITERAL = str.maketrans({"{": "{{", "}": "}}"})

F = TypeVar("F")


class Column(Struct, Generic[F]):
    field: F
    width: int = 0  # Zero fits the text; below zero pads it without cutting.
    right: bool = False
    prefix: str = ""
    suffix: str = ""
    widest: bool = False  # `%#P`: as wide as the longest value.

    def padder(self, *, cuts: bool = True) -> Callable[[str], str]:
        """A format's own method, so that no Python runs for each cell of a long listing."""
        prefix, suffix = (text.translate(_LITERAL) for text in (self.prefix, self.suffix))
        justified = f"{'>' if self.right else '<'}{abs(self.width) or ''}"
        cut = f".{self.width}" if cuts and self.width > 0 else ""
        return f"{prefix}{{:{justified}{cut}}}{suffix}".format


def lines(columns: Sequence[Column[F]], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    padders = [column.padder() for column in columns]
    return ("".join(map(call, padders, row)) for row in rows)


def width_of(digits: str) -> int:
    if len(digits) > 9 or abs(width := int(digits.rstrip("-") or 0)) > MAX_WIDTH:
        raise error(f"Invalid field width: {digits[:20]}", hint=f"the widest is {MAX_WIDTH}")
    return width


def lookup(name: str, fields: Mapping[str, F]) -> F:
    """By its whole name, or else by the first name that starts so."""
    key = name.lower()
    if field := fields.get(key):
        return field
    if not name.startswith("%"):
        for known in sorted(fields):
            if key and known.startswith(key):
                return fields[known]
    raise KeyError(name)


def _field(name: str, fields: Mapping[str, F]) -> F:
    try:
        return fields[name] if name.startswith("%") else lookup(name, fields)
    except KeyError:
        problem = f"Invalid job format specification: {name.removeprefix('%')}"
        raise error(problem, hint="--helpFormat lists the fields") from None


def _bounded(columns: Iterator[Column[F]]) -> list[Column[F]]:
    found = list(columns)
    if not 0 < len(found) <= MAX_COLUMNS:
        raise error("Invalid job format specification", hint=f"name 1 to {MAX_COLUMNS} fields")
    return found


def parse_codes(text: str, fields: Mapping[str, F]) -> list[Column[F]]:
    """`%.10i %j`. As in Slurm, `%%i` is `%i`."""
    if text == "%all":
        text = "|".join(name for name in fields if name.startswith("%"))
    prefix, *tokens = text.split("%")
    parts = (match.groups() for token in tokens if token and (match := _CODE.fullmatch(token)))
    columns = _bounded(
        Column(
            _field(f"%{letter}", fields),
            width=0 if size == "#" else width_of(size),
            right=bool(dot),
            suffix=suffix,
            widest=size == "#",
        )
        for dot, size, letter, suffix in parts
    )
    columns[0].prefix = prefix
    return columns


def parse_names(text: str, fields: Mapping[str, F]) -> list[Column[F]]:
    """`JobID,Name:.12,State:|`. A field with no colon is 20 wide."""
    if text.lower() == "all":
        return parse_codes("%all", fields)
    parts = (
        match.groups() for item in text.split(",") if item and (match := _NAMED.fullmatch(item))
    )
    return _bounded(
        Column(
            _field(name.strip(), fields),
            20 if size is None else width_of(size),
            bool(dot),
            "",
            suffix or "",
        )
        for name, dot, size, suffix in parts
    )


def parse_sort(text: str, fields: Mapping[str, F]) -> list[tuple[F, bool]]:
    """Each field of `P,-t` or `-SubmitTime`, and whether it runs from high to low."""
    keys = []
    for item in parse_list(text)[:MAX_COLUMNS]:
        name = item.lstrip("+-#")
        if not (field := fields.get(f"%{name}") or fields.get(name.lower())):
            raise error(f"Invalid sort specification: {name}", hint="--helpFormat lists the fields")
        keys.append((field, item.startswith("-")))
    return keys
