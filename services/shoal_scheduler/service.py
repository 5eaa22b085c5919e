"""The scheduler's loop: take all that has arrived, decide, store, and only then act."""

import asyncio
import gc
import time
from collections import deque
from contextlib import aclosing, suppress
from itertools import chain
from pathlib import Path

import msgspec
from nats.aio.msg import Msg

from shoal_bus.connection import INBOX, ORDERS, ROLL_CALL, Bus, Fatal
from shoal_bus.log import Diverged, Log, Superseded
from shoal_bus.payloads import Payloads
from shoal_config.detect import described_by, short_hostname
from shoal_config.model import Config, NodeStatus
from shoal_config.reader import ConfigError
from shoal_messages import events as e
from shoal_messages.answers import Answer, Error, Refusal
from shoal_messages.events import Checkpoint
from shoal_messages.orders import HEARTBEAT_S, Orders
from shoal_messages.requests import Inbound, Register, Report, Request
from shoal_scheduler.decisions.core import Scheduler
from shoal_scheduler.sessions import Sessions
from shoal_state import State, replay
from shoal_syntax import hostlist
from shoal_telemetry.logs import log

_MESSAGES_PER_TURN = 2000
_HOPS_FROM_SOCKET = 6
_decode = msgspec.msgpack.Decoder(Inbound).decode
_encode = msgspec.msgpack.Encoder().encode


async def serve(bus: Bus, conf: Path | None, owner: str = "") -> None:
    """`owner` administers the cluster in place of SlurmUser, as whoever started it should."""

    def read_config() -> Config:
        config = described_by(conf)
        return msgspec.structs.replace(config, admin_user=owner) if owner else config

    try:
        config = read_config()
    except ConfigError as error:
        raise Fatal(str(error)) from None
    journal = Log(bus)
    await asyncio.gather(journal.create(), Payloads(bus).create())
    while True:
        state, checkpoint = await _recover(journal)
        scheduler = Scheduler(state, short_hostname(), read_config)
        scheduler.begin_turn(now := time.time())
        scheduler.take_office(config)
        # The last append of a scheduler that was just killed may land after the replay.
        with suppress(Superseded):
            checkpoint = await journal.append(checkpoint, now, scheduler.finish_turn())
            break
    gc.freeze()
    log.info("scheduling", position=checkpoint.position, jobs=len(state.jobs))
    await _Loop(bus, journal, checkpoint, scheduler).run()


async def _recover(journal: Log) -> tuple[State, Checkpoint]:
    state, checkpoint, end = State(), Checkpoint(), await journal.end()
    async with aclosing(journal.follow(checkpoint, "the scheduler")) as batches:
        while checkpoint.position < end:
            for checkpoint, turn in await anext(batches):  # noqa: B007
                replay(state, turn)
            state.take_changes()
    return state, checkpoint


