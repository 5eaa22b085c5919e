"""The leader's loop: take all that has arrived, decide, store, and only then act."""

import asyncio
import time
from collections import Counter, deque
from itertools import chain

import msgspec
from async_lru import alru_cache
from nats.aio.msg import Msg

from shoal_bus.clock import TOLERANCE_S
from shoal_bus.connection import Bus
from shoal_bus.fairness import let_others_go
from shoal_bus.log import Log, Superseded, divergence
from shoal_bus.subjects import INBOX, ORDERS, ROLL_CALL, Role, inbox
from shoal_config.model import Config
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Answer, Error, Refusal
from shoal_messages.orders import HEARTBEAT_S, heartbeat_s
from shoal_replica import Replica
from shoal_replica.collecting import limit_pauses
from shoal_scheduler import metrics
from shoal_scheduler.beacon import Beacon
from shoal_scheduler.decisions.bursts import Burst
from shoal_scheduler.decisions.core import Scheduler
from shoal_scheduler.enclosures import Enclosures
from shoal_scheduler.sessions import Sessions, concern_all_agents
from shoal_scheduler.upkeep import Upkeep
from shoal_syntax import hostlist
from shoal_telemetry.logs import log

_MESSAGES_PER_TURN = 2000
_FROM_AGENTS = inbox(Role.AGENT)
_encode = msgspec.msgpack.Encoder().encode
# What each role may send. Only the subject, which the server checks, tells who is speaking.
_DECODERS = {
    inbox(Role.SUBMIT): msgspec.msgpack.Decoder(r.Request | r.Enclosure).decode,
    _FROM_AGENTS: msgspec.msgpack.Decoder(r.Register | r.Report).decode,
    inbox(Role.ACCOUNTING): msgspec.msgpack.Decoder(r.Errand).decode,
}


