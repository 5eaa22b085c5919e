"""A question about jobs, as SQL. Values are always parameters, and names come from a fixed set."""

from collections.abc import Iterator
from itertools import takewhile
from typing import get_type_hints

from msgspec import Struct

from shoal_accounting.rows import as_json
from shoal_accounting.schema import UNFINISHED
from shoal_config.model import Config
from shoal_messages.jobs import DEFAULT_QOS, STATE_CODES, JobSpec, Resources
from shoal_messages.policy import Payer
from shoal_messages.queries import JobFilter, JobRow, ListJobs, ListSteps, SumUsage
from shoal_state import priority
from shoal_syntax.jobids import JobRef
from shoal_syntax.tasks import TaskSet

_UNFINISHED_CODES = {"PD", "R", "S", "CG"}
_HOSTS_EVER = """(hosts
    || ARRAY(SELECT json_array_elements_text(json_array_elements(stints) -> 'given_up')))"""
_SORT_KEYS = (
    {name: name for name in JobRow._fields if name not in ("spec", "facts")}
    | {f"spec.{name}": f"(spec -> '{name}')::jsonb" for name in JobSpec.__struct_fields__}
    | {
        f"resources.{name}": f"(spec -> 'resources' -> '{name}')::jsonb"
        for name in Resources.__struct_fields__
    }
    | {
        "end": "coalesce(nullif(ended_at, 0), nullif(started_at, 0) + paused_s + 60 * minutes)",
        "group": "spec -> 'user' ->> 'group'",
        "memory": "(facts -> 'size' -> 'memory' ->> 'mb')::bigint",
        "stints": "(stints -> -1 ->> 'ended_at')::bigint",
        "start": "coalesce(nullif(started_at, 0), nullif(planned_at, 0), 1::bigint << 62)",
    }
)
_SELDOM_TIED = ("id", "array_id")
_TYPES = get_type_hints(JobRow)
# Bytes in the order of a column's values. A number has its sign flipped, or all else to descend.
_AS_BYTES = {
    f"{sign}{name}": f"int8send({name} # ({mask}))"
    for sign, mask in (("", -(2**63)), ("-", 2**63 - 1))
    for name, kind in _TYPES.items()
    if kind is int
} | {name: rf"textsend({name}) || '\x00'::bytea" for name, kind in _TYPES.items() if kind is str}


class Outlook(Struct):
    """What is true only at the time of asking, and so is not stored."""

    fair_shares: dict[Payer, float] | None = None
    estimates: list[tuple[int, int, str]] | None = None


class Statement(Struct):
    now: int
    conditions: list[str] = []
    parameters: list[object] = []

    def bind(self, value: object, sql_type: str = "bigint") -> str:
        self.parameters.append(value)
        return f"${len(self.parameters)}::{sql_type}"

    def bind_many(self, values: tuple[int | str, ...], sql_type: str) -> str:
        """As an array's text, since asyncpg checks each item slowly. No word may need escaping."""
        return f"{self.bind('{' + as_json(values)[1:-1] + '}', 'text')}::{sql_type}[]"

    def one_of(self, expression: str, values: tuple[object, ...], sql_type: str = "text") -> None:
        if values:
            self.conditions.append(f"{expression} = ANY({self.bind(values, f'{sql_type}[]')})")

    def overlaps(self, expression: str, values: tuple[str, ...]) -> None:
        if values:
            self.conditions.append(f"{expression} && {self.bind(values, 'text[]')}")

    def within(self, expression: str, span: tuple[int, int] | None) -> None:
        if span:
            low, high = map(self.bind, span)
            self.conditions.append(f"{expression} BETWEEN {low} AND {high}")

    @property
    def elapsed(self) -> str:
        stopped = f"coalesce(nullif(stopped_at, 0), {self.bind(self.now)})"
        return f"(CASE WHEN started_at > 0 THEN {stopped} - started_at - paused_s ELSE 0 END)"


def _column_list(columns: tuple[str, ...]) -> str:
    if unknown := set(columns) - set(JobRow._fields):
        raise ValueError(f"unknown columns: {sorted(unknown)}")
    return ", ".join(columns)


def select_steps(question: ListSteps) -> tuple[str, list[object]]:
    sql = f"""SELECT {_column_list(question.columns)}
        FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY AS wanted (id, attempt, place)
        JOIN steps USING (id, attempt) WHERE state = 'R' OR NOT $3 ORDER BY place, step"""
    return sql, [*zip(*question.attempts, strict=True), question.running]


def mentions(question: ListJobs, *names: str) -> bool:
    used = {*question.columns, *(key.removeprefix("-") for key in question.order)}
    states = question.filter.selection.states
    return not used.isdisjoint(names) and (not states or "PENDING" in states)


