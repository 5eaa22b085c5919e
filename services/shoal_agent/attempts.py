"""The agent's account of what its nodes are running, and of each one's supervisor."""

import asyncio
import os
import pwd
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from async_lru import alru_cache
from msgspec import Struct
from msgspec.structs import replace
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from shoal_agent import cgroups, environments, gpus, launches, spool
from shoal_agent.preludes import CannotStart
from shoal_agent.supervisors import Supervisor, Supervisors
from shoal_agent.wire import (
    Account,
    Instruction,
    Launch,
    News,
    Publish,
    Receive,
    Spawned,
    Steer,
    Told,
)
from shoal_bus.connection import Bus
from shoal_bus.payloads import Payloads
from shoal_messages import variables as slurm
from shoal_messages.jobs import Payload, User
from shoal_messages.orders import Assignment, AttemptKey, Control, StepAssignment
from shoal_messages.requests import Fault, Progress
from shoal_messages.steps import NO_STEP
from shoal_messages.streams import subject
from shoal_telemetry.logs import log

_ASK_AGAIN_S = 0.5


class Attempt(Struct):
    """A node's part of a job, or of a step."""

    progress: Progress
    control: Control | None = None
    supervisor: Supervisor | None = None
    assignment: Assignment | None = None
    unstarted_steps: set[AttemptKey] = set()  # Passed to this job's supervisor.
    channel: asyncio.Task[list[Subscription]] | None = None
    unsent: list[Instruction] = []  # Until it has a supervisor.
    cpus: list[int] = []


