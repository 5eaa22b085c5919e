"""A job's supervisor: it sees one attempt through from prolog to epilog, with or without an agent.

Each step has a supervisor and a forker of its own. That forker is a child of the job's, so the
job's limits hold over its steps too.
"""

import glob
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import filterfalse

from msgspec import Struct
from msgspec.structs import replace

from shoal_agent import programs, spool, tracker
from shoal_agent.answers import Answers
from shoal_agent.cgroups import Cgroup, job_name
from shoal_agent.children import Children, Ended
from shoal_agent.duty import Duty, Kit, new_reactor
from shoal_agent.link import Link
from shoal_agent.meter import Readings, Tally
from shoal_agent.recipes import Program
from shoal_agent.step_duty import StepOrder
from shoal_agent.step_supervisors import StepSupervisors
from shoal_agent.timekeeper import Act, Timekeeper
from shoal_agent.wire import Deliver, Instruction, Launch, LaunchStep, Script, Spawned, Steer, frame
from shoal_messages.jobs import JobState, SignalScope
from shoal_messages.orders import Control
from shoal_messages.requests import Fault, Progress
from shoal_messages.usage import Exit, Usage


def supervise(listener: socket.socket, children: Children) -> None:
    """Takes one attempt after another, until it is idle with no agent."""
    reactor = new_reactor(children)
    link = Link(reactor, listener)
    kit = Kit(reactor, link, children, spool.Scribe())
    answers, step_supervisors = Answers(), StepSupervisors()
    reactor.turn()
    while link.inbox or link.connected:
        if not link.inbox:
            reactor.turn()
        elif isinstance(instruction := link.inbox.popleft(), Launch):
            JobDuty(kit, answers, step_supervisors, instruction).run()
    with suppress(OSError):
        os.unlink(listener.getsockname())
    children.dismiss_forker()


class _Step(Struct):
    supervisor: socket.socket
    line: socket.socket  # For instructions that must reach it when there is no agent.
    cpus: list[int]


