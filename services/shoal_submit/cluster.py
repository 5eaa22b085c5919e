"""The rest of the cluster, as one call sees it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext, suppress
from itertools import count
from operator import itemgetter
from typing import Any

import msgspec
from async_lru import alru_cache
from nats.aio.msg import Msg

from shoal_bus import calls
from shoal_bus.connection import TRANSIENT, Bus
from shoal_bus.fairness import let_others_go
from shoal_bus.payloads import Payloads
from shoal_bus.queries import Queries
from shoal_bus.subjects import usage_subject
from shoal_client import contact_error
from shoal_config.model import Config
from shoal_messages.answers import Answer, Error
from shoal_messages.jobs import JobSpec, Payload, PayloadRef
from shoal_messages.orders import AttemptKey
from shoal_messages.queries import (
    AnyQuestion,
    Await,
    ClusterView,
    DescribeCluster,
    DescribePolicy,
    EventPage,
    JobFilter,
    JobRow,
    ListEvents,
    ListJobs,
    ListSteps,
    PolicyView,
    Rows,
    SumUsage,
)
from shoal_messages.requests import PATIENCE_S, AnyAction, Explain, Request
from shoal_messages.streams import ToNodes, subject
from shoal_messages.usage import Usage
from shoal_submit.call import Call
from shoal_submit.failures import Failure, error
from shoal_submit.turnstile import Turnstile

_IN_DOUBT = "it is not known whether this took effect; look with squeue before you try again"
_decode_rows = msgspec.msgpack.Decoder(Rows).decode
_decode_usage: Callable[[bytes], Usage | None] = msgspec.msgpack.Decoder(Usage | None).decode
_decode_view = msgspec.json.Decoder(ClusterView).decode


class Backend:
    """What all calls share."""

    def __init__(self, bus: Bus) -> None:
        self.bus, self.queries, self.payloads = bus, Queries(bus), Payloads(bus)
        self.submit_line = alru_cache(maxsize=4096)(self._submit_line)
        self.turnstile = Turnstile()
        self.chores: set[asyncio.Task[None]] = set()

    async def _submit_line(self, ref: PayloadRef) -> str:
        with suppress(LookupError):
            return (await self.payloads.get(ref)).submit_line
        return ""


class Cluster:
    def __init__(self, backend: Backend, call: Call, trace: str) -> None:
        self._backend, self._call, self._trace = backend, call, trace
        self._requests = count()
        self._resumed = bool(call.resume.deadline)

    async def ask(self, action: AnyAction) -> Answer:
        """Takes effect once, even if the client brings the same call to a restarted service."""
        call, latest = self._call, time.time() + PATIENCE_S
        call.resume.deadline = min(call.resume.deadline, latest) if self._resumed else latest
        call.checkpoint(
            PATIENCE_S, f"{self._in_doubt().lines[0]}\n{call.command}: hint: {_IN_DOUBT}\n"
        )
        request_id = f"{call.id}-{next(self._requests)}"
        request = Request(request_id, call.resume.deadline, call.caller, action, self._trace)
        try:
            return await calls.ask(self._backend.bus, request)
        except calls.Unreachable:
            if not self._resumed:
                raise
        except calls.InDoubt:
            pass
        raise self._in_doubt()

    def _in_doubt(self) -> Failure:
        return Failure(contact_error(self._call.command, Error.EXPIRED.value), hint=_IN_DOUBT)

    async def insist(
        self, action: AnyAction, request_id: str = "", *, patient: bool = True
    ) -> Answer:
        """Asks until it is answered, or if not `patient`, until it is sure that nobody has heard.

        With a `request_id`, it takes effect once however often this call asks.
        """
        call = self._call
        request_id = request_id or f"{call.id}-{secrets.token_hex(6)}"
        while True:
            request = Request(
                request_id, time.time() + PATIENCE_S, call.caller, action, self._trace
            )
            try:
                answer = await calls.ask(self._backend.bus, request)
            except calls.Unreachable:
                if not patient:
                    raise
            except calls.InDoubt:
                patient = True
            else:
                if not answer.expired:
                    return answer

    def afterwards(self, chore: Coroutine[Any, Any, None]) -> None:
        """Work that goes on even when the call has ended."""
        self._backend.chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._backend.chores.discard)

    @asynccontextmanager
    async def hearing_nodes(self, payload: bytes) -> AsyncIterator[None]:
        """What the nodes of this call's step send comes as bytes among the call's events."""
        bus, call = self._backend.bus, self._call

        def hear(message: Msg) -> None:
            if message.reply:
                self.afterwards(bus.reply(message, payload))
            else:
                call.events.put_nowait(message.data)

        heard = await bus.subscribe(subject(call.id, "out"), hear)
        try:
            yield
        finally:
            self.afterwards(bus.unsubscribe(heard))

    async def tell_nodes(self, message: ToNodes, node: int | None = None) -> None:
        to = subject(self._call.id, "in" if node is None else str(node))
        await self._backend.bus.send(to, msgspec.msgpack.encode(message))

    async def live_usage(self, key: AttemptKey) -> Usage | None:
        """None if the node does not say."""
        with suppress(*TRANSIENT):
            question = msgspec.msgpack.encode(key)
            reply = await self._backend.bus.client.request(
                usage_subject(key[2]), question, timeout=3
            )
            return _decode_usage(reply.data)
        return None

    @asynccontextmanager
    async def _patiently(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(PATIENCE_S):
                yield
        except TimeoutError:
            if self._resumed:
                raise self._in_doubt() from None
            raise calls.Unreachable(
                "the NATS server is not answering, or its disk is full"
            ) from None

    async def store(self, payload: Payload) -> PayloadRef:
        async with self._patiently():
            return await self._backend.payloads.put(payload)

    async def enclose(self, payload: bytes) -> None:
        """That of the step which this call is about to ask for."""
        await self._backend.payloads.enclose(self._call.id, payload)

    async def discard(self, ref: PayloadRef) -> None:
        await self._backend.payloads.discard(ref)

    def _may_see_secrets_of(self, spec: JobSpec) -> bool:
        return self._call.user.uid in (0, spec.user.uid)

    async def payload(self, spec: JobSpec) -> Payload:
        if not self._may_see_secrets_of(spec):
            raise LookupError(Error.ACCESS_DENIED.value)
        if not spec.payload:
            raise LookupError("the job has no script")
        async with self._patiently():
            return await self._backend.payloads.get(spec.payload)

    async def submit_line(self, spec: JobSpec) -> str:
        if not (spec.payload and self._may_see_secrets_of(spec)):
            return ""
        async with self._patiently():
            return await self._backend.submit_line(spec.payload)

    async def _whole(self, question: AnyQuestion) -> bytes:
        return b"".join([page async for page in self._pages(question)])

    async def _pages(self, question: AnyQuestion) -> AsyncIterator[bytes]:
        """A user's turn lasts until the first page, by when most of the work has been done."""
        call, turnstile = self._call, self._backend.turnstile
        only_waits = isinstance(question, Await) or (
            isinstance(question, ListEvents) and question.wait
        )
        pages = self._backend.queries.pages(
            question, call.caller, self._trace, call.at, time.monotonic()
        )
        async with nullcontext() if only_waits else turnstile.querying(call.user.uid):
            page = await anext(pages, None)
        while page is not None:
            yield page
            if page := await anext(pages, None):
                await let_others_go()

    async def events(self, question: ListEvents) -> EventPage:
        return msgspec.msgpack.decode(await self._whole(question), type=EventPage)

    async def policy(self, **parts: Any) -> PolicyView:
        return msgspec.msgpack.decode(await self._whole(DescribePolicy(**parts)), type=PolicyView)

    async def usage(self, question: SumUsage) -> list[tuple[str, str, int]]:
        return msgspec.msgpack.decode(await self._whole(question), type=list[tuple[str, str, int]])

    async def explain(self, job: int, tasks: str = "") -> Answer | None:
        action = Explain(time.time(), job, tasks)
        return await calls.ask_of_plan(self._backend.bus, self._call.caller, action, self._trace)

    async def view(self, with_nodes: bool = False, only: tuple[str, ...] = ()) -> ClusterView:
        return _decode_view(await self._whole(DescribeCluster(with_nodes, only)))

    async def config(self) -> Config:
        return (await self.view()).config

    async def has_come(self, question: Await) -> bool:
        """Waits a while for it to."""
        return msgspec.msgpack.decode(await self._whole(question), type=bool)

    async def pages(self, question: ListJobs | ListSteps) -> AsyncIterator[Rows]:
        async for page in self._pages(question):
            yield _decode_rows(page)

    async def jobs(
        self, wanted: JobFilter, *order: str, columns: tuple[str, ...] = JobRow._fields
    ) -> AsyncIterator[JobRow]:
        """Fields that are not among the `columns` hold None."""
        spread = itemgetter(*(columns.index(f) if f in columns else -1 for f in JobRow._fields))
        async for rows in self.pages(ListJobs(wanted, columns, order)):
            for row in rows:
                yield JobRow._make(spread((*row, None)))

    async def confirm_name(self, names: tuple[str, ...]) -> str:
        """For -M, which can only name this cluster. Returns its name, if -M was given."""
        if not names:
            return ""
        own = (await self.config()).rules.cluster
        if unknown := [name for name in names if name.lower() not in (own, "all", "-1")]:
            raise error(
                f"No cluster '{unknown[0]}' known by database.",
                f"'{unknown[0]}' can't be reached now, or it is an invalid entry for --cluster.  "
                "Use 'sacctmgr list clusters' to see available clusters.",
                hint=f"this cluster is {own}, and it is the only one",
            )
        return own
