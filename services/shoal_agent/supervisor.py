"""A supervisor: it sees one attempt through from prolog to epilog, with or without an agent."""

import glob
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from resource import struct_rusage
from typing import Any

from msgspec.structs import replace

from shoal_agent import spawn, spool, tracker
from shoal_agent.link import Link
from shoal_agent.timekeeper import Act, Timekeeper
from shoal_agent.wire import Deliver, Launch, Script, Steer
from shoal_messages.usage import Exit
from shoal_messages.jobs import JobState, SignalScope
from shoal_messages.requests import Fault, Progress

_BLOCK_BYTES = 512
_CAUSES: dict[JobState | None, str] = {
    JobState.TIMEOUT: " DUE TO TIME LIMIT",
    JobState.REQUEUED: " DUE TO JOB REQUEUE",
    JobState.NODE_FAIL: " DUE TO NODE FAILURE",
}


def supervise(listener: socket.socket) -> None:
    """Takes one attempt after another, until it is idle with no agent."""
    tracker.become_subreaper()
    link = Link(listener)
    while link.connected:
        if isinstance(launch := link.wait(None), Launch):
            _Attempt(link, launch).run()
    with suppress(OSError):
        os.unlink(listener.getsockname())


class _Attempt:
    def __init__(self, link: Link, launch: Launch) -> None:
        self._link, self._launch, self._control = link, launch, launch.control
        self._progress = Progress(*launch.key)
        warning, rules = launch.script and launch.script.warning, launch.rules
        self._clock: Timekeeper | None = Timekeeper(
            time.monotonic(),
            rules.kill_wait_s,
            rules.overtime_minutes * 60,
            warning.seconds_before if warning else None,
        )
        self._script: spawn.UserProcess | None = None
        self._awaited = 0
        self._status: int | None = None
        self._usage = Exit()
        self._has_children = False

    def run(self) -> None:
        launch = self._launch
        self._link.report(self._progress, now=False)
        try:
            self._save(first=True)
        except OSError as error:
            self._end(Fault.NODE, f"cannot write to the spool {os.getcwd()}: {error.strerror}")
        else:
            self._work()
        self._clock = None
        if launch.rules.epilog:
            self._link.report(self._progress)
            self._note(epilog_error=self._run_hooks("Epilog", launch.rules.epilog))
            self._clock = Timekeeper(time.monotonic(), launch.rules.kill_wait_s)
            self._clear_out(self._clock)
        self._note(vacated=True)
        try:
            self._save(first=False)
        except OSError:
            self._wait_until(lambda: self._link.connected)  # Only an agent can keep the result now.
        self._link.report(self._progress)

    def _work(self) -> None:
        launch, clock = self._launch, self._clock
        assert clock
        self._act(clock.obey(self._control, time.monotonic()))
        if launch.rules.prolog and not clock.ending:
            error = self._run_hooks("Prolog", launch.rules.prolog)
            if error and not clock.ending:
                self._end(Fault.NODE, error)
        if launch.report_prepared and not self._progress.fault:
            self._note(prepared=True)
            self._link.report(self._progress)
        if not self._progress.fault:
            self._wait_until(lambda: clock.ending or not self._control.suspended)
        if not clock.ending and not self._progress.fault:
            if launch.script:
                self._run_script(launch.script)
            else:
                self._wait_until(lambda: clock.ending)
        self._clear_out(clock)

    def _run_script(self, script: Script) -> None:
        launch, account = self._launch, script.account
        try:
            path = spool.write_script(launch.key, script.content, account.uid, account.gid)
            process = self._script = spawn.start_script(script, path, launch.rules)
        except OSError as error:
            self._end(Fault.NODE, f"cannot start a job from {os.getcwd()}: {error.strerror}")
            return
        self._usage = Exit()
        status = self._wait_for(process.pid)
        self._script = None
        if failure := process.failure():
            process.tell(failure)
        process.close()
        self._note(exit=replace(self._usage, code=max(status, 0), signal=max(-status, 0)))
        self._end(Fault.LAUNCH if failure else None, failure)
        if launch.rules.task_epilog and not failure:
            epilog = spawn.start_task_epilog(script, launch.rules.task_epilog)
            self._wait_for(epilog.pid)
            epilog.close()

    def _clear_out(self, clock: Timekeeper) -> None:
        """Ends whatever the script left running. The job shows as COMPLETING meanwhile."""
        if not self._has_children:
            return
        self._link.report(self._progress)
        if not clock.ending:
            clock.end(time.monotonic())
            tracker.send(tracker.descendants(), signal.SIGTERM, signal.SIGCONT)
        self._wait_until(lambda: not self._has_children)

    def _run_hooks(self, kind: str, pattern: str) -> str:
        """Runs a Prolog or an Epilog as the agent's own user, and returns any error."""
        environment = self._launch.hook_variables | {
            b"PATH": spawn.DEFAULT_PATH + b":/usr/sbin:/sbin",
            b"SLURM_SCRIPT_CONTEXT": f"{kind.lower()}_slurmd".encode(),
        }
        for program in sorted(glob.glob(pattern), reverse=True) if "*" in pattern else [pattern]:
            with open(os.memfd_create("output"), "rb") as output:
                try:
                    pid = os.posix_spawn(
                        program,
                        [program],
                        environment,
                        file_actions=[(os.POSIX_SPAWN_DUP2, output.fileno(), fd) for fd in (1, 2)],
                        setsid=True,
                    )
                except OSError as error:
                    return f"{kind} {program} cannot be run: {error.strerror}"
                status = self._wait_for(pid, self._launch.rules.hook_timeout_s)
                if status:
                    output.seek(max(output.seek(0, os.SEEK_END) - 200, 0))
                    words = output.read().decode(errors="replace").replace("\0", "").strip()
                    how = f"exit status {status}" if status > 0 else f"signal {-status}"
                    return f"{kind} failed ({how}): {(words or program).splitlines()[-1]}"
        return ""

    def _wait_for(self, pid: int, patience_s: int = 0) -> int:
        """The child's exit code, or minus the signal that ended it."""
        self._awaited, self._status = pid, None
        give_up = time.monotonic() + patience_s if patience_s else None
        if not self._wait_until(lambda: self._status is not None, give_up):
            os.killpg(pid, signal.SIGKILL)
            self._wait_until(lambda: self._status is not None)
        return self._status or 0

    def _wait_until(self, done: Callable[[], bool], give_up: float | None = None) -> bool:
        """Meanwhile reaps children, keeps time, and does as the agent says."""
        while True:
            self._reap()
            if done():
                return True
            now, clock = time.monotonic(), self._clock
            if give_up and now >= give_up:
                return False
            if clock and (act := clock.tick(now)):
                self._act(act)
                if act is not Act.KILL:
                    continue
            due = min(filter(None, (give_up, clock.due if clock else None)), default=None)
            match self._link.wait(due and due - now):
                case Steer(control) if clock:
                    self._control = control
                    self._act(clock.obey(control, time.monotonic()))
                case Deliver(number, scope):
                    self._deliver(number, scope)

    def _reap(self) -> None:
        try:
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = child
                self._usage = _plus(self._usage, usage)
                if pid == self._awaited:
                    self._status = os.waitstatus_to_exitcode(status)
            self._has_children = True
        except ChildProcessError:
            self._has_children = False

    def _act(self, act: Act | None) -> None:
        match act:
            case Act.WARN if self._launch.script and (warning := self._launch.script.warning):
                scope = SignalScope.BATCH_SHELL if warning.batch_shell else SignalScope.STEPS
                self._deliver(warning.signal, scope)
            case Act.TIME_OUT:
                self._end(Fault.TIME_LIMIT)
                self._link.report(self._progress)
                self._terminate(JobState.TIMEOUT)
            case Act.STOP:
                self._terminate(self._control.stop)
            case Act.KILL:
                tracker.send(tracker.descendants(), signal.SIGKILL)
            case Act.PAUSE:
                tracker.freeze()
            case Act.CONTINUE:
                tracker.send(tracker.descendants(), signal.SIGCONT)

    def _terminate(self, outcome: JobState | None) -> None:
        if self._script:
            job, _, node = self._launch.key
            when, cause = time.strftime("%Y-%m-%dT%H:%M:%S"), _CAUSES.get(outcome, "")
            self._script.tell(f"*** JOB {job} ON {node} CANCELLED AT {when}{cause} ***")
        if self._has_children:
            tracker.send(tracker.descendants(), signal.SIGTERM, signal.SIGCONT)

    def _deliver(self, number: int, scope: SignalScope) -> None:
        if self._script and scope is SignalScope.BATCH_SHELL:
            tracker.send([self._script.pid], number)
        elif self._script and scope is SignalScope.EVERYTHING:
            tracker.send(tracker.descendants(), number)

    def _end(self, fault: Fault | None, detail: str = "") -> None:
        if not self._progress.ended_at:
            self._note(ended_at=time.time(), fault=fault, detail=detail)

    def _note(self, **news: Any) -> None:
        self._progress = replace(self._progress, **news)
        self._link.report(self._progress, now=False)

    def _save(self, first: bool) -> None:
        launch = self._launch
        spool.save(spool.Record(launch.checkpoint, self._progress), first=first)


def _plus(total: Exit, usage: struct_rusage) -> Exit:
    return Exit(
        user_s=round(total.user_s + usage.ru_utime, 6),
        system_s=round(total.system_s + usage.ru_stime, 6),
        max_rss_kb=max(total.max_rss_kb, usage.ru_maxrss),
        read_bytes=total.read_bytes + usage.ru_inblock * _BLOCK_BYTES,
        written_bytes=total.written_bytes + usage.ru_oublock * _BLOCK_BYTES,
    )
