"""Turns pages of job rows into lines, a column at a time, so that the loops run in C."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, compress, repeat
from typing import Any

from shoal_bus.fairness import in_parts
from shoal_messages.queries import JobFilter, JobRow, ListJobs, ListSteps, Rows
from shoal_submit.cluster import Cluster
from shoal_submit.fields.model import ROWS_KEPT_DECODED, Getter, Style, decode_facts, decode_spec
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
        self.columns, self.length, self.supplied = columns, length, supplied

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Sequence[Any]], **supplied: object) -> "Page":
        return cls(dict(zip(names, zip(*rows, strict=True), strict=True)), len(rows), **supplied)

    def lines(self, cells: Sequence[Cell]) -> list[str]:
        return list(map("".join, self.rows(cells)))

    def rows(self, cells: Sequence[Cell]) -> Iterator[tuple[str, ...]]:
        return zip(*(self._column(*cell) for cell in cells), strict=True)

    def _column(self, getter: Getter, pad: Callable[[str], str]) -> Iterable[str]:
        names = [name for name in getter.needs if name in self.columns]
        supplied = {name: self.supplied[name] for name in getter.needs if name not in names}
        get = partial(getter.function, **supplied) if supplied else getter.function
        if not names:
            return repeat(pad(str(get())), self.length)
        if _DECODERS.keys() & names:
            get = partial(_with_decoded, get, names)

        def cell(*values: object) -> str:
            return pad(printable(str(get(*values))))

        # Many columns hold one value and most hold few, while ids hold none twice.
        columns = [self.columns[name] for name in names]
        if self.length and all(each.count(each[0]) == self.length for each in columns):
            return repeat(cell(*(each[0] for each in columns)), self.length)
        if "id" not in names and "array_id" not in names:
            return map(cache(cell), *columns)
        texts = list(map(str, map(get, *columns)))
        return map(pad, texts if "".join(texts).isprintable() else map(printable, texts))

    def only(self, keep: Sequence[object]) -> "Page":
        columns = {name: list(compress(values, keep)) for name, values in self.columns.items()}
        return Page(dict(columns), sum(map(bool, keep)), **self.supplied)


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
    size = ROWS_KEPT_DECODED if _DECODERS.keys() & needs else _ROWS_PER_PAGE
    async for fetched in cluster.pages(ListJobs(wanted, names, tuple(order))):
        named = _named_tasks(fetched, names, refs, each_task) if cuts_tasks else fetched
        async for rows in in_parts(named, size):
            page = Page.of(names, rows, style=style, cluster=cluster_name)
            if "submit_line" in needs:
                specs = map(decode_spec, page.columns["spec"])
                page.columns["submit_line"] = [await cluster.submit_line(spec) for spec in specs]
            yield page


async def with_steps(
    cluster: Cluster,
    jobs: Page,
    job_lines: list[str],
    cells: Sequence[Cell],
    wanted: JobFilter,
) -> list[str]:
    """Each job's line, and then its steps'. The page needs `step_needs`."""
    has_script, refs = jobs.columns["head_cpus"], wanted.selection.refs
    scripts = _as_scripts(jobs if all(has_script) else jobs.only(has_script)).lines(cells)
    by_step = any(ref.step for ref in refs)
    if len(scripts) == jobs.length and not by_step and not any(jobs.columns["steps"]):
        return list(chain.from_iterable(zip(job_lines, scripts, strict=True)))

    steps, script = await _step_lines(cluster, jobs, cells), iter(scripts)
    lines: list[str] = []
    keys = zip(*(jobs.columns[name] for name in ("id", "attempt", "array_id")), strict=True)
    for at, (job, attempt, array) in enumerate(keys):
        named = {ref.step for ref in refs if ref.id in (job, array)} if by_step else {""}
        parts = [("", job_lines[at])]
        parts += [("batch", next(script))] if has_script[at] else []
        parts += steps.get((job, attempt), ())
        lines += (line for step, line in parts if "" in named or step in named)
    return lines


def step_needs(cells: Sequence[Cell]) -> list[str]:
    needs = [name for getter, _ in cells for name in getter.needs]
    return [
        *needs,
        "id",
        "attempt",
        "array_id",
        "head_cpus",
        "steps",
        *["hosts"] * ("nodelist" in needs),
    ]


def _as_scripts(jobs: Page) -> Page:
    """Jobs' rows, as the rows of their batch steps."""
    columns = jobs.columns | {"cpus": jobs.columns["head_cpus"]}
    columns |= {"name": ["batch"] * jobs.length, "nodes": [1] * jobs.length}
    if "hosts" in columns:
        columns["nodelist"] = [hosts[0] for hosts in columns["hosts"]]
    return Page(columns, jobs.length, **jobs.supplied)


async def _step_lines(
    cluster: Cluster, jobs: Page, cells: Sequence[Cell]
) -> dict[tuple[int, int], list[tuple[str, str]]]:
    keys = zip(jobs.columns["id"], jobs.columns["attempt"], strict=True)
    found: dict[tuple[int, int], list[tuple[str, str]]] = defaultdict(list)
    if attempts := list(compress(keys, jobs.columns["steps"])):
        needs = {name for getter, _ in cells for name in getter.needs}
        names = ("id", "attempt", "step", *(name for name in JobRow._fields[3:] if name in needs))
        async for rows in cluster.pages(ListSteps(attempts, names)):
            for row, line in zip(
                rows, Page.of(names, rows, **jobs.supplied).lines(cells), strict=True
            ):
                found[row[0], row[1]].append((str(row[2]), line))
    return found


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
