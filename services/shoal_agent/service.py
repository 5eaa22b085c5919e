"""The agent's dealings with the scheduler: it registers, takes orders, and reports."""

import asyncio
import os
import secrets
import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec.structs import replace
from nats.aio.msg import Msg
from prometheus_client import Gauge

from shoal_agent import cgroups, descriptors, gpus, spool
from shoal_agent.attempts import Attempts
from shoal_agent.launches import Site
from shoal_agent.wire import Measure, Publish, encode
from shoal_bus.connection import Bus, Fatal
from shoal_bus.log import Diverged
from shoal_bus.subjects import ORDERS, ROLL_CALL, inbox, usage_subject
from shoal_config.detect import short_hostname
from shoal_messages.events import Host
from shoal_messages.jobs import JobState
from shoal_messages.orders import HEARTBEAT_S, AttemptKey, Control, Orders
from shoal_messages.requests import Progress, Register, Report
from shoal_messages.steps import NO_STEP
from shoal_syntax import hostlist
from shoal_telemetry.health import Health
from shoal_telemetry.logs import log

_REPORT_PAUSE_S_PER_ROUND, _LONGEST_REPORT_PAUSE_S = 0.002, 0.1
_STALE = Control(None, stop=JobState.NODE_FAIL, abandoned=True)
_HELD = Gauge("shoal_agent_attempts", "Jobs and steps that the agent's nodes have a part in")
_decode = msgspec.msgpack.Decoder(Orders).decode


async def serve(
    bus: Bus,
    health: Health,
    nodes: str,
    folder: Path,
    socket: str,
    commands_folder: str,
    cgroup: str,
) -> None:
    """`nodes` is a host list; empty means every node, as on a one-host cluster."""
    try:
        boot_id = spool.enter(folder)
        site = Site(socket, commands_folder, cgroups.adopt(cgroup))
    except BlockingIOError:
        raise Fatal(f"another agent is using the spool {folder}") from None
    except ValueError as problem:
        raise Fatal(str(problem)) from None
    gpus.host_gpu_files()  # NVML can be slow to start, so no job is left to wait for that.
    machine = os.uname()
    host = Host(
        boot_id=boot_id,
        name=short_hostname(),
        arch=machine.machine,
        system=f"{machine.sysname} {machine.release} {machine.version}",
        version=version("shoal"),
        booted_at=int(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)),
        agent_started_at=int(time.time()),
    )
    async with asyncio.TaskGroup() as tasks:
        await Agent(bus, tasks, health, nodes, host, site).run()


