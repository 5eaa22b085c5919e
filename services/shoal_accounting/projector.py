"""Folds the log, and writes what each batch of turns has changed, with the position it reached."""

import asyncio
from contextlib import aclosing, suppress

import asyncpg

from shoal_accounting import database, schema
from shoal_accounting.rows import as_json, job_row, node_row, step_row
from shoal_bus.log import Log
from shoal_messages.events import Checkpoint
from shoal_messages.queries import Json
from shoal_state import State, replay
from shoal_telemetry.logs import log

_HOLDER = "the Postgres projection"
_RECONNECT_PAUSE_S = 0.1
_REST_S = 0.05
_BUSY_TURNS = 64


class Projector:
    def __init__(self, journal: Log, url: str) -> None:
        self._journal, self._url = journal, url
        self.state = State()
        self._folded = Checkpoint()
        self.position = -1  # How far Postgres is known to have got.
        self.trouble = ""
        self._advanced = asyncio.Event()
        self._doubted = asyncio.Event()
        self._wanted = asyncio.Event()

    async def advance(self, *, hurry: bool = True) -> None:
        """Returns after the next write."""
        if hurry:
            self._wanted.set()
        await self._advanced.wait()

    def doubt(self) -> None:
        """Someone has found Postgres behind or away: look at it afresh."""
        self._doubted.set()

    async def run(self) -> None:
        while True:
            try:
                await self._serve_one_connection()
            except* database.UNAVAILABLE as errors:
                if (trouble := f"Postgres: {errors.exceptions[0]}") != self.trouble:
                    log.warning("cannot project", error=trouble)
                self.trouble = trouble
            await asyncio.sleep(_RECONNECT_PAUSE_S)

    async def _serve_one_connection(self) -> None:
        self.position = -1
        connection = await database.connect(self._url)
        try:
            stored = await _stored_checkpoint(connection)
            await self._journal.verify(stored, _HOLDER)
            self._doubted.clear()
            connection.add_termination_listener(lambda _: self.doubt())
            async with asyncio.TaskGroup() as tasks:
                projecting = tasks.create_task(self._project(connection, stored))
                await self._doubted.wait()
                projecting.cancel()
        finally:
            connection.terminate()

    async def _project(
        self, connection: "asyncpg.Connection[asyncpg.Record]", stored: Checkpoint
    ) -> None:
        if self._folded.position > stored.position:  # What changed since then is no longer known.
            self.state, self._folded = State(), Checkpoint()
        self._reached(stored.position)
        async with aclosing(self._journal.follow(self._folded, _HOLDER)) as batches:
            async for batch in batches:
                for self._folded, turn in batch:
                    replay(self.state, turn)
                    if self._folded.position <= stored.position:
                        self.state.take_changes()
                if self._folded.position > self.position:
                    await connection.execute(schema.WRITE, *self._changed_rows())
                self._reached(max(self._folded.position, self.position))
                if len(batch) < _BUSY_TURNS:
                    await self._rest()

    async def _rest(self) -> None:
        """Lets turns gather into one write for as long as nobody is waiting for them."""
        self._wanted.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_REST_S):
                await self._wanted.wait()

    @property
    def current(self) -> bool:
        """Whether `state` is as far along as Postgres."""
        return 0 < self.position <= self._folded.position

    def _reached(self, position: int) -> None:
        self.position, self.trouble = position, ""
        self._advanced.set()
        self._advanced = asyncio.Event()

    def _changed_rows(self) -> tuple[object, ...]:
        state, changes = self.state, self.state.take_changes()
        if changes.config:  # Priorities and payers depend on it.
            changes.jobs |= {(j.id, j.attempt): j for j in state.jobs.values() if not j.finished}
        specs: dict[int, Json] = {}  # An array's tasks share one.
        for job in changes.jobs.values():
            if id(job.spec) not in specs:
                specs[id(job.spec)] = as_json(job.spec)
        present = changes.nodes & state.nodes.keys()
        jobs = {key: job_row(state, job, specs[id(job.spec)]) for key, job in changes.jobs.items()}
        return (
            list(jobs.values()),
            [(name, as_json(node_row(state, name, state.nodes[name]))) for name in present],
            list(changes.nodes - present),
            as_json(state.config) if changes.config else None,
            as_json(state.licenses_used),
            self._folded.digest,
            self.position,
            self._folded.position,
            [step_row(jobs[key[:2]], step) for key, step in changes.steps.items()],
        )


async def _stored_checkpoint(connection: "asyncpg.Connection[asyncpg.Record]") -> Checkpoint:
    with suppress(asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError):
        await connection.execute(
            "SELECT FROM shoal.jobs, shoal.steps, shoal.nodes, shoal.cluster LIMIT 0"
        )
        row = await connection.fetchrow("SELECT position, digest, layout FROM shoal.checkpoint")
        if row and row["layout"] == schema.LAYOUT:
            return Checkpoint(row["position"], row["digest"])
    log.info("building the projections from the log")
    await connection.execute(schema.CREATE)
    return Checkpoint()