class Leader:
    def __init__(
        self, bus: Bus, beacon: Beacon, replica: Replica, scheduler: Scheduler, upkeep: Upkeep
    ) -> None:
        self._bus, self._journal, self._beacon = bus, Log(bus), beacon
        self._replica, self._scheduler, self._upkeep = replica, scheduler, upkeep
        self._sessions = Sessions(scheduler.state, time.monotonic())
        self._enclosures, self._burst = Enclosures(), Burst()
        self._inbox: deque[Msg] = deque()
        self._unanswered: dict[str, Msg] = {}  # Requests that go on over several turns.
        self._stirred = asyncio.Event()
        self._out_of_touch, self._doubted = True, False
        self._last_census = time.monotonic()
        self._checkpoint_at = alru_cache(maxsize=4096, ttl=60)(self._journal.checkpoint_at)

    def _receive(self, message: Msg) -> None:
        self._inbox.append(message)
        if message.subject != _FROM_AGENTS or not self._burst.patience_s(time.monotonic()):
            self._stirred.set()

    def _on_reconnect(self) -> None:
        self._out_of_touch = True
        self._stirred.set()

    def _on_roll_call(self, _message: Msg) -> None:
        """It may be a new leader's."""
        self._doubted = True
        self._stirred.set()

    async def run(self, config: Config) -> None:
        """Raises Superseded in the end."""
        bus = self._bus
        heard = [
            await bus.subscribe(f"{INBOX}.*", self._receive),
            await bus.subscribe(ROLL_CALL, self._on_roll_call),
        ]
        bus.on_reconnect.append(self._on_reconnect)
        try:
            self._beacon.turned_at = time.monotonic()
            self._scheduler.begin_turn(now := self._bus.clock.now())
            self._scheduler.take_office(config)
            await self._store(now, self._scheduler.finish_turn())
            position, jobs = self._replica.checkpoint.position, len(self._replica.state.jobs)
            log.info("scheduling", position=position, jobs=jobs)
            while True:
                await self._turn()
                limit_pauses()
                await self._rest()
        finally:
            bus.on_reconnect.remove(self._on_reconnect)
            for subscription in heard:
                await bus.unsubscribe(subscription)

    @property
    def _longest_rest_s(self) -> float:
        return min(heartbeat_s(self._replica.state.config), HEARTBEAT_S)

    async def _rest(self) -> None:
        due, longest_s = self._scheduler.next_due, self._longest_rest_s
        pause_s = longest_s if due is None else min(due - self._bus.clock.now(), longest_s)
        patience_s = self._burst.patience_s(time.monotonic())
        can_wait = patience_s and not self._stirred.is_set()
        if pause_s > 0 and (can_wait or not self._inbox):
            pause_s = min(pause_s, patience_s or pause_s)
            alarm = asyncio.get_running_loop().call_later(pause_s, self._stirred.set)
            await self._stirred.wait()
            alarm.cancel()
        elif not self._inbox:  # Between slices of a plan, messages must get through.
            await let_others_go()
        else:  # This turn's answers and orders must leave before the next is decided.
            await asyncio.sleep(0)

    async def _call_roll(self) -> None:
        self._sessions.close_all(time.monotonic())
        await self._bus.send(ROLL_CALL, b"")

    async def _confirm_office(self) -> None:
        journal, own = self._journal, self._replica.checkpoint
        if await journal.end() == own.position:
            return
        if await journal.verify(own, "the scheduler") > own.position:
            raise Superseded("another scheduler has taken over")

    async def _regain_touch(self) -> None:
        self._out_of_touch = False
        await self._journal.verify(self._replica.checkpoint, "the scheduler")
        await self._confirm_office()
        self._scheduler.begin_turn(self._bus.clock.now())
        self._scheduler.forgive_silence()
        self._sessions.forgive_silence(time.monotonic())
        await self._call_roll()

    async def _store(self, now: float, groups: list[list[e.Event]]) -> None:
        replica, before = self._replica, self._journal.bytes_appended
        replica.checkpoint = await self._journal.append(replica.checkpoint, now, groups)
        replica.bytes_folded += self._journal.bytes_appended - before

    async def _turn(self) -> None:
        self._stirred.clear()
        if self._bus.clock.has_been_stepped() or self._out_of_touch:
            await self._regain_touch()
        scheduler, now = self._scheduler, self._bus.clock.now()
        began = self._beacon.turned_at = time.monotonic()
        scheduler.begin_turn(now)
        config = scheduler.state.config
        doubted, self._doubted = self._doubted, False
        arrived = [self._inbox.popleft() for _ in range(min(len(self._inbox), _MESSAGES_PER_TURN))]
        if self._inbox:
            self._stirred.set()
        answers = [(message, await self._take(message)) for message in arrived]
        self._take_census()
        if groups := scheduler.finish_turn():
            await self._store(now, groups)
        elif arrived or doubted:
            await self._confirm_office()
        else:
            return
        events = list(chain.from_iterable(groups))
        owed = self._sessions.orders(events, self._replica.checkpoint)
        for session, orders in self._enclosures.added_to(owed):
            orders.at = self._bus.clock.now()
            await self._bus.send(f"{ORDERS}.{session}", _encode(orders))
        for request in self._unanswered.keys() - scheduler.state.undertakings.keys():
            answers.append((self._unanswered.pop(request), scheduler.state.answers[request]))
        for message, answer in answers:
            if answer:
                await self._bus.reply(message, _encode(scheduler.completed(answer)))
        if concern_all_agents(events, config):
            await self._call_roll()  # Agents may have new nodes to take on, or jobs to drop.
        self._upkeep.attend(now)
        metrics.TURNS.observe(time.monotonic() - began)
        for kind, count in Counter(map(type, events)).items():
            metrics.events_of(kind).inc(count)

    async def _take(self, message: Msg) -> Answer | None:
        try:
            inbound = _DECODERS[message.subject](message.data)
        except (KeyError, msgspec.DecodeError) as error:
            log.warning("dropped a message", subject=message.subject, error=str(error))
            return None
        match inbound:
            case r.Request():
                self._burst.notice(inbound.action, time.monotonic())
                answer = self._decide(inbound)
                log.debug("decided", request=inbound.id, job=answer.job, trace=inbound.trace)
                # A sender that has tired of waiting is told that it goes on, and asks again.
                earlier = self._unanswered.pop(inbound.id, None)
                if earlier or inbound.id not in self._scheduler.state.undertakings:
                    return answer
                self._unanswered[inbound.id] = message
            case r.Enclosure():
                self._enclosures.keep(inbound)
            case r.Register():
                await self._register(inbound)
            case r.Report() if not self._sessions.knows(inbound.session):
                self._sessions.refuse(inbound.session)
            case r.Report() if not inbound.progress:
                self._sessions.note_heartbeat(inbound.session, time.monotonic())
            case r.Report():
                for news in inbound.progress:
                    self._scheduler.hear(news)
                self._sessions.note_progress(inbound.session, inbound.progress)
        return None

    async def _register(self, agent: r.Register) -> None:
        scheduler, known = self._scheduler, self._scheduler.state.nodes
        own, seen = self._replica.checkpoint, agent.seen
        found = own if seen.position >= own.position else await self._checkpoint_at(seen.position)
        if found != seen:
            # If the entry cannot be read just now, the agent will ask again.
            if found.position:
                self._sessions.refuse(agent.session, divergence("the agent", seen, own.position))
            self._checkpoint_at.cache_invalidate(seen.position)
            return
        names = [name for name in hostlist.expand(agent.nodes) or known if name in known]
        if not names:
            log.warning("an agent's nodes are not in slurm.conf", nodes=agent.nodes)
        for news in agent.finished:
            scheduler.hear(news)
        scheduler.register(names, agent.host)
        self._sessions.open(agent.session, names, agent.finished, time.monotonic())

    def _decide(self, request: r.Request) -> Answer:
        if request.deadline > self._bus.clock.now() + r.PATIENCE_S + 2 * TOLERANCE_S:
            return Answer(refusals=(Refusal(Error.EXPIRED, "this host's clock is ahead"),))
        try:
            return self._scheduler.decide(request)
        except Exception:
            if self._scheduler.request_has_effects:  # Only a replay can be trusted now.
                raise
            log.exception("cannot decide a request", trace=request.trace)
            return Answer(refusals=(Refusal(Error.INTERNAL, "see the scheduler's log"),))

    def _take_census(self) -> None:
        now, beat_s = time.monotonic(), self._longest_rest_s
        if now - self._last_census < beat_s / 2:
            return
        if now - self._last_census > 2 * beat_s or not self._bus.client.is_connected:
            self._sessions.forgive_silence(now)  # It was this scheduler's own.
            self._scheduler.forgive_silence()
        self._last_census = now
        self._enclosures.forget_old()
        if lost := self._sessions.silent(now):
            log.warning("nodes stopped responding", nodes=hostlist.compress(lost))
            self._scheduler.lose(lost)