class _Loop:
    def __init__(
        self, bus: Bus, journal: Log, checkpoint: Checkpoint, scheduler: Scheduler
    ) -> None:
        self._bus, self._journal, self._checkpoint = bus, journal, checkpoint
        self._scheduler = scheduler
        self._sessions = Sessions(scheduler.state, time.monotonic())
        self._inbox: deque[Msg] = deque()
        self._stirred = asyncio.Event()
        self._reconnected = True
        self._next_census = 0.0

    def _receive(self, message: Msg) -> None:
        self._inbox.append(message)
        self._stirred.set()

    def _on_reconnect(self) -> None:
        self._reconnected = True
        self._stirred.set()

    async def run(self) -> None:
        await self._bus.subscribe(INBOX, self._receive)
        self._bus.on_reconnect.append(self._on_reconnect)
        while True:
            self._stirred.clear()
            if self._reconnected:
                self._reconnected = False
                await self._journal.verify(self._checkpoint, "the scheduler")
                self._scheduler.begin_turn(time.time())
                self._scheduler.forgive_silence()
                await self._call_roll()
            await self._turn()
            due = self._scheduler.next_due
            pause_s = HEARTBEAT_S if due is None else min(due - time.time(), HEARTBEAT_S)
            if not self._inbox and pause_s > 0:
                alarm = asyncio.get_running_loop().call_later(pause_s, self._stirred.set)
                await self._stirred.wait()
                alarm.cancel()
            elif not self._inbox:  # Between slices of a plan, messages must get through.
                for _ in range(_HOPS_FROM_SOCKET):
                    await asyncio.sleep(0)

    async def _call_roll(self) -> None:
        self._sessions = Sessions(self._scheduler.state, time.monotonic())
        await self._bus.send(ROLL_CALL, b"")

    async def _turn(self) -> None:
        scheduler, now = self._scheduler, time.time()
        scheduler.begin_turn(now)
        replies: list[tuple[str, bytes]] = []
        arrived = min(len(self._inbox), _MESSAGES_PER_TURN)
        for _ in range(arrived):
            replies += await self._take(self._inbox.popleft())
        self._take_census()
        if groups := scheduler.finish_turn():
            self._checkpoint = await self._journal.append(self._checkpoint, now, groups)
        elif arrived and await self._journal.end() != self._checkpoint.position:
            await self._journal.verify(self._checkpoint, "the scheduler")
            raise Superseded("another scheduler has taken over")
        events = list(chain.from_iterable(groups))
        for session, orders in self._sessions.orders(events, self._checkpoint):
            await self._bus.send(f"{ORDERS}.{session}", _encode(orders))
        for subject, data in replies:
            await self._bus.send(subject, data)
        if any(isinstance(event, e.ClusterConfigured) or _sets_down(event) for event in events):
            await self._call_roll()  # Agents may have new nodes to take on, or jobs to drop.

    async def _take(self, message: Msg) -> list[tuple[str, bytes]]:
        """Hands one message to the scheduler, and returns what to send when the turn is stored."""
        try:
            inbound = _decode(message.data)
        except msgspec.DecodeError as error:
            log.warning("dropped a message", error=str(error))
            return []
        scheduler, sessions = self._scheduler, self._sessions
        match inbound:
            case Request():
                answer = self._decide(inbound)
                log.debug("decided", request=inbound.id, job=answer.job, trace=inbound.trace)
                return [(message.reply, _encode(answer))]
            case Register():
                try:
                    await self._journal.verify(inbound.seen, "the agent")
                except Diverged as problem:
                    refusal = Orders(number=0, diverged=str(problem))
                    return [(f"{ORDERS}.{inbound.session}", _encode(refusal))]
                known = scheduler.state.nodes
                names = [name for name in hostlist.expand(inbound.nodes) or known if name in known]
                if not names:
                    log.warning("an agent's nodes are not in slurm.conf", nodes=inbound.nodes)
                for news in inbound.finished:
                    scheduler.hear(news)
                scheduler.register(names, inbound.host)
                sessions.open(inbound.session, names, time.monotonic())
                sessions.heard(inbound.session, inbound.finished, time.monotonic())
            case Report() if sessions.knows(inbound.session):
                for news in inbound.progress:
                    scheduler.hear(news)
                sessions.heard(inbound.session, inbound.progress, time.monotonic())
            case Report():
                unknown = Orders(number=-1)  # Out of turn, so the agent registers.
                return [(f"{ORDERS}.{inbound.session}", _encode(unknown))]
        return []

    def _decide(self, request: Request) -> Answer:
        try:
            return self._scheduler.decide(request)
        except Exception:
            if self._scheduler.request_has_effects:  # Only a replay can be trusted now.
                raise
            log.exception("cannot decide a request", trace=request.trace)
            return Answer(refusals=(Refusal(Error.INTERNAL, "see the scheduler's log"),))

    def _take_census(self) -> None:
        if (now := time.monotonic()) > self._next_census:
            self._next_census = now + HEARTBEAT_S / 2
            if lost := self._sessions.silent(now):
                log.warning("nodes stopped responding", nodes=hostlist.compress(lost))
                self._scheduler.lose(lost)


def _sets_down(event: e.Event) -> bool:
    return isinstance(event, e.NodeStatusSet) and event.status is NodeStatus.DOWN
