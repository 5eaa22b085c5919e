"""Answers queries from Postgres, once it holds everything that was acknowledged before them."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import cast

import asyncpg
import msgspec
from msgspec.structs import replace
from nats.aio.msg import Msg
from prometheus_client import Histogram

from shoal_accounting import database
from shoal_accounting.past import Moment, Past
from shoal_accounting.projector import Projector
from shoal_accounting.recent_shares import RecentShares
from shoal_accounting.rows import as_json
from shoal_accounting.sql import Outlook, mentions, select_jobs, select_steps, sum_usage
from shoal_accounting.standing import access, hides, policy_view, priority_rows
from shoal_accounting.trail import Trail, position_before
from shoal_bus import calls
from shoal_bus.connection import Bus
from shoal_bus.fairness import gathered
from shoal_bus.log import Log
from shoal_bus.queries import Pager, Unwanted
from shoal_bus.server import MAX_PAYLOAD
from shoal_messages.queries import (
    KEEPALIVE_S,
    Await,
    DescribeCluster,
    DescribePolicy,
    EventPage,
    JobRow,
    ListEvents,
    ListJobs,
    ListSteps,
    PolicyView,
    Query,
    SumUsage,
)
from shoal_messages.requests import PATIENCE_S, Caller, Estimate
from shoal_state import State
from shoal_state.fair_tree import fair_shares
from shoal_telemetry.logs import log
from shoal_telemetry.monitor import SECONDS

_ROWS_PER_PAGE = 2500
_PAGE_BYTES = MAX_PAYLOAD // 2
_LONGEST_AWAIT_S = 60
_POSITION = "SELECT position FROM shoal.checkpoint"
_CLUSTER = """
    SELECT '{"config":' || config::text || ',"licenses_used":' || licenses::text || ',"nodes":'
        || coalesce((
            SELECT json_agg(node)::text FROM shoal.nodes
            WHERE $1 AND (cardinality($3::text[]) = 0 OR name = ANY($3))
        ), '[]')
        || ',"access":' || $2 || '}', position
    FROM shoal.cluster, shoal.checkpoint