def _with_outlook(statement: Statement, source: str, config: Config, outlook: Outlook) -> str:
    live = {}
    if outlook.fair_shares is not None:
        weights = priority.weights(config)
        points = {
            "/".join(payer): str(int(weights.fair_share * share))  # Text is read sooner.
            for payer, share in outlook.fair_shares.items()
        }
        share = f"({statement.bind(as_json(points), 'jsonb')} ->> payer)::bigint"
        longest = statement.bind(config.max_age_s or 1)
        waited = f"least(greatest({statement.bind(statement.now)} - eligible_at, 0), {longest})"
        age = f"{statement.bind(int(weights.age))} * {waited} * (eligible_at > 0)::int / {longest}"
        total = f"greatest(priority + coalesce({share}, 0) + {age}, 1)"
        live["priority"] = f"CASE WHEN payer = '' THEN priority ELSE {total} END"
    if outlook.estimates:
        columns = zip(*outlook.estimates, strict=True)
        arrays = ", ".join(map(statement.bind_many, columns, ("bigint", "bigint", "text")))
        source += (
            f" LEFT JOIN unnest({arrays}) AS plan (job, at, place) ON job = id AND state = 'PD'"
        )
        live |= {
            "planned_at": "coalesce(at, 0)",
            "planned_nodes": "coalesce(place, '') COLLATE \"C\"",
        }
    fields = ", ".join(
        f"{live[name]} AS {name}" if name in live else name for name in JobRow._fields
    )
    return f"(SELECT {fields} FROM {source}) AS jobs" if live else source


def select_jobs(
    question: ListJobs, config: Config, now: int, outlook: Outlook, only_uid: int | None
) -> tuple[str, list[object]]:
    statement, wanted = Statement(now), question.filter
    source = _by_id(statement, wanted.selection.refs) if wanted.selection.refs else "jobs"
    source = _with_outlook(statement, source, config, outlook)
    statement.one_of("uid", () if only_uid is None else (only_uid,), "bigint")
    if wanted.history:
        _in_history(statement, wanted)
    else:
        _in_queue(statement, wanted, config)
    _narrow(statement, wanted)
    columns, where = _column_list(question.columns), " AND ".join(statement.conditions) or "true"
    if not question.order:
        return f"SELECT {columns} FROM {source} WHERE {where}", statement.parameters
    # The keys come first, since a sort walks past a row's earlier columns at every comparison.
    keys, order = [], []
    for at, (key, descends) in enumerate(_sort_keys(statement, question.order)):
        keys.append(f"{key} AS key{at}")
        order.append(f"key{at} DESC NULLS LAST" if descends else f"key{at} NULLS FIRST")
    by_keys = f"ORDER BY {', '.join(order)}"
    rows = f"SELECT {', '.join(keys)}, {columns} FROM {source} WHERE {where} {by_keys}"
    return f"SELECT {columns} FROM ({rows}) AS sorted {by_keys}", statement.parameters


def sum_usage(question: SumUsage, now: int, only_uid: int | None) -> tuple[str, list[object]]:
    """Over each size that a job has had. Time that it spent suspended is taken off evenly."""
    statement = Statement(now)
    since, until, present = map(statement.bind, (question.since, question.until, now))
    statement.conditions += [
        f"(ended_at = 0 OR ended_at > {since})",
        f"started_at BETWEEN 1 AND {until}",
    ]
    statement.one_of("uid", () if only_uid is None else (only_uid,), "bigint")
    this, before = "stints -> place", "stints -> nullif(place, 0) - 1"
    sql = f"""
        WITH places AS (
            SELECT *, generate_series(0, json_array_length(stints)) AS place
            FROM jobs WHERE {" AND ".join(statement.conditions)}
        ), sizes AS MATERIALIZED (
            SELECT username, account,
                coalesce(({this} ->> 'cpus')::bigint, cpus) AS cpus,
                coalesce(({before} ->> 'ended_at')::bigint, started_at) AS began,
                coalesce(({this} ->> 'ended_at')::bigint, nullif(ended_at, 0), {present}) AS ended,
                coalesce(({this} ->> 'paused_s')::float8, paused_s)
                    - coalesce(({before} ->> 'paused_s')::float8, 0) AS paused_s
            FROM places
        )
        SELECT username, account, sum(round(
            greatest(1 - paused_s / (ended - began), 0)
            * cpus * (least(ended, {until}) - greatest(began, {since}))
        ))::bigint AS seconds
        FROM sizes WHERE least(ended, {until}) > greatest(began, {since})
        GROUP BY username, account ORDER BY seconds DESC, username, account"""
    return sql, statement.parameters