class JobDuty(Duty):
    def __init__(
        self, kit: Kit, answers: Answers, step_supervisors: StepSupervisors, launch: Launch
    ) -> None:
        rules, warning = launch.rules, launch.warning
        clock = Timekeeper(
            time.monotonic(),
            rules.kill_wait_s,
            rules.overtime_minutes * 60,
            warning.seconds_before if warning else None,
        )
        record = spool.Record(launch.checkpoint, Progress(*launch.key), launch.cpus)
        super().__init__(kit, record, launch.control, clock, launch.memory_mb)
        self._launch, self._answers, self._step_supervisors = launch, answers, step_supervisors
        self._script = 0  # Its process id, while it runs.
        self._steps: dict[int, _Step] = {}  # By their forkers' process ids.
        self._awaited, self._status = 0, 0
        self._tally = Tally()

    def run(self) -> None:
        launch = self._launch
        try:
            self.begin_record()
            if launch.cgroup_root:
                self.cgroup = Cgroup(
                    launch.cgroup_root,
                    job_name(launch.key),
                    memory_mb=launch.memory_mb,
                    cpus=launch.cpus,
                    hidden_devices=launch.hidden_devices,
                )
        except OSError as error:
            self.end(
                Fault.NODE,
                f"cannot set up {os.path.abspath(error.filename or '.')}: {error.strerror}",
            )
        else:
            self._work()
        if launch.rules.epilog:
            self.link.report(self.progress)
            self.clock = Timekeeper(time.monotonic(), launch.rules.kill_wait_s, deaf=True)
            self.note(epilog_error=self._run_hooks("Epilog", launch.rules.epilog))
            self._clear_out()
        self.vacate()

    def _work(self) -> None:
        launch, clock = self._launch, self.clock
        self.obey_first_control()
        if launch.rules.prolog and not clock.ending:
            error = self._run_hooks("Prolog", launch.rules.prolog)
            if error and not clock.ending:
                self.end(Fault.NODE, error)
        if not self.progress.fault:
            if launch.report_prepared:
                self.note(prepared=True)
                self.link.report(self.progress)
            self.wait_until(lambda: clock.ending or not self.control.suspended)
        if not clock.ending and not self.progress.fault:
            self.watch_memory()
            if launch.script:
                self._run_script(launch.script)
            else:
                self.wait_until(lambda: clock.ending)
        self._clear_out()

    def _run_script(self, script: Script) -> None:
        launch, account = self._launch, script.setting.account
        try:
            path = self.scribe.write_script(launch.key, script.content, account.uid, account.gid)
            cgroup = self.cgroup and Cgroup(self.cgroup.path, "batch")
            program = programs.of_script(
                script, path, cgroup, launch.cpus, launch.rules.task_prolog
            )
            self._script = self._start(program)
        except OSError as error:
            self.end(Fault.NODE, f"cannot start a job from {os.getcwd()}: {error.strerror}")
            return
        self._tally, launched_at = Tally(), time.time()
        status = self._wait_for(self._script)
        self.end_if_out_of_memory()
        self._script = 0
        failure = self._answers.conclude(aloud=True)
        # What it started may have been killed with it, and is not in the tally until it is reaped.
        unreaped = self.children.alive(self.spared)
        ending = Exit(max(status, 0), max(-status, 0), self._tally.usage(0, "", unreaped))
        self.note(exit=ending, launched_at=launched_at)
        self.end(Fault.LAUNCH if failure else None, failure)
        if launch.rules.task_epilog and not failure:
            self._wait_for(self._start(programs.after(program, launch.rules.task_epilog)))
            self._answers.conclude()

    def _start(self, program: Program, standard: Sequence[int] = ()) -> int:
        return self.children.start(program, [*standard, self._answers.theirs.fileno()])

    def _clear_out(self) -> None:
        """Ends whatever is left running. The job shows as COMPLETING meanwhile."""
        if not self.children.remain:
            return
        self.link.report(self.progress)
        if not self.clock.ending:
            self.clock.end(time.monotonic())
            self._tell_steps(Steer(Control(None, stop=JobState.CANCELLED)))
            self.send_all(signal.SIGTERM, signal.SIGCONT)
        self.wait_until(lambda: not self.children.remain)

    def _run_hooks(self, kind: str, pattern: str) -> str:
        """Runs a Prolog or an Epilog, and returns any error."""
        for path in sorted(glob.glob(pattern), reverse=True) if "*" in pattern else [pattern]:
            try:
                error = self._run_hook(kind, path)
            except OSError as problem:
                error = f"{kind} {path} cannot be run: {problem.strerror}"
            if error:
                return error
        return ""

    def _run_hook(self, kind: str, path: str) -> str:
        program = programs.of_hook(kind, path, self._launch.hook_environment)
        with open(os.memfd_create("output"), "rb") as output:
            standard = 0, output.fileno(), output.fileno()
            pid = self._start(program, standard)
            status = self._wait_for(pid, self._launch.rules.hook_timeout_s)
            if (failure := self._answers.conclude()) or not status:
                return failure
            output.seek(max(output.seek(0, os.SEEK_END) - 200, 0))
            words = output.read().decode(errors="replace").replace("\0", "").strip()
        how = f"exit status {status}" if status > 0 else f"signal {-status}"
        return f"{kind} failed ({how}): {(words or path).splitlines()[-1]}"

    def _wait_for(self, pid: int, patience_s: int = 0) -> int:
        self._awaited = pid
        give_up = time.monotonic() + patience_s if patience_s else None
        if not self.wait_until(lambda: not self._awaited, give_up):
            tracker.send([-pid], signal.SIGKILL)  # Its whole group.
            self.wait_until(lambda: not self._awaited)
        return self._status

    def obey(self, instruction: Instruction) -> None:
        if isinstance(instruction, LaunchStep):
            self.link.send(self._start_step(instruction))
        else:
            super().obey(instruction)

    def _start_step(self, launch: LaunchStep) -> Spawned:
        if self.clock.ending or self.progress.ended_at or self.clock.deaf:
            return Spawned(launch.key, "")
        users = Counter(cpu for step in self._steps.values() for cpu in step.cpus)
        cpus = sorted(self._launch.cpus, key=users.__getitem__)[: launch.cpu_count]
        try:
            return Spawned(launch.key, self._engage_supervisor(launch, cpus))
        except OSError as error:
            return Spawned(launch.key, "", f"cannot start a step's supervisor: {error.strerror}")

    def _engage_supervisor(self, launch: LaunchStep, cpus: list[int]) -> str:
        """Returns the path of its socket."""
        (listener, path), (ours, theirs) = spool.listen(), socket.socketpair()
        with listener, theirs:
            tasks = self.children.branch()
            parent = self.cgroup.path if self.cgroup else ""
            order = StepOrder(launch, self._launch.rules, cpus, parent, tasks.forker)
            with tasks.line:
                supervisor = self._step_supervisors.engage(order, (listener, theirs, tasks.line))
        ours.setblocking(False)
        self._steps[tasks.forker] = _Step(supervisor, ours, cpus)
        return path

    def _tell_steps(self, instruction: Instruction) -> None:
        for step in self._steps.values():
            with suppress(OSError):
                step.line.send(frame(instruction))

    @property
    def spared(self) -> Collection[int]:
        return self._steps

    def on_exit(self, ended: Ended) -> None:
        if step := self._steps.pop(ended.pid, None):
            step.line.close()
            if not ended.status:
                self._step_supervisors.release(step.supervisor)
                return
            # Its tasks are orphans here now, and have no step to belong to.
            step.supervisor.close()
            self.end(Fault.LOST, "the supervisor of one of its steps was killed")
            self.link.inbox.append(Steer(Control(None, stop=JobState.NODE_FAIL)))
            return
        self._tally.add(ended)
        if ended.pid == self._awaited:
            self._awaited, self._status = 0, ended.status

    @property
    def tallies(self) -> Collection[Tally]:
        return [self._tally]

    def sample(self, family: tracker.Family, readings: Readings) -> None:
        self._tally.sample(tracker.below(family, self.children.forker, self._steps), readings)

    def under_limit(self, family: tracker.Family) -> Iterable[int]:
        return set(tracker.below(family, self.children.forker)) - self._steps.keys()

    def usage_so_far(self, family: tracker.Family) -> Usage | None:
        alive = tracker.below(family, self.children.forker, self._steps)
        return self._tally.usage(0, self.progress.node, alive) if self._script else None

    def stopping(self, control: Control, why: str) -> None:
        if self._script:
            self._answers.tell(
                why or self.cancellation_notice(f"JOB {self.progress.job}", control.stop)
            )
        self._tell_steps(Steer(replace(control, signals=()), why))

    def act(self, act: Act | None, why: str = "") -> None:
        if act is Act.WARN and (warning := self._launch.warning):
            scope = SignalScope.BATCH_SHELL if warning.batch_shell else SignalScope.STEPS
            self.deliver(warning.signal, scope)
        elif act in (Act.PAUSE, Act.CONTINUE):
            self._tell_steps(
                Deliver(signal.SIGSTOP if act is Act.PAUSE else signal.SIGCONT, SignalScope.STEPS)
            )
        elif act is Act.KILL:
            self._tell_steps(
                Steer(
                    Control(
                        None, stop=JobState.CANCELLED, at_once=True, abandoned=self.clock.overdue
                    )
                )
            )
            if self.cgroup:
                self.cgroup.kill()
        super().act(act, why)

    def deliver(self, number: int, scope: SignalScope) -> None:
        if scope is not SignalScope.BATCH_SHELL:
            self._tell_steps(Deliver(number, scope))
        if self._script and scope is SignalScope.BATCH_SHELL:
            tracker.send([self._script], number)
        elif self._script and scope is SignalScope.EVERYTHING:
            # srun would pass it on to tasks that have had it already.
            tracker.send(filterfalse(tracker.is_srun, self.children.alive(self.spared)), number)