"""

_SECONDS = Histogram("shoal_query_seconds", "Answering a query", ["question"], buckets=SECONDS)
_decode = msgspec.msgpack.Decoder(Query).decode
_encode = msgspec.msgpack.Encoder().encode


class _Behind(Exception):
    pass


class Answering:
    def __init__(self, bus: Bus, projector: Projector, pool: database.Pool) -> None:
        self._bus, self._projector, self._pool = bus, projector, pool
        self._past, self._shares = Past(bus), RecentShares(projector)

    async def answer(self, message: Msg) -> None:
        pager = Pager(self._bus, message)
        work = asyncio.create_task(self._answer_or_explain(message, pager))
        try:
            # While it cannot answer it says so at once, and the asker finds another instance.
            while self._projector.position >= 0:
                if (await asyncio.wait([work], timeout=KEEPALIVE_S))[0]:
                    return
                await pager.send()
            await pager.send(error=self._projector.trouble or "accounting is reading the log")
        finally:
            work.cancel()

    async def _answer_or_explain(self, message: Msg, pager: Pager) -> None:
        try:
            await self._send_pages(message, pager)
        except (_Behind, Unwanted) as error:
            await pager.send(error=str(error))
        except database.UNAVAILABLE as error:
            self._projector.doubt(trouble := database.complaint(error))
            await self._pool.expire_connections()  # Their statements may name types that are gone.
            await pager.send(error=trouble)
        except Exception as error:
            log.exception("cannot answer a query")
            await pager.send(error=f"accounting cannot answer: {error}")

    async def _send_pages(self, message: Msg, pager: Pager) -> None:
        query = _decode(message.data)
        with _SECONDS.labels(type(query.question).__name__).time():
            async with aclosing(self._pages(query)) as pages:
                async for content, last in pages:
                    await pager.send(content, last=last)

    async def _pages(self, query: Query) -> AsyncGenerator[tuple[bytes, bool], None]:
        await self._catch_up(query.position)
        match question := query.question:
            case ListJobs() | ListSteps():
                async with aclosing(self._list(question, query)) as pages:
                    async for page in pages:
                        yield page
                return
            case Await():
                whole = _encode(await self._await(question))
            case SumUsage():
                whole = _encode(await self._usage(question, query))
            case DescribeCluster():
                whole = await self._cluster(question, query)
            case DescribePolicy():
                whole = _encode(await self._policy(question, query.caller))
            case ListEvents():
                whole = _encode(await self._events(question, query.caller))
        for start in range(0, len(whole), _PAGE_BYTES):
            yield whole[start : start + _PAGE_BYTES], start + _PAGE_BYTES >= len(whole)

    async def _cluster(self, question: DescribeCluster, query: Query) -> bytes:
        now, moment = self._projector.state, await self._moment(query)
        reservations = (moment.state if moment else now).register.reservations.values()
        allowed = access(now, query.caller, reservations)
        if moment:
            return msgspec.json.encode(moment.view(question, allowed))
        row = await self._pool.fetchrow(
            _CLUSTER, question.with_nodes, as_json(allowed), question.only
        )
        view, position = row or ("", -1)
        self._check(position, query.position)
        return str(view).encode()

    async def _policy(self, question: DescribePolicy, caller: Caller) -> PolicyView:
        state, now = self._projector.state, self._bus.clock.now()
        view = policy_view(state, question, caller, now)
        if not question.priorities:
            return view
        rows = priority_rows(state, question, caller, now, self._shares.at(now))
        return replace(view, priorities=await gathered(rows))

    async def _usage(self, question: SumUsage, query: Query) -> list[tuple[object, ...]]:
        now = int(self._bus.clock.now())
        sql, parameters = sum_usage(question, now, self._only_uid(query.caller))
        async with self._as_far_as(query.position) as connection:
            return list(map(tuple, await connection.fetch(sql, *parameters)))

    def _only_uid(self, caller: Caller) -> int | None:
        """Their own, if they may see nobody else's jobs."""
        return caller.uid if hides(self._projector.state, caller, "jobs") else None

    async def _catch_up(self, position: int) -> None:
        projector = self._projector
        while projector.position < max(position, 1):
            try:
                async with asyncio.timeout(PATIENCE_S / 2):  # Any progress renews the patience.
                    await projector.advance()
            except TimeoutError:
                raise _Behind(projector.trouble or "accounting is behind the log") from None

    def _check(self, position: int, needed: int) -> None:
        """Postgres may have crashed and lost its last commits since the projector wrote them."""
        if position < needed:
            self._projector.doubt(trouble := "the projections are being rebuilt")
            raise _Behind(trouble)

    async def _await(self, question: Await) -> bool:
        """Unless a step waits on it, it does not have a stream of jobs written at each turn."""
        projector, is_urgent = self._projector, question.start or question.steps_ended is not None
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if question.at_once else _LONGEST_AWAIT_S):
                while not _has_come(projector.state, question):
                    await projector.advance(hurry=is_urgent or not projector.is_busy)
                return True
        return False

    async def _events(self, question: ListEvents, caller: Caller) -> EventPage:
        projector = self._projector
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_AWAIT_S):
                while question.wait and projector.position < question.after.position:
                    await projector.advance(hurry=False)
        await self._catch_up(0)
        state, end = projector.state, projector.position
        is_barred = access(state, caller, ()).barred
        async with self._as_far_as(end) as connection:
            trail = Trail(Log(self._bus), connection)
            return await trail.page(question, end, caller.uid if is_barred else None)

    @asynccontextmanager
    async def _as_far_as(self, position: int) -> AsyncIterator[database.Connection]:
        async with self._pool.acquire() as connection:
            self._check(await connection.fetchval(_POSITION), position)
            yield cast(database.Connection, connection)

    async def _moment(self, query: Query) -> Moment | None:
        if not query.at:
            return None
        async with self._as_far_as(query.position) as connection:
            position = await position_before(connection, query.at + 1, query.position)
        return await self._past.at_position(position)

    async def _list(
        self, question: ListJobs | ListSteps, query: Query
    ) -> AsyncGenerator[tuple[bytes, bool], None]:
        moment = await self._moment(query)
        if isinstance(question, ListSteps):
            sql, parameters = select_steps(question)
        else:
            if self._is_one_row(question):  # Its priority and its start may then go unasked.
                question = replace(question, order=())
            state = moment.state if moment else self._projector.state
            now = query.at or self._bus.clock.now()
            outlook = await self._outlook(state, now, question, query)
            only_uid = self._only_uid(query.caller)
            sql, parameters = select_jobs(question, state.config, int(now), outlook, only_uid)
        async with self._as_far_as(query.position) as connection:
            if not moment and isinstance(question, ListJobs) and self._are_plain_jobs(question):
                for page in _encoded(await connection.fetch(sql, *parameters), last=True):
                    yield page
                return
            async with connection.transaction():
                if moment:
                    sql = await moment.in_place_of_table(connection, question, sql)
                cursor, last = await connection.cursor(sql, *parameters), False
                while not last:
                    rows = await cursor.fetch(_ROWS_PER_PAGE)
                    last = len(rows) < _ROWS_PER_PAGE
                    for page in _encoded(rows, last):
                        yield page

    async def _outlook(self, state: State, now: float, question: ListJobs, query: Query) -> Outlook:
        outlook = Outlook()
        ids = tuple(ref.id for ref in question.filter.selection.refs)
        if ids and not any(_is_waiting(state, job) for job in ids):
            return outlook
        if mentions(question, "priority"):
            outlook.fair_shares = fair_shares(state, now) if query.at else self._shares.at(now)
        if mentions(question, "planned_at", "planned_nodes", "start") and not (
            question.filter.history or query.at
        ):
            # Whoever asks for whole rows, as `scontrol show job` does, is not after the start.
            hasty = question.columns == JobRow._fields
            action = Estimate(time.time(), ids, question.filter.selection.uids)
            answer = await calls.ask_of_plan(
                self._bus, query.caller, action, query.trace, hasty=hasty
            )
            outlook.estimates = answer.estimates if answer else None
        return outlook

    def _is_one_row(self, question: ListJobs) -> bool:
        wanted = question.filter
        is_one_job = len(wanted.selection.refs) == 1 and self._are_plain_jobs(question)
        return is_one_job and not wanted.history

    def _are_plain_jobs(self, question: ListJobs) -> bool:
        """Then the answer is no longer than the question, and needs no cursor."""
        arrays, refs = self._projector.state.arrays, question.filter.selection.refs
        return bool(refs) and not any(ref.id in arrays for ref in refs)


def _is_waiting(state: State, job_id: int) -> bool:
    job = state.jobs.get(job_id)
    return job_id in state.arrays or bool(job and not job.run)


def _has_come(state: State, question: Await) -> bool:
    job = state.jobs.get(question.job)
    if job and (question.start or question.steps_ended is not None):
        ended = job.run.steps_ended if job.run else 0
        return bool(job.ending) or (job.ready and (question.start or ended != question.steps_ended))
    return bool((standing := state.standing(question.job, question.task)) and standing.ended_at)


def _encoded(rows: list[asyncpg.Record], last: bool) -> Iterator[tuple[bytes, bool]]:
    data = _encode(list(map(tuple, rows))) if rows else b""
    if len(data) <= _PAGE_BYTES or len(rows) == 1:
        yield data, last
    else:
        yield from _encoded(rows[: len(rows) // 2], last=False)
        yield from _encoded(rows[len(rows) // 2 :], last)
