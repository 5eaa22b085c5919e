"""What srun and salloc hold while they run: an allocation, a step, or both."""

import asyncio
import signal
import time
from collections.abc import Awaitable
from contextlib import suppress
from types import TracebackType
from typing import Self

from shoal_bus.calls import Unreachable
from shoal_client import SIGNAL
from shoal_messages import requests as r
from shoal_messages.answers import Answer, Error, Refusal
from shoal_messages.jobs import JobSpec, JobState
from shoal_messages.queries import Await
from shoal_messages.steps import LEASE_S, StepSpec
from shoal_messages.usage import Exit
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import Failure, error

PATIENCE_S = 3600  # For the cluster to come back.
RENEW_S = LEASE_S / 6
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Tenancy:
    """Gives everything back if the command fails or its client goes away."""

    def __init__(self, call: Call, cluster: Cluster, failed: str, quiet: bool) -> None:
        """`failed` starts the error for an allocation that is refused."""
        self._call, self._cluster, self._failed, self._quiet = call, cluster, failed, quiet
        self._asking: asyncio.Task[Answer] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, problem: object, traceback: TracebackType | None
    ) -> None:
        # When it is the service that stops, the client comes back for what it holds.
        if kind is not asyncio.CancelledError or self._call.client_left:
            self._cluster.afterwards(self._give_back(cut_short=kind is not None))

    async def _give_back(self, cut_short: bool) -> None:
        held, cluster = self._call.resume, self._cluster
        if self._asking:
            with suppress(Failure, Unreachable):
                await self._asking
        if cut_short and held.layout:
            await cluster.insist(
                r.StopStep(held.job, held.layout.step, at_once=True, abandoned=True)
            )
        if cut_short and held.owns_job:
            await cluster.insist(r.Relinquish(held.job, Exit(), JobState.CANCELLED))

    async def acquire(self, request: Awaitable[Answer]) -> Answer:
        """What is granted is noted even if the client has gone by then, to be given back."""
        held = self._call.resume

        async def note() -> Answer:
            answer = await request
            if not (held.job or answer.refusals):
                held.job, held.owns_job = answer.job, True
            held.layout = answer.layout
            return answer

        self._asking = asyncio.create_task(note())
        return await asyncio.shield(self._asking)

    def say(self, *messages: str) -> None:
        """Progress that --quiet leaves out."""
        if not self._quiet:
            self._call.complain(*(f"{{command}}: {message}" for message in messages))
        self._call.checkpoint(PATIENCE_S)

    def refused(self, refusal: Refusal) -> Failure:
        return error(
            *filter(None, [refusal.detail]), self._failed + refusal.error.value, hint=refusal.hint
        )

    async def allocate(self, spec: JobSpec, hold: bool, step: StepSpec | None = None) -> None:
        held = self._call.resume
        if not held.job:
            answer = await self.acquire(
                self._cluster.ask(r.Submit(spec, hold=hold, first_step=step))
            )
            if answer.refusals:
                raise self.refused(answer.refusals[0])
            self._call.checkpoint(PATIENCE_S)

    def say_queued(self, *first: str) -> None:
        held = self._call.resume
        if not held.queued:
            held.queued = True
            self.say(*first, f"job {held.job} queued and waiting for resources")

    def say_started(self) -> None:
        held = self._call.resume
        if held.queued:
            held.queued = False
            self.say(f"job {held.job} has been allocated resources")

    def busy(self) -> Failure:
        return self.refused(Refusal(Error.BUSY, "without --immediate it would wait"))

    async def wait(self, question: Await, give_up: float | None) -> None:
        """For a while, or until the job has moved on. Raises Failure if a signal ends the wait."""
        call, held = self._call, self._call.resume
        pause_s = RENEW_S if give_up is None else min(max(give_up - time.monotonic(), 0), RENEW_S)
        moved = asyncio.create_task(self._moved(question))
        moved.add_done_callback(lambda _: call.events.put_nowait(moved))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    while (event := await call.events.get()) is not moved:
                        if (
                            isinstance(event, tuple)
                            and event[0] == SIGNAL
                            and int(event[1]) in ENDING_SIGNALS
                        ):
                            revoked = f"Job allocation {held.job} has been revoked"
                            what = revoked if held.owns_job else "Cancelled pending job step"
                            raise Failure(f"{{command}}: {what}", status=128 + int(event[1]))
        finally:
            moved.cancel()
        if held.owns_job:
            await self.renew()

    async def _moved(self, question: Await) -> None:
        try:
            await self._cluster.has_come(question)
        except Unreachable:
            await asyncio.sleep(1)

    async def renew(self, describe: bool = False) -> Answer:
        held = self._call.resume
        return await self._cluster.insist(
            r.Renew(held.job, held.layout.step if held.layout else None, describe)
        )

    async def relinquish(self, ending: Exit, outcome: JobState | None = None) -> None:
        held = self._call.resume
        if held.owns_job:
            await self._cluster.insist(r.Relinquish(held.job, ending, outcome))
