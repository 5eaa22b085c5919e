"""What the supervisors of jobs and of steps have in common: children, a clock, and a record."""

import os
import signal
import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from shoal_agent import descriptors, spool, tracker
from shoal_agent.cgroups import Cgroup
from shoal_agent.children import Children, Ended
from shoal_agent.link import Link
from shoal_agent.meter import Ration, Readings, Tally
from shoal_agent.reactor import Reactor
from shoal_agent.timekeeper import Act, Timekeeper
from shoal_agent.wire import Deliver, Instruction, Measure, Publish, Steer, encode
from shoal_messages.jobs import JobState, SignalScope
from shoal_messages.orders import Control, Signal
from shoal_messages.requests import Fault
from shoal_messages.usage import Usage

_SAMPLE_PAUSE_S = 0.02
_CAUSES: dict[JobState | None, str] = {
    JobState.TIMEOUT: " DUE TO TIME LIMIT",
    JobState.REQUEUED: " DUE TO JOB REQUEUE",
    JobState.PREEMPTED: " DUE TO PREEMPTION",
    JobState.NODE_FAIL: " DUE TO NODE FAILURE",
}


def fork_supervisor(work: Callable[[], None], *kept: socket.socket) -> None:
    if os.fork():
        return
    try:
        descriptors.close_all_but(*(each.fileno() for each in kept))
        work()
    except EOFError:  # It is not needed any more, or its forker has been killed.
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def new_reactor(children: Children) -> Reactor:
    """It wakes when one of them has ended."""
    reactor = Reactor()
    reactor.on_readable(children.line.fileno(), children.hear)
    return reactor


class Kit(NamedTuple):
    reactor: Reactor
    link: Link
    children: Children
    scribe: spool.Scribe


