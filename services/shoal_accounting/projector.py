"""Folds the log, and writes what each batch of turns has changed, with the position it reached."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import aclosing, suppress
from itertools import islice

import asyncpg
from prometheus_client import Gauge

from shoal_accounting import database, schema
from shoal_accounting.database import Connection
from shoal_accounting.rows import Footing, as_json, job_rows, node_row, step_row
from shoal_accounting.trail import TurnRow, turn_row
from shoal_bus.connection import Bus, Fatal, root_cause
from shoal_bus.log import Log, Logged
from shoal_messages.events import Checkpoint
from shoal_messages.queries import JobRow
from shoal_replica import Replica
from shoal_state import Changes, Job, State, Step
from shoal_state.timeline import QUEUED, spans_of
from shoal_telemetry.health import Health
from shoal_telemetry.logs import log
from shoal_telemetry.spans import Span
from shoal_telemetry.traces import Tracer

_HOLDER = "the Postgres projection"
_RECONNECT_PAUSE_S = 0.1
_REST_S = 0.05
_BUSY_TURNS, _BUSY_JOBS = 64, 32
_JOBS_AT_ONCE = 40  # asyncpg sends four parts together, and those should fit in a socket's buffer.
_NEWS_S = 3600  # Older spans come of a rebuild, and have been exported before.
_POSITION = Gauge("shoal_projected_position", "How far in the log Postgres has got")


class Projector:
    def __init__(self, bus: Bus, health: Health, tracer: Tracer) -> None:
        self._bus, self._health, self._tracer = bus, health, tracer
        self._url, self._replica = bus.credentials.postgres_url, Replica(bus, _HOLDER)
        self.position = -1  # How far Postgres is known to have got.
        self.policy_version = 0  # Moves with the configuration too.
        self._jobs_last_written = 0
        self._advanced = asyncio.Event()
        self._doubted = asyncio.Event()
        self._wanted = asyncio.Event()
        _POSITION.set_function(lambda: self.position)

    @property
    def state(self) -> State:
        return self._replica.state

    @property
    def trouble(self) -> str:
        return self._health.trouble

    @property
    def is_busy(self) -> bool:
        return self._jobs_last_written >= _BUSY_JOBS

    async def advance(self, *, hurry: bool = True) -> None:
        """Returns after the next write."""
        if hurry:
            self._wanted.set()
        await self._advanced.wait()

    def doubt(self, trouble: str) -> None:
        """Someone has found Postgres behind or away: look at it afresh."""
        self._health.trouble = trouble
        self._doubted.set()

    async def run(self) -> None:
        while True:
            try:
                # In 3.11 a group that fails as it ends leaves its task looking cancelled.
                await asyncio.create_task(self._serve_one_connection())
            except* database.UNAVAILABLE as errors:
                if (trouble := database.complaint(root_cause(errors))) != self.trouble:
                    log.warning("cannot project", error=trouble)
                self._health.trouble = trouble
            self.position = -1
            await database.pause_before_retry(_RECONNECT_PAUSE_S)

    async def _serve_one_connection(self) -> None:
        connection = await database.connect(self._url)
        try:
            stored = await _stored_checkpoint(connection) or await _build(connection)
            await Log(self._bus).verify(stored, _HOLDER)
            self._doubted.clear()
            connection.add_termination_listener(lambda _: self._doubted.set())
            async with asyncio.TaskGroup() as tasks:
                work = (self._project(connection, stored), database.watch(self._url))
                running = list(map(tasks.create_task, work))
                await self._doubted.wait()
                for task in running:
                    task.cancel()
        finally:
            connection.terminate()

    async def _project(self, connection: Connection, stored: Checkpoint) -> None:
        # If the fold has passed Postgres, what changed in between is no longer known.
        if not 0 < self._replica.checkpoint.position <= stored.position:
            self._replica = await Replica.load(self._bus, _HOLDER, stored.position)
        replica = self._replica
        await replica.advance(stored.position)
        replica.state.take_changes()
        footing = Footing(replica.state)
        self.policy_version += 1
        self._reached(stored.position)
        async with aclosing(replica.follow()) as batches:
            async for batch in batches:
                changes, turns = _fold(replica, footing, batch)
                self.policy_version += changes.config
                await self._write(connection, changes, turns)
                self._reached(replica.checkpoint.position)
                if len(batch) < _BUSY_TURNS:
                    await self._rest()

    async def _rest(self) -> None:
        """Lets turns gather into one write for as long as nobody is waiting for them."""
        self._wanted.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_REST_S):
                await self._wanted.wait()

    def _reached(self, position: int) -> None:
        self.position, self._health.trouble = position, ""
        self._advanced.set()
        self._advanced = asyncio.Event()

    async def _write(self, connection: Connection, changes: Changes, turns: list[TurnRow]) -> None:
        state, now, checkpoint = self.state, self._bus.clock.now(), self._replica.checkpoint
        self._jobs_last_written, present = len(changes.jobs), changes.nodes & state.nodes.keys()
        is_traced, spans = self._tracer.exports and turns[-1][1] > now - _NEWS_S, list[Span]()
        parts = _in_parts(state, changes, now, spans if is_traced else None)
        if has_more := len(changes.jobs) > _JOBS_AT_ONCE:
            await connection.execute(schema.BEGIN)
        was_first = await connection.fetchval(
            schema.WRITE,
            *next(parts, ([], [])),
            self.position,
            *checkpoint,
            as_json(state.licenses_used),
            turns,
            [(name, as_json(node_row(state, name, state.nodes[name]))) for name in present],
            list(changes.nodes - present),
            as_json(state.config) if changes.config else None,
        )
        if has_more and was_first:  # Postgres writes some parts while the next are being made.
            await database.execute_many(connection, schema.WRITE_MORE, parts)
        if has_more:
            await connection.execute("COMMIT")
        if was_first and spans:
            self._tracer.export(spans)
        for job in changes.finished:
            log.debug("recorded", job=job.id, trace=job.trace)


def _fold(replica: Replica, footing: Footing, batch: list[Logged]) -> tuple[Changes, list[TurnRow]]:
    state, turns, is_reconfigured = replica.state, [], False
    for logged in batch:
        replica.fold(logged)
        turns.append(turn_row(state, logged))
        if state.changes.config:
            footing.look_again(logged.turn.events)
            state.changes.config, is_reconfigured = False, True
    changes = state.take_changes()
    changes.config = is_reconfigured
    changes.jobs |= {(job.id, job.attempt): job for job in footing.take_outdated()}
    return changes, turns


def _in_parts(
    state: State, changes: Changes, now: float, spans: list[Span] | None
) -> Iterator[tuple[list[JobRow], list[JobRow]]]:
    """The rows of some jobs and of their steps at a time. Adds to `spans` those that have ended."""
    steps_of: dict[tuple[int, int], list[Step]] = defaultdict(list)
    for key, step in changes.steps.items():
        steps_of[key[:2]].append(step)
    started, finished = set(map(id, changes.started)), set(map(id, changes.finished))
    remaining = iter(changes.jobs.values())
    while jobs := list(islice(remaining, _JOBS_AT_ONCE)):
        rows, step_rows = job_rows(state, jobs, now), []
        for job, row in zip(jobs, rows, strict=True) if steps_of or spans is not None else ():
            for step in steps_of.get(row[:2], ()):
                step_rows.append(step_row(row, job, step))
                if spans is not None and not step.occupied:
                    spans += spans_of(step_rows[-1])
            if spans is not None:
                spans += _ended_spans(job, row, id(job) in started, id(job) in finished)
        yield rows, step_rows


def _ended_spans(job: Job, row: JobRow, has_started: bool, has_finished: bool) -> Iterator[Span]:
    has_left_queue = has_started or (has_finished and not job.run)
    for span in spans_of(row) if has_started or has_finished else ():
        if has_left_queue if span.name == QUEUED else has_finished:
            yield span


async def _stored_checkpoint(connection: Connection) -> Checkpoint | None:
    with suppress(asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
        row = await connection.fetchrow("SELECT position, digest, version FROM shoal.checkpoint")
        if row and row["version"] > schema.VERSION:
            versions = f"version {row['version']}, and this Shoal knows {schema.VERSION}"
            raise Fatal(f"the Postgres schema has {versions}")
        await connection.execute("SELECT FROM jobs, steps, turns, nodes, cluster LIMIT 0")
        if row and row["version"] == schema.VERSION:
            return Checkpoint(row["position"], row["digest"])
    return None


async def _build(connection: Connection) -> Checkpoint:
    """Unless another instance has just done so."""
    await connection.execute("SELECT pg_advisory_lock(hashtext('shoal.schema'))")
    if not (stored := await _stored_checkpoint(connection)):
        log.info("building the projections from the log")
        await connection.execute(schema.CREATE)
    await connection.execute("SELECT pg_advisory_unlock_all()")
    return stored or Checkpoint()
