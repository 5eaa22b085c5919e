"""The cluster as it was, from the log."""

import asyncio
from collections.abc import Iterable

from async_lru import alru_cache
from msgspec import Struct

from shoal_accounting.database import Connection
from shoal_accounting.rows import job_rows, node_row, step_row
from shoal_accounting.sql import only_unfinished
from shoal_bus.connection import Bus
from shoal_bus.fairness import in_parts
from shoal_messages.queries import Access, ClusterView, DescribeCluster, JobRow, ListJobs, ListSteps
from shoal_replica import Replica
from shoal_state import Job, State

_KEPT_S = 10  # One command may ask several questions.


class Moment(Struct):
    state: State

    def view(self, question: DescribeCluster, access: Access) -> ClusterView:
        state = self.state
        names = (question.only or state.nodes) if question.with_nodes else ()
        nodes = [node_row(state, name, state.nodes[name]) for name in state.nodes.keys() & names]
        return ClusterView(state.config, nodes, state.licenses_used, access)

    async def in_place_of_table(
        self, connection: Connection, question: ListJobs | ListSteps, sql: str
    ) -> str:
        """Has `sql` read this moment's rows, which last as long as the connection's transaction."""
        of_steps = isinstance(question, ListSteps)
        table = "steps" if of_steps else "jobs"
        await connection.execute(f"CREATE TEMP TABLE past (LIKE shoal.{table}) ON COMMIT DROP")
        insert = f"INSERT INTO pg_temp.past SELECT * FROM unnest($1::shoal.{table}[])"
        async for jobs in in_parts(self._candidates(question)):
            rows = job_rows(self.state, jobs, now=0)
            await connection.execute(insert, _step_rows(jobs, rows) if of_steps else rows)
        return f"WITH {table} AS (TABLE pg_temp.past) {sql}"

    def _candidates(self, question: ListJobs | ListSteps) -> Iterable[Job]:
        """Rows are dear to make, so the plainest filters are tried here first."""
        if isinstance(question, ListSteps):
            return filter(None, (self.state.jobs.get(job) for job, _ in question.attempts))
        jobs: Iterable[Job] = self.state.jobs.values()
        if uids := set(question.filter.selection.uids):
            jobs = (job for job in jobs if job.spec.user.uid in uids)
        if ids := {ref.id for ref in question.filter.selection.refs}:
            jobs = (job for job in jobs if job.id in ids or job.array_id in ids)
        if only_unfinished(question.filter):
            jobs = (job for job in jobs if not job.finished)
        return jobs


def _step_rows(jobs: list[Job], rows: list[JobRow]) -> list[JobRow]:
    return [
        step_row(row, job, step)
        for job, row in zip(jobs, rows, strict=True)
        for step in (job.run.steps.values() if job.run else ())
    ]


class Past:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._one_at_a_time = bus, asyncio.Lock()
        self.at_position = alru_cache(maxsize=1, ttl=_KEPT_S)(self._at_position)

    async def _at_position(self, position: int) -> Moment:
        async with self._one_at_a_time:
            replica = await Replica.load(self._bus, "the past", position)
            await replica.advance(position)
        return Moment(replica.state)