class Duty(ABC):
    def __init__(
        self, kit: Kit, record: spool.Record, control: Control, clock: Timekeeper, memory_mb: int
    ) -> None:
        self.reactor, self.link, self.children, self.scribe = kit
        self.control, self.clock = control, clock
        self.progress, self._record = record.progress, record
        self.cgroup: Cgroup | None = None
        self._memory_mb, self._charged = memory_mb, Tally()
        self._signals_delivered = 0
        self._lookout = tracker.Lookout(self.children.forker)
        self._sampling, self._weighing = Ration(), Ration()
        self.link.report(self.progress, now=False)

    @property
    @abstractmethod
    def spared(self) -> Collection[int]:
        """Children that are Shoal's own, whose trees are not signalled from here."""

    @property
    @abstractmethod
    def tallies(self) -> Collection[Tally]: ...

    @abstractmethod
    def on_exit(self, ended: Ended) -> None: ...

    @abstractmethod
    def sample(self, family: tracker.Family, readings: Readings) -> None: ...

    @abstractmethod
    def under_limit(self, family: tracker.Family) -> Iterable[int]:
        """They are added up as one, since different tasks may share memory."""

    @abstractmethod
    def usage_so_far(self, family: tracker.Family) -> Usage | None: ...

    @abstractmethod
    def deliver(self, number: int, scope: SignalScope) -> None: ...

    @abstractmethod
    def stopping(self, control: Control, why: str) -> None:
        """Called as the processes are about to be ended."""

    def flush(self) -> None:  # noqa: B027
        """Called before each wait."""

    def obey(self, instruction: Instruction) -> None:
        match instruction:
            case Steer(control, why):
                self.control = control
                self._deliver_new(control.signals)
                self.act(self.clock.obey(control, time.monotonic()), why)
            case Deliver(number, scope):
                self.deliver(number, scope)
            case Measure(reply_to):
                family = self.children.family()
                self.sample(family, Readings())
                self.link.send(Publish(reply_to, encode(self.usage_so_far(family))))

    def obey_first_control(self) -> None:
        """Its signals wait in the inbox until there is something to send them to."""
        if self.control.signals:
            self.link.inbox.appendleft(Steer(self.control))
        self.obey(Steer(replace(self.control, signals=())))

    def _deliver_new(self, signals: tuple[Signal, ...]) -> None:
        for each in signals:
            if each.serial > self._signals_delivered:
                self._signals_delivered = each.serial
                self.deliver(each.number, each.scope)

    def wait_until(self, done: Callable[[], object], give_up: float | None = None) -> bool:
        """Meanwhile hears of children's ends, keeps time, and does as it is told."""
        while True:
            while self.children.ended:
                self.on_exit(self.children.ended.popleft())
            if done():
                return True
            now = time.monotonic()
            if give_up and now >= give_up:
                return False
            if self.link.inbox:
                self.obey(self.link.inbox.popleft())
            elif act := self.clock.tick(now):
                self.act(act)
                self.children.go_on()  # Killing a crowd can take until the next kill is due.
                self.reactor.turn(now)
            else:
                self.flush()
                self.children.go_on()
                self.reactor.turn(min(filter(None, (give_up, self.clock.due)), default=None))

    def act(self, act: Act | None, why: str = "") -> None:
        match act:
            case Act.TIME_OUT:
                self.end(Fault.TIME_LIMIT)
                self.link.report(self.progress)
                self._terminate(Control(None, stop=JobState.TIMEOUT), why)
            case Act.STOP:
                self._terminate(self.control, why)
            case Act.KILL:
                self.send_all(signal.SIGKILL)
            case Act.PAUSE:
                self.freeze()
            case Act.CONTINUE:
                self.send_all(signal.SIGCONT)

    def _terminate(self, control: Control, why: str) -> None:
        self.stopping(control, why)
        self.send_all(*([signal.SIGKILL] if control.at_once else [signal.SIGTERM, signal.SIGCONT]))

    def send_all(self, *signals: int) -> None:
        tracker.send(self.children.alive(self.spared), *signals)

    def freeze(self) -> None:
        tracker.freeze(self.children.forker, self.spared)

    def cancellation_notice(self, what: str, outcome: JobState | None) -> str:
        when, cause = time.strftime("%Y-%m-%dT%H:%M:%S"), _CAUSES.get(outcome, "")
        return f"*** {what} ON {self.progress.node} CANCELLED AT {when}{cause} ***"

    def watch_memory(self) -> None:
        self.reactor.after(_SAMPLE_PAUSE_S, self._check_memory)

    def _check_memory(self) -> None:
        with self._sampling:
            if family := self.children.remain and self._lookout.family_if_stirred():
                self.sample(family, readings := Readings())
                if self._memory_mb:
                    limit_kb = self._memory_mb * 1024
                    self._charged.sample(self.under_limit(family), readings, limit_kb)
                self.end_if_out_of_memory()
        doubtful = [tally for tally in (self._charged, *self.tallies) if tally.doubtful]
        if doubtful and not self._weighing.pause_s:
            with self._weighing:
                for tally in doubtful:
                    tally.weigh()
            self.end_if_out_of_memory()
        self.reactor.after(max(_SAMPLE_PAUSE_S, self._sampling.pause_s), self._check_memory)

    def end_if_out_of_memory(self) -> None:
        limit_kb, held_kb = self._memory_mb * 1024, self._charged.held_kb
        if self.progress.ended_at:
            return
        if self.cgroup.out_of_memory() if self.cgroup else 0 < limit_kb < held_kb:
            peak_mb = max(held_kb, limit_kb) // 1024
            figures = (
                f": the limit is {self._memory_mb} MB, and it reached {peak_mb} MB"
                if limit_kb
                else ""
            )
            what = "step" if self.progress.step >= 0 else "job"
            why = f"the {what} exceeded its memory limit on {self.progress.node}{figures}"
            self.end(Fault.MEMORY, why)
            self.link.report(self.progress)
            self.obey(Steer(Control(None, stop=JobState.OUT_OF_MEMORY, at_once=True), why))

    def end(self, fault: Fault | None, detail: str = "") -> None:
        """The first cause is the one that counts."""
        if not self.progress.ended_at:
            self.note(ended_at=time.time(), fault=fault, detail=detail)

    def note(self, **news: Any) -> None:
        self.progress = replace(self.progress, **news)
        self.link.report(self.progress, now=False)

    def begin_record(self) -> None:
        self.scribe.begin(self._record)

    def save(self) -> None:
        self._record.progress = self.progress
        self.scribe.save(self._record)

    def vacate(self) -> None:
        self.reactor.cancel_timers()
        if self.cgroup:
            self.cgroup.remove()
        self.note(vacated=True)
        try:
            self.save()
        except OSError:
            self.wait_until(lambda: self.link.connected)  # Only an agent can keep the result now.
        self.link.report(self.progress)
