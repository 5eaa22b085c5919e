"""The keeper: the process that starts a one-host cluster's parts, restarts them, and stops them."""

import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from shoal_cli.folder import CannotStart, Folder, PartStatus
from shoal_cli.parts import Part, nats_is_listening
from shoal_cli.serve import FATAL

_PR_SET_PDEATHSIG = 1
_STEADY_S = 5  # A part that has lived this long is restarted at once.
_RESTART_PAUSE_S = 0.5
_STOP_PATIENCE_S = 20
_START_PATIENCE_S = 1800  # A long log takes time to replay.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_libc = ctypes.CDLL(None)


class Stopped(Exception):
    """The keeper has been told to stop."""


def _wake_on_child_exit() -> int:
    """A descriptor that becomes readable then, and on any other signal that is handled."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable


class Keeper:
    def __init__(self, folder: Folder, lifeline: int | None) -> None:
        """The keeper stops on TERM, or when `lifeline` is closed at its other end."""
        self._folder, self._lifeline = folder, lifeline
        self._parts: dict[str, Part] = {}
        self._status: dict[str, PartStatus] = {}
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._started_at: dict[str, float] = {}
        self._restart_at: dict[str, float] = {}
        self._told_to_stop = False
        self.starting = True
        self._wake = _wake_on_child_exit()
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self._told_to_stop = True

    def leave_signals(self) -> None:
        """For a caller that has other work, which they should interrupt."""
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.default_int_handler)

    def start_bus(self, nats: Part) -> None:
        self._start(nats)
        self._await(lambda: nats_is_listening(self._folder, self._status["nats"].pid))

    def bring_up(self, nats: Part, services: list[Part], postgres: Part) -> None:
        self.start_bus(nats)
        for part in (*services, postgres):  # The services load while initdb runs.
            self._start(part)
        self._await(self._folder.socket.exists)
        self._await(lambda: self._output_of("scontrol", "ping").endswith("UP\n"))
        self._await(lambda: "*" not in (self._output_of("sinfo", "-aho%t") or "*"))
        self.starting = False

    def _output_of(self, command: str, *arguments: str) -> str:
        argv = [f"{self._folder.commands}/{command}", *arguments]
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env={}) as process:
            output = process.stdout
            assert output
            try:
                self._await(lambda: bool(select.select([output], [], [], 0.05)[0]))
                return output.read()
            finally:
                process.kill()

    def _await(self, ready: Callable[[], bool]) -> None:
        give_up = time.monotonic() + _START_PATIENCE_S
        while not ready():
            self._attend(0.01)
            if failed := [status for status in self._status.values() if not status.pid]:
                raise CannotStart(f"{failed[0].name} {failed[0].trouble}")
            if time.monotonic() > give_up:
                raise CannotStart(f"the cluster did not come up; see {self._folder.logs}")

    def watch(self) -> None:
        """Raises Stopped in the end."""
        while True:
            for name, due in list(self._restart_at.items()):
                if due <= time.monotonic():
                    del self._restart_at[name]
                    try:
                        self._start(self._parts[name])
                    except (CannotStart, OSError) as problem:
                        self._set(PartStatus(name, trouble=f"stopped: {problem}"))
            self._attend(_RESTART_PAUSE_S / 5 if self._restart_at else None)

    def _start(self, part: Part) -> None:
        part.prepare()
        with (self._folder.logs / f"{part.name}.log").open("ab") as log:
            process = subprocess.Popen(
                part.argv,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: _libc.prctl(_PR_SET_PDEATHSIG, part.stop_signal.value),  # noqa: PLW1509
                **part.popen_options,
            )
        self._parts[part.name], self._processes[process.pid] = part, process
        self._started_at[part.name] = time.monotonic()
        self._set(PartStatus(part.name, process.pid))

    def _set(self, status: PartStatus) -> None:
        self._status[status.name] = status
        self._folder.write_status(list(self._status.values()))

    def _attend(self, timeout_s: float | None) -> None:
        sources = [self._wake, *filter(None, [self._lifeline])]
        ready = [] if self._told_to_stop else select.select(sources, [], [], timeout_s)[0]
        if self._told_to_stop or self._lifeline in ready:
            raise Stopped
        if ready:
            os.read(self._wake, 4096)
            self._reap()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if process := self._processes.pop(child[0], None):
                    process.returncode = os.waitstatus_to_exitcode(child[1])
                    self._note_exit(process)

    def _note_exit(self, process: "subprocess.Popen[bytes]") -> None:
        name = next(status.name for status in self._status.values() if status.pid == process.pid)
        if process.returncode != FATAL:
            steady = time.monotonic() - self._started_at[name] > _STEADY_S
            self._restart_at[name] = time.monotonic() + (0 if steady else _RESTART_PAUSE_S)
        trouble = "stopped: it was killed" if process.returncode < 0 else self._last_words(name)
        self._set(PartStatus(name, trouble=trouble))

    def _last_words(self, name: str) -> str:
        with (self._folder.logs / f"{name}.log").open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - 65536, 0))
            line = log.read().rstrip().rpartition(b"\n")[2]
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            return str(msgspec.json.decode(line)["event"])
        return f"stopped: {line.decode(errors='replace')}"

    def stop(self) -> None:
        """The services first, so that none of them tries a port that has been given up."""
        for servers in (False, True):
            stopping = [
                self._processes.pop(status.pid)
                for status in self._status.values()
                if status.pid and servers == (status.name in ("nats", "postgres"))
            ]
            names = {status.pid: status.name for status in self._status.values()}
            for process in stopping:
                process.send_signal(self._parts[names[process.pid]].stop_signal)
            for process in stopping:
                try:
                    process.wait(_STOP_PATIENCE_S)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()
                    print(f"{names[process.pid]} did not stop, and was killed", file=sys.stderr)
        self._folder.socket.unlink(missing_ok=True)