def _sort_keys(statement: Statement, order: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
    """Expressions, each with whether it descends."""
    leading = list(takewhile(_AS_BYTES.__contains__, order))
    # Where many jobs tie on the first column, one string of bytes compares twice as fast.
    if len(leading) > 1 and leading[0] not in _SELDOM_TIED:
        yield " || ".join(map(_AS_BYTES.__getitem__, leading)), False
        order = order[len(leading) :]
    for key in order:
        yield _sort_key(statement, key.removeprefix("-")), key.startswith("-")


def _sort_key(statement: Statement, name: str) -> str:
    if name in ("elapsed", "left"):
        return statement.elapsed if name == "elapsed" else f"minutes * 60 - {statement.elapsed}"
    return _SORT_KEYS[name]


def _by_id(statement: Statement, refs: tuple[JobRef, ...]) -> str:
    """Sets of tasks come back whole: the asker cuts them down to those that were named."""
    ids = statement.bind(sorted({ref.id for ref in refs}), "bigint[]")
    spans = [(ref.id, span) for ref in refs if ref.tasks for span in TaskSet.parse(ref.tasks).spans]
    if spans:
        whole = statement.bind([ref.id for ref in refs if not ref.tasks], "bigint[]")
        columns = zip(*((job, span[0], span[-1], span.step) for job, span in spans), strict=True)
        named = ", ".join(statement.bind(column, "bigint[]") for column in columns)
        statement.conditions.append(
            f"""(id = ANY({whole}) OR array_id = ANY({whole}) OR tasks <> '' OR EXISTS (
                SELECT FROM unnest({named}) AS named (job, first, last, step)
                WHERE job = array_id AND task BETWEEN first AND last
                    AND (task - first) % step = 0))"""
        )
    # OFFSET keeps the other conditions out, so that the search by id is always the one used.
    return f"""(SELECT * FROM jobs
        WHERE id = ANY({ids}) OR (array_id = ANY({ids}) AND array_id <> id) OFFSET 0) AS jobs"""


def only_unfinished(wanted: JobFilter) -> bool:
    return not wanted.history and all(
        STATE_CODES[state] in _UNFINISHED_CODES for state in wanted.selection.states
    )


def _in_queue(statement: Statement, wanted: JobFilter, config: Config) -> None:
    codes = tuple(STATE_CODES[state] for state in wanted.selection.states)
    if only_unfinished(wanted):
        statement.conditions.append(UNFINISHED)
    else:
        recently = statement.bind(statement.now - config.min_job_age_s)
        statement.conditions.append(f"({UNFINISHED} OR (ended_at >= {recently} AND latest))")
    statement.one_of("state", codes)
    if viewer := wanted.visible_to:
        hidden = [p.name for p in config.partitions if not p.shown_to(viewer.uid, viewer.groups)]
        if hidden:
            own, names = statement.bind(viewer.uid), statement.bind(hidden, "text[]")
            statement.conditions.append(f"(uid = {own} OR partition <> ALL({names}))")


def _in_history(statement: Statement, wanted: JobFilter) -> None:
    if not wanted.all_attempts:
        statement.conditions.append("latest")
    codes = {STATE_CODES[state] for state in wanted.selection.states}
    if not (wanted.since or wanted.until):
        statement.one_of("outcome", tuple(codes))
        return
    since, until = statement.bind(wanted.since), statement.bind(wanted.until or 2**62)
    statement.conditions += [f"(ended_at = 0 OR ended_at >= {since})", f"submitted_at <= {until}"]
    # As in Slurm, a state matches if the job was in it at some time within the window.
    was = {
        "PD": f"(started_at = 0 OR started_at > {since})",
        "R": f"started_at BETWEEN 1 AND {until}",
        "S": "outcome = 'S'",
    }
    tests = [was[code] for code in sorted(codes & was.keys())]
    if endings := sorted(codes - was.keys()):
        tests.append(
            f"(outcome = ANY({statement.bind(endings, 'text[]')}) AND ended_at <= {until})"
        )
    if not codes and not wanted.selection.refs:
        tests.append(f"eligible_at BETWEEN 1 AND {until} OR ended_at > 0")
    if tests:
        statement.conditions.append(f"({' OR '.join(tests)})")


def _narrow(statement: Statement, wanted: JobFilter) -> None:
    chosen = wanted.selection
    statement.one_of("uid", chosen.uids, "bigint")
    statement.one_of("gid", wanted.gids, "bigint")
    statement.one_of("name", chosen.names)
    statement.one_of("account", chosen.accounts)
    statement.one_of("reason", wanted.reasons)
    statement.one_of(f"coalesce(spec ->> 'qos', '{DEFAULT_QOS}')", chosen.qos)
    statement.one_of("spec ->> 'wckey'", chosen.wckeys)
    statement.one_of("spec ->> 'reservation'", chosen.reservations)
    statement.overlaps(
        "string_to_array(partition, ',')::text[] COLLATE \"default\"", chosen.partitions
    )
    statement.overlaps(_HOSTS_EVER if wanted.history else "hosts", chosen.nodes)
    statement.overlaps(
        "ARRAY(SELECT json_array_elements(spec -> 'resources' -> 'licenses') ->> 'name')",
        wanted.licenses,
    )
    statement.overlaps(
        r"regexp_split_to_array(spec -> 'resources' ->> 'constraint', '[][&|(),*]')",
        wanted.constraints,
    )
    statement.within("nodes", wanted.node_span)
    statement.within("cpus", wanted.cpu_span)
    statement.within("minutes", wanted.minutes_span)
    if wanted.elapsed_span:
        statement.within(statement.elapsed, wanted.elapsed_span)
    if wanted.except_uid is not None:
        statement.conditions.append(f"uid <> {statement.bind(wanted.except_uid)}")
