"""The rest of the cluster, as one call sees it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count

import msgspec
from async_lru import alru_cache

from shoal_bus import calls
from shoal_bus.connection import Bus
from shoal_bus.payloads import Payloads
from shoal_client import contact_error
from shoal_config.model import Config
from shoal_messages.answers import Answer, Error
from shoal_messages.jobs import JobSpec, Payload, PayloadRef
from shoal_messages.queries import (
    AnyQuestion,
    AwaitEnd,
    ClusterView,
    DescribeCluster,
    JobFilter,
    JobRow,
    ListJobs,
    Rows,
)
from shoal_messages.requests import PATIENCE_S, AnyAction, Request
from shoal_submit.call import Call
from shoal_submit.failures import Failure, error

_IN_DOUBT = "it is not known whether this took effect; look with squeue before you try again"
_decode_rows = msgspec.msgpack.Decoder(Rows).decode
_decode_view = msgspec.json.Decoder(ClusterView).decode


class Backend:
    """What all calls share."""

    def __init__(self, bus: Bus) -> None:
        self.bus, self.queries, self.payloads = bus, calls.Queries(bus), Payloads(bus)
        self.submit_line = alru_cache(maxsize=4096)(self._submit_line)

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
        timed_out = contact_error(call.command, Error.EXPIRED.value)
        call.checkpoint(PATIENCE_S, f"{timed_out}\n{call.command}: hint: {_IN_DOUBT}\n")
        request_id = f"{call.id}-{next(self._requests)}"
        request = Request(request_id, call.resume.deadline, call.caller, action, self._trace)
        try:
            return await calls.ask(self._backend.bus, request)
        except calls.Unreachable:
            if not self._resumed:
                raise
        except calls.InDoubt:
            pass
        raise Failure(timed_out, hint=_IN_DOUBT)

    @asynccontextmanager
    async def _patiently(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(PATIENCE_S):
                yield
        except TimeoutError:
            if self._resumed:
                timed_out = contact_error(self._call.command, Error.EXPIRED.value)
                raise Failure(timed_out, hint=_IN_DOUBT) from None
            raise calls.Unreachable(
                "the NATS server is not answering, or its disk is full"
            ) from None

    async def store(self, payload: Payload) -> PayloadRef:
        async with self._patiently():
            return await self._backend.payloads.put(payload)

    async def discard(self, ref: PayloadRef) -> None:
        await self._backend.payloads.discard(ref)

    def _may_see_secrets_of(self, spec: JobSpec) -> bool:
        return self._call.user.uid in (0, spec.user.uid)

    async def payload(self, spec: JobSpec) -> Payload:
        if not self._may_see_secrets_of(spec):
            raise LookupError(Error.ACCESS_DENIED.value)
        async with self._patiently():
            return await self._backend.payloads.get(spec.payload)

    async def submit_line(self, spec: JobSpec) -> str:
        if not self._may_see_secrets_of(spec):
            return ""
        async with self._patiently():
            return await self._backend.submit_line(spec.payload)

    async def _whole(self, question: AnyQuestion) -> bytes:
        return b"".join([page async for page in self._backend.queries.pages(question, self._trace)])

    async def view(self) -> ClusterView:
        return _decode_view(await self._whole(DescribeCluster()))

    async def config(self) -> Config:
        return _decode_view(await self._whole(DescribeCluster(with_nodes=False))).config

    async def has_ended(self, job: int) -> bool:
        """Waits a while for it to."""
        return msgspec.msgpack.decode(await self._whole(AwaitEnd(job)), type=bool)

    async def pages(self, question: ListJobs) -> AsyncIterator[Rows]:
        async for page in self._backend.queries.pages(question, self._trace):
            yield _decode_rows(page)

    async def jobs(self, wanted: JobFilter, *order: str) -> AsyncIterator[JobRow]:
        async for rows in self.pages(ListJobs(wanted, JobRow._fields, order)):
            for row in rows:
                yield JobRow(*row)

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
