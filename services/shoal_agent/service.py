"""The agent: it keeps its nodes doing what the scheduler's orders say, and reports back."""

import asyncio
import os
import pwd
import resource
import secrets
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from async_lru import alru_cache
from msgspec import Struct
from msgspec.structs import replace
from nats.aio.msg import Msg

from shoal_agent import environment, spool
from shoal_agent.supervisors import Supervisor, Supervisors
from shoal_agent.wire import Account, Deliver, Launch, Script, Steer
from shoal_bus.connection import INBOX, ORDERS, ROLL_CALL, Bus, Fatal
from shoal_bus.log import Diverged
from shoal_bus.payloads import Payloads
from shoal_config.detect import short_hostname
from shoal_messages.events import Checkpoint, Host
from shoal_messages.jobs import JobState, User
from shoal_messages.orders import HEARTBEAT_S, Assignment, AttemptKey, Control, Orders
from shoal_messages.requests import Fault, Progress, Register, Report
from shoal_telemetry.logs import log

_REPORT_PAUSE_S = 0.04
_decode = msgspec.msgpack.Decoder(Orders).decode
_encode = msgspec.msgpack.Encoder().encode


class _Attempt(Struct):
    progress: Progress
    control: Control | None = None
    supervisor: Supervisor | None = None


async def serve(bus: Bus, nodes: str, folder: Path, socket: str, commands_folder: str) -> None:
    """`nodes` is a host list; empty means every node, as on a one-host cluster."""
    try:
        boot_id = spool.enter(folder)
    except BlockingIOError:
        raise Fatal(f"another agent is using the spool {folder}") from None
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
        await _Agent(bus, tasks, nodes, host, socket, commands_folder).run()


