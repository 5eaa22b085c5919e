"""Turns pages of job rows into lines, a column at a time, so that the loops run in C."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import compress, islice, repeat
from typing import Any

from shoal_messages.queries import JobFilter, JobRow, ListJobs, Rows
from shoal_submit.cluster import Cluster
from shoal_submit.fields.model import Getter, Style, decode_facts, decode_spec
from shoal_submit.filters import named_tasks
from shoal_syntax.jobids import JobRef
from shoal_syntax.tasks import TaskSet
from shoal_syntax.text import printable

Cell = tuple[Getter, Callable[[str], str]]  # What to show, and how to pad it.

_ROWS_PER_PAGE = 2500
_TASK_COLUMNS = ("id", "array_id", "task", "tasks")
_DECODERS: dict[str, Callable[[str], object]] = {"spec": decode_spec, "facts": decode_facts}


class Page:
    def __init__(self, columns: dict[str, Sequence[Any]], length: int, **supplied: object) -> None:
        self.columns, self.length, self._supplied = columns, length, supplied

    def lines(self, cells: Sequence[Cell]) -> list[str]:
        return list(map("".join, zip(*(self._column(*cell) for cell in cells), strict=True)))

    def _column(self, getter: Getter, pad: Callable[[str], str]) -> Iterable[str]:
        names = [name for name in getter.needs if name in self.columns]
        supplied = {name: self._supplied[name] for name in getter.needs if name not in names}
        get = partial(getter.function, **supplied) if supplied else getter.function
        if not names:
            return repeat(pad(str(get())), self.length)
        if _DECODERS.keys() & names:
            get = partial(_with_decoded, get, names)

        def cell(*values: object) -> str:
            return pad(printable(str(get(*values))))

        # Most columns hold few different values, and ids hold none twice.
        is_unique = "id" in names or "array_id" in names
        return map(cell if is_unique else cache(cell), *(self.columns[name] for name in names))

    def only(self, keep: Sequence[object]) -> "Page":
        columns = {name: list(compress(values, keep)) for name, values in self.columns.items()}
        return Page(dict(columns), sum(map(bool, keep)), **self._supplied)


def _with_decoded(get: Callable[..., object], names: list[str], *values: Any) -> object:
    pairs = zip(names, values, strict=True)
    return get(*(_DECODERS[name](value) if name in _DECODERS else value for name, value in pairs))


async def pages(
    cluster: Cluster,
    wanted: JobFilter,
    needs: Iterable[str],
    order: Sequence[str],
    style: Style,
    *,
    each_task: bool = False,
) -> AsyncIterator[Page]:
    """The columns that getters with these `needs` will use. `each_task` spells out arrays."""
    needs, refs = set(needs), wanted.selection.refs
    cuts_tasks = each_task or any(ref.tasks for ref in refs)
    needs |= {*(_TASK_COLUMNS if cuts_tasks else ()), *(["spec"] if "submit_line" in needs else ())}
    names = tuple(name for name in JobRow._fields if name in needs) or ("id",)
    cluster_name = (await cluster.config()).rules.cluster if "cluster" in needs else ""
    async for fetched in cluster.pages(ListJobs(wanted, names, tuple(order))):
        remaining = _named_tasks(fetched, names, refs, each_task) if cuts_tasks else iter(fetched)
        while rows := list(islice(remaining, _ROWS_PER_PAGE)):
            columns: dict[str, Sequence[Any]] = dict(
                zip(names, zip(*rows, strict=True), strict=True)
            )
            if "submit_line" in needs:
                specs = map(decode_spec, columns["spec"])
                columns["submit_line"] = [await cluster.submit_line(spec) for spec in specs]
            yield Page(columns, len(rows), style=style, cluster=cluster_name)


def _named_tasks(
    rows: Rows, names: Sequence[str], refs: Sequence[JobRef], each_task: bool
) -> Iterator[list[Any]]:
    id_at, array_at, task_at, tasks_at = map(names.index, _TASK_COLUMNS)
    for row in rows:
        if not row[tasks_at]:
            yield row
            continue
        named = named_tasks(row[tasks_at], row[id_at], row[array_at], refs)
        tasks = TaskSet.parse(row[tasks_at]) if named is None else named
        spelt_out = each_task or (named is not None and len(named) == 1)
        for task in tasks if spelt_out else [None] * bool(tasks):
            part = row.copy()
            part[task_at], part[tasks_at] = task, "" if spelt_out else str(tasks)
            yield part
