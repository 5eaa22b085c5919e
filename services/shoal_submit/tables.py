"""The tables of sacctmgr, sshare and sreport: named columns, ruled or parsable."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from shoal_submit import formats
from shoal_submit.failures import error
from shoal_submit.options import Option, Values
from shoal_syntax.quantities import parse_list
from shoal_syntax.text import printable

TABLE_OPTIONS = (
    Option("-n --noheader", "print no heading"),
    Option("-p --parsable", "put | after each field"),
    Option("-P --parsable2", "put | between fields"),
)


class Heading(NamedTuple):
    names: str  # Any of these asks for it.
    width: int  # Below zero for the left.
    text: Callable[[Any], object]
    title: str = ""  # If not the first name.


def by_name(*headings: Heading) -> dict[str, Heading]:
    return {name.lower(): heading for heading in headings for name in heading.names.split()}


def table(
    known: Mapping[str, Heading], format: str, rows: Iterable[object], values: Values
) -> list[str]:
    columns = [_column(known, item) for item in parse_list(format)[: formats.MAX_COLUMNS]]
    titles = [column.title or column.names.split()[0] for column in columns]
    cells = [[printable(str(column.text(row))) for column in columns] for row in rows]
    if values.keys() & {"parsable", "parsable2"}:
        end = "" if "parsable2" in values else "|"
        return ["|".join(line) + end for line in [titles] * ("noheader" not in values) + cells]
    widths = [column.width for column in columns]
    rule = ["-" * abs(width) for width in widths]
    heading = [[title[: abs(width)] for title, width in zip(titles, widths, strict=True)], rule]
    lines = heading * ("noheader" not in values) + cells
    return ["".join(map(_fitted, line, widths)) for line in lines]


def _column(known: Mapping[str, Heading], item: str) -> Heading:
    name, _, width = item.partition("%")
    try:
        heading = formats.lookup(name, known)
        return heading._replace(width=formats.width_of(width) or heading.width)
    except (KeyError, ValueError):
        names = dict.fromkeys(each.names.split()[0] for each in known.values())
        raise error(f"Unknown field '{item}'", hint=f"use these: {', '.join(names)}") from None


def _fitted(text: str, width: int) -> str:
    text = text if len(text) <= abs(width) else f"{text[: abs(width) - 1]}+"
    return f"{text.rjust(width) if width > 0 else text.ljust(-width)} "