class Agent:
    def __init__(
        self, bus: Bus, tasks: asyncio.TaskGroup, health: Health, nodes: str, host: Host, site: Site
    ) -> None:
        self._bus, self._tasks, self._nodes, self._host = bus, tasks, nodes, host
        self._work: asyncio.Queue[Msg | Publish | str] = asyncio.Queue()
        self._attempts = Attempts(bus, tasks, site, self._queue, self._work.put_nowait)
        self._unsent: dict[AttemptKey, Progress] = {}
        self._health, self._heartbeat_s = health, float(HEARTBEAT_S)
        self._name = secrets.token_hex(8)
        self._session, self._expected, self._clock_is_checked = "", 0, False
        self._doubts_reports = False  # After a heartbeat, whose answer acknowledges most of them.
        self._listed: set[AttemptKey] | None = set()  # Until the session's list is complete.

    async def run(self) -> None:
        # After the launcher has started, so that jobs do not inherit it.
        descriptors.raise_file_limit()
        await self._attempts.recover()
        log.info("agent ready", nodes=self._nodes or "all", attempts=len(self._attempts.held))
        bus = self._bus
        await bus.subscribe(f"{ORDERS}.{self._name}.*", self._work.put_nowait)
        await bus.subscribe(ROLL_CALL, lambda _: self._work.put_nowait("register"))
        for node in hostlist.expand(self._nodes) or [""]:
            await bus.subscribe(usage_subject(node), self._measure)
        bus.on_reconnect.append(lambda: self._work.put_nowait("register"))
        held = self._attempts.held
        _HELD.set_function(lambda: sum(not each.progress.vacated for each in [*held.values()]))
        self._beating = self._tasks.create_task(self._beat())
        await self._register()
        try:
            while True:
                match await self._work.get():
                    case Publish(subject, data):
                        await bus.send(subject, data)
                    case Msg(subject=subject, data=data) if subject.endswith(f".{self._session}"):
                        await self._obey(_decode(data))
                    case "register":
                        await self._register()
                    case "report":
                        await self._report()
        finally:
            self._attempts.supervisors.closing = True

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._heartbeat_s)
            self._attempts.supervisors.thin_out()
            self._clock_is_checked = False
            if self._listed is not None:
                self._work.put_nowait("register")
                continue
            await self._bus.send(inbox(self._bus.role), encode(Report(self._session, [])))
            self._doubts_reports = True

    def _beat_every(self, pause_s: float) -> None:
        if pause_s != self._heartbeat_s:
            self._beating.cancel()
            self._heartbeat_s, self._beating = pause_s, self._tasks.create_task(self._beat())

    async def _register(self) -> None:
        """Each session has its own subject, so late orders for an earlier one are never obeyed."""
        self._health.trouble = "not registered with a scheduler"
        self._clock_is_checked = False
        self._beat_every(min(self._heartbeat_s, HEARTBEAT_S))  # Each beat asks again.
        if self._attempts.held and not self._session:  # Their times are about to be reported.
            await self._bus.clock.set()
        self._session, self._expected, self._listed = (
            f"{self._name}.{secrets.token_hex(8)}",
            0,
            set(),
        )
        known = (attempt.progress for attempt in self._attempts.held.values())
        finished = self._for_sending(progress for progress in known if progress.vacated)
        register = Register(self._session, self._nodes, self._host, self._attempts.seen, finished)
        await self._bus.send(inbox(self._bus.role), encode(register))

    async def _obey(self, orders: Orders) -> None:
        if orders.number != self._expected:
            await self._register()
            return
        if orders.diverged:
            raise Diverged(orders.diverged)
        if not self._clock_is_checked:
            self._clock_is_checked = True
            await self._bus.clock.compare(orders.at)
        if orders.complete or self._listed is None:
            self._beat_every(orders.heartbeat_s)
        attempts, self._expected = self._attempts, orders.number + 1
        attempts.seen, attempts.binds_cpus = orders.checkpoint, orders.node_count == 1
        for job in orders.assignments:
            attempts.assign(job, orders.payloads)
        for step in orders.steps:
            attempts.assign_step(step, orders.payloads)
        if orders.forget:
            spool.note_seen(orders.checkpoint)
        for key in orders.forget:
            attempts.forget(key)
        if self._listed is not None:
            self._listed.update(job.key for job in orders.assignments)
            self._listed.update(step.key for step in orders.steps)
            if orders.complete:
                for key in attempts.held.keys() - self._listed:
                    attempts.steer(attempts.held[key], _STALE)
                self._listed = None
                self._health.trouble = (
                    "" if orders.node_count else "its nodes are not in slurm.conf"
                )
                self._doubts_reports = True
        if self._doubts_reports:
            self._resend()

    def _measure(self, request: Msg) -> None:
        attempt = self._attempts.held.get(msgspec.msgpack.decode(request.data, type=AttemptKey))
        if attempt and attempt.supervisor:
            attempt.supervisor.send(Measure(request.reply))
        else:
            self._work.put_nowait(Publish(request.reply, encode(None)))

    def _resend(self) -> None:
        self._doubts_reports = False
        for attempt in self._attempts.held.values():
            self._queue(attempt.progress)

    def _queue(self, progress: Progress) -> None:
        if progress == Progress(*progress.key):  # There is nothing to tell yet.
            return
        if not self._unsent:
            # While there is plenty to launch, nothing is gained by freeing resources one by one.
            rounds = self._attempts.supervisors.rounds_in_hand
            pause_s = min(_REPORT_PAUSE_S_PER_ROUND * rounds, _LONGEST_REPORT_PAUSE_S)
            asyncio.get_running_loop().call_later(pause_s, self._work.put_nowait, "report")
        self._unsent[progress.key] = progress

    async def _report(self) -> None:
        progress, self._unsent = self._for_sending(self._unsent.values()), {}
        if self._listed is None:  # Otherwise all is sent again once the session is open.
            await self._bus.send(inbox(self._bus.role), encode(Report(self._session, progress)))

    def _for_sending(self, reports: Iterable[Progress]) -> list[Progress]:
        """Steps first: once a job has vacated a node, nothing more is heard of its steps there."""
        if offset_s := self._bus.clock.offset_s:
            reports = (
                replace(
                    each,
                    launched_at=each.launched_at and each.launched_at + offset_s,
                    ended_at=each.ended_at and each.ended_at + offset_s,
                )
                for each in reports
            )
        return sorted(reports, key=lambda progress: progress.step == NO_STEP)