class _Agent:
    def __init__(
        self, bus: Bus, tasks: asyncio.TaskGroup, nodes: str, host: Host, socket: str, commands: str
    ) -> None:
        self._bus, self._tasks, self._nodes, self._host = bus, tasks, nodes, host
        self._socket, self._commands_folder = socket, commands
        self._payload = alru_cache(maxsize=32, ttl=60)(Payloads(bus).get)
        self._supervisors = Supervisors(self._on_progress, self._on_lost)
        self._attempts: dict[AttemptKey, _Attempt] = {}
        self._unsent: dict[AttemptKey, Progress] = {}
        self._work: asyncio.Queue[Msg | str] = asyncio.Queue()
        self._name = secrets.token_hex(8)
        self._session, self._expected, self._seen = "", 0, Checkpoint()
        self._listed: set[AttemptKey] | None = set()  # Until the session's list is complete.

    async def run(self) -> None:
        # After the launcher has started, so that jobs do not inherit it.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
        await self._recover()
        await self._bus.subscribe(f"{ORDERS}.{self._name}.*", self._work.put_nowait)
        await self._bus.subscribe(ROLL_CALL, lambda _: self._work.put_nowait("register"))
        self._bus.on_reconnect.append(lambda: self._work.put_nowait("register"))
        self._tasks.create_task(self._beat())
        await self._register()
        try:
            while True:
                match await self._work.get():
                    case Msg(subject=subject, data=data) if subject.endswith(f".{self._session}"):
                        await self._obey(_decode(data))
                    case "register":
                        await self._register()
                    case "report":
                        await self._report()
        finally:
            self._supervisors.closing = True

    async def _recover(self) -> None:
        await self._supervisors.adopt()
        for record in spool.records():
            key = record.progress.key
            self._seen = max(self._seen, record.checkpoint)
            if key not in self._attempts:
                self._attempts[key] = _Attempt(record.progress)
                self._on_lost(key)
        log.info("agent ready", nodes=self._nodes or "all", attempts=len(self._attempts))

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            self._supervisors.thin_out()
            if self._listed is not None:
                self._work.put_nowait("register")
                continue
            await self._bus.send(INBOX, _encode(Report(self._session, [])))
            self._resend()

    async def _register(self) -> None:
        """Each session has its own subject, so late orders for an earlier one are never obeyed."""
        self._session, self._expected, self._listed = (
            f"{self._name}.{secrets.token_hex(8)}",
            0,
            set(),
        )
        finished = [each.progress for each in self._attempts.values() if each.progress.vacated]
        await self._bus.send(
            INBOX, _encode(Register(self._session, self._nodes, self._host, self._seen, finished))
        )

    async def _obey(self, orders: Orders) -> None:
        if orders.number != self._expected:
            await self._register()
            return
        if orders.diverged:
            raise Diverged(orders.diverged)
        self._expected, self._seen = orders.number + 1, orders.checkpoint
        for assignment in orders.assignments:
            self._assign(assignment)
        for order in orders.signals:
            if (attempt := self._attempts.get(order.key)) and attempt.supervisor:
                attempt.supervisor.send(Deliver(order.signal, order.scope))
        for key in orders.forget:
            if self._attempts.pop(key, None):
                spool.forget(key)
        if self._listed is not None:
            self._listed.update(assignment.key for assignment in orders.assignments)
            if orders.complete:
                for key in self._attempts.keys() - self._listed:
                    self._steer(self._attempts[key], Control(None, stop=JobState.NODE_FAIL))
                self._listed = None
                self._resend()

    def _assign(self, assignment: Assignment) -> None:
        key = assignment.key
        if attempt := self._attempts.get(key):
            self._steer(attempt, assignment.control)
            return
        attempt = self._attempts[key] = _Attempt(Progress(*key))
        attempt.control = assignment.control
        if assignment.control.stop:
            self._close(attempt)
        else:
            self._tasks.create_task(self._launch(attempt, assignment))

    def _steer(self, attempt: _Attempt, control: Control) -> None:
        attempt.control = control
        if attempt.supervisor:
            attempt.supervisor.send(Steer(control))

    async def _launch(self, attempt: _Attempt, job: Assignment) -> None:
        try:
            script = await self._script(job) if job.runs_script else None
            supervisor = await self._supervisors.take()
        except LookupError as error:
            self._close(attempt, ended_at=time.time(), fault=Fault.LAUNCH, detail=str(error))
            return
        except OSError as error:
            detail = f"cannot start a supervisor in the spool {os.getcwd()}: {error.strerror}"
            self._close(attempt, ended_at=time.time(), fault=Fault.NODE, detail=detail)
            return
        log.debug("launching", job=job.job, node=job.share.node, trace=job.trace)
        attempt.supervisor, supervisor.key = supervisor, job.key
        supervisor.send(
            Launch(
                key=job.key,
                checkpoint=self._seen,
                control=attempt.control or job.control,
                rules=job.rules,
                hook_variables=environment.hook_variables(job),
                report_prepared=job.report_prepared,
                script=script,
            )
        )

    async def _script(self, job: Assignment) -> Script:
        payload, account = await self._payload(job.spec.payload), await _account(job.spec.user)
        return environment.script(job, payload, account, self._socket, self._commands_folder)

    def _on_progress(self, progress: Progress, supervisor: Supervisor | None) -> None:
        attempt = self._attempts.setdefault(progress.key, _Attempt(progress))
        attempt.progress, attempt.supervisor = progress, None if progress.vacated else supervisor
        self._queue(progress)

    def _on_lost(self, key: AttemptKey) -> None:
        attempt = self._attempts[key]
        if attempt.progress.ended_at or attempt.progress.vacated:
            self._close(attempt)
        else:
            detail = f"its supervisor on {key[2]} was killed"
            self._close(attempt, ended_at=time.time(), fault=Fault.LOST, detail=detail)

    def _close(self, attempt: _Attempt, **news: Any) -> None:
        self._on_progress(replace(attempt.progress, vacated=True, **news), None)

    def _resend(self) -> None:
        for attempt in self._attempts.values():
            if attempt.progress.ended_at or attempt.progress.prepared or attempt.progress.vacated:
                self._queue(attempt.progress)

    def _queue(self, progress: Progress) -> None:
        if not self._unsent:
            # While there is plenty to launch, nothing is gained by freeing resources one by one.
            pause_s = _REPORT_PAUSE_S if self._supervisors.has_work_in_hand else 0
            asyncio.get_running_loop().call_later(pause_s, self._work.put_nowait, "report")
        self._unsent[progress.key] = progress

    async def _report(self) -> None:
        progress, self._unsent = list(self._unsent.values()), {}
        if self._listed is None:  # Otherwise all is sent again once the session is open.
            await self._bus.send(INBOX, _encode(Report(self._session, progress)))


@alru_cache(maxsize=1024, ttl=60)
async def _account(user: User) -> Account:
    def look_up() -> Account:
        try:
            entry = pwd.getpwuid(user.uid)
        except KeyError:  # As in a container that was started with a bare uid.
            return Account(user.uid, user.gid, [user.gid], user.name, "/", "/bin/sh")
        groups = os.getgrouplist(entry.pw_name, user.gid)
        return Account(
            user.uid, user.gid, groups, entry.pw_name, entry.pw_dir, entry.pw_shell or "/bin/sh"
        )

    return await asyncio.to_thread(look_up)