class Attempts:
    def __init__(
        self,
        bus: Bus,
        tasks: asyncio.TaskGroup,
        site: launches.Site,
        on_progress: Callable[[Progress], None],
        on_publish: Callable[[Publish], None],
    ) -> None:
        self._bus, self._tasks, self._site = bus, tasks, site
        self._on_progress, self._on_publish = on_progress, on_publish
        self._payloads = Payloads(bus)
        self.supervisors = Supervisors(tasks, self._on_news, self._on_lost)
        self.held: dict[AttemptKey, Attempt] = {}
        self.seen = spool.seen()
        self.binds_cpus = False  # Only where one node has the host to itself.

    async def recover(self) -> None:
        await self.supervisors.adopt()
        for record in spool.records():
            key = record.progress.key
            self.seen = max(self.seen, record.checkpoint)
            if key not in self.held:
                self.held[key] = Attempt(record.progress)
                self._on_lost(key)
            self.held[key].cpus = record.cpus

    def assign(self, job: Assignment, enclosed: Mapping[str, bytes]) -> None:
        attempt, is_new = self._take_on(job.key, job.control)
        attempt.assignment = job
        if is_new:
            attempt.cpus = self._free_cpus(job)
            self._tasks.create_task(self._launch(attempt, job, enclosed))

    def assign_step(self, step: StepAssignment, enclosed: Mapping[str, bytes]) -> None:
        attempt, is_new = self._take_on(step.key, step.control)
        if not attempt.channel and not attempt.progress.vacated:
            attempt.channel = self._tasks.create_task(self._listen(attempt, step))
        if is_new:
            self._tasks.create_task(self._launch_step(attempt, step, enclosed))

    def _take_on(self, key: AttemptKey, control: Control) -> tuple[Attempt, bool]:
        """Also returns whether it is still to be launched."""
        if attempt := self.held.get(key):
            self.steer(attempt, control)
            return attempt, False
        attempt = self.held[key] = Attempt(Progress(*key), control)
        if control.stop:
            self._close(attempt, fault=None if key[3] == NO_STEP else Fault.STOPPED)
        return attempt, not control.stop

    def steer(self, attempt: Attempt, control: Control) -> None:
        attempt.control = control
        self.instruct(attempt, Steer(control))

    def instruct(self, attempt: Attempt, instruction: Instruction) -> None:
        if attempt.supervisor:
            attempt.supervisor.send(instruction)
        elif not attempt.progress.vacated:
            attempt.unsent.append(instruction)

    def forget(self, key: AttemptKey) -> None:
        if attempt := self.held.pop(key, None):
            spool.forget(key)
            if attempt.channel:
                self._tasks.create_task(self._stop_listening(attempt.channel))

    def _free_cpus(self, job: Assignment) -> list[int]:
        """None where the node claims more than the host has. Jobs that share get the least used."""
        if not self.binds_cpus or job.built.cpus > len(_host_cpus()):
            return []
        taken = [
            cpu for each in self.held.values() if not each.progress.vacated for cpu in each.cpus
        ]
        return sorted(_host_cpus()[: job.built.cpus], key=taken.count)[: job.share.cpus]

    async def _material(
        self, job: Assignment, payload: Payload, devices: launches.Devices
    ) -> launches.Material:
        return launches.Material(self._site, payload, await _account(job.spec.user), devices)

    async def _launch(
        self, attempt: Attempt, job: Assignment, enclosed: Mapping[str, bytes]
    ) -> None:
        try:
            devices, script = _devices(job), None
            if ref := job.script:
                payload = await self._payloads.get(ref, enclosed.get(ref.key, b""))
                script = launches.script(job, await self._material(job, payload, devices))
            hook_environment = environments.pack(slurm.of_hooks(job))
        except (LookupError, CannotStart) as error:
            self._close(attempt, ended_at=time.time(), fault=Fault.LAUNCH, detail=str(error))
            return
        except (OSError, ValueError) as error:
            self._blame_node(attempt, error)
            return
        log.debug("launching", job=job.job, node=job.share.node, trace=job.trace)
        launch = Launch(
            key=job.key,
            checkpoint=self.seen,
            control=job.control,
            rules=job.rules,
            hook_environment=hook_environment,
            report_prepared=job.report_prepared,
            warning=job.spec.warning,
            memory_mb=job.share.memory_mb if job.rules.enforce_memory else 0,
            cpus=attempt.cpus,
            hidden_devices=devices.hidden(job.share.gpu_indexes),
            cgroup_root=self._site.cgroup_root,
            script=script,
        )
        self.supervisors.engage(partial(self._entrust, attempt, launch))

    def _entrust(self, attempt: Attempt, launch: Launch, supervisor: Supervisor | OSError) -> None:
        if isinstance(supervisor, OSError):
            self._blame_node(attempt, supervisor)
            return
        launch.control = attempt.control or launch.control  # It may have changed meanwhile.
        supervisor.key = launch.key
        supervisor.send(launch)
        self._hand_to(attempt, supervisor)

    def _blame_node(self, attempt: Attempt, error: Exception) -> None:
        detail = f"cannot start a job in {os.getcwd()}: {getattr(error, 'strerror', error)}"
        self._close(attempt, ended_at=time.time(), fault=Fault.NODE, detail=detail)

    def _hand_to(self, attempt: Attempt, supervisor: Supervisor) -> None:
        attempt.supervisor, unsent, attempt.unsent = supervisor, attempt.unsent, []
        for instruction in unsent:
            supervisor.send(instruction)

    async def _launch_step(
        self, attempt: Attempt, step: StepAssignment, enclosed: Mapping[str, bytes]
    ) -> None:
        parent, channel = self.held.get((*step.key[:3], NO_STEP)), step.spec.channel
        if not (parent and (job := parent.assignment)):
            self._close(attempt, fault=Fault.STOPPED)
            return
        while not (payload := await self._payloads.of_step(channel, enclosed.get(channel, b""))):
            if parent.progress.vacated or (attempt.control and attempt.control.abandoned):
                self._close(attempt, fault=Fault.STOPPED)
                return
            await asyncio.sleep(_ASK_AGAIN_S)
        try:
            material = await self._material(job, payload, _devices(job))
            launch = launches.step(job, step, material, self.seen)
        except (LookupError, ValueError) as error:
            self._close(attempt, ended_at=time.time(), fault=Fault.LAUNCH, detail=str(error))
            return
        if parent.progress.vacated:
            self._close(attempt, fault=Fault.STOPPED)
        else:
            parent.unstarted_steps.add(step.key)
            self.instruct(parent, launch)

    async def _listen(self, attempt: Attempt, step: StepAssignment) -> list[Subscription]:
        def pass_on(message: Msg) -> None:
            if attempt.supervisor:
                attempt.supervisor.send(Receive(message.data))

        subjects = (subject(step.spec.channel, to) for to in ("in", str(step.node_index)))
        return [await self._bus.subscribe(each, pass_on) for each in subjects]

    async def _stop_listening(self, channel: asyncio.Task[list[Subscription]]) -> None:
        for subscription in await channel:
            await self._bus.unsubscribe(subscription)

    def _on_news(self, news: News, supervisor: Supervisor) -> None:
        match news:
            case Told(progress):
                attempt = self.held.setdefault(progress.key, Attempt(progress))
                attempt.supervisor = supervisor
                self._update(attempt, progress)
            case Publish():
                self._on_publish(news)
            case Spawned(key) if key in self.held:
                self.held[(*key[:3], NO_STEP)].unstarted_steps.discard(key)
                self._tasks.create_task(self._meet(self.held[key], news))

    async def _meet(self, attempt: Attempt, news: Spawned) -> None:
        if not news.socket:
            self._close(
                attempt, fault=Fault.LAUNCH if news.error else Fault.STOPPED, detail=news.error
            )
        elif supervisor := await self.supervisors.find(news.socket, news.key):
            self._hand_to(attempt, supervisor)
        else:
            self._on_lost(news.key)

    def _on_lost(self, key: AttemptKey) -> None:
        if not (attempt := self.held.get(key)):
            return
        if self._site.cgroup_root and key[3] == NO_STEP:
            cgroups.remove(f"{self._site.cgroup_root}/{cgroups.job_name(key)}")
        if (record := spool.record_of(key)) and (record.progress.exit or record.progress.vacated):
            attempt.progress = record.progress
        if attempt.progress.ended_at or attempt.progress.vacated:
            self._close(attempt)
        else:
            detail = f"its supervisor on {key[2]} was killed"
            self._close(attempt, ended_at=time.time(), fault=Fault.LOST, detail=detail)

    def _close(self, attempt: Attempt, **news: Any) -> None:
        self._update(attempt, replace(attempt.progress, vacated=True, **news))

    def _update(self, attempt: Attempt, progress: Progress) -> None:
        attempt.progress = progress
        if progress.vacated:
            attempt.supervisor = None
            while attempt.unstarted_steps:  # Their job ended as they were on their way.
                self._close(self.held[attempt.unstarted_steps.pop()], fault=Fault.STOPPED)
        self._on_progress(progress)


def _devices(job: Assignment) -> launches.Devices:
    return launches.Devices(gpus.gpus_of(job.built), gpus.host_gpu_files())


@cache
def _host_cpus() -> list[int]:
    """The threads of each core side by side, so that a job given whole cores gets them."""

    def core(cpu: int) -> tuple[int, int]:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        text = siblings.read_text() if siblings.exists() else str(cpu)
        return int(text.replace("-", ",").split(",")[0]), cpu

    return sorted(os.sched_getaffinity(0), key=core)


@alru_cache(maxsize=1024, ttl=60)
async def _account(user: User) -> Account:
    def look_up() -> Account:
        try:
            entry = pwd.getpwuid(user.uid)
        except KeyError:  # As in a container that was started with a bare uid.
            return Account(user.uid, user.gid, [user.gid], user.name, "/", "/bin/sh")
        groups, shell = os.getgrouplist(entry.pw_name, user.gid), entry.pw_shell or "/bin/sh"
        return Account(user.uid, user.gid, groups, entry.pw_name, entry.pw_dir, shell)

    return await asyncio.to_thread(look_up)
