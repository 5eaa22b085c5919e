"""Each task's input and output: pipes or a terminal that lead to srun, or files."""

import fcntl
import os
import stat
import struct
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from shoal_agent import spawn
from shoal_agent.pipes import READ_BYTES, Feed, Lines, Tap
from shoal_agent.preludes import CannotStart
from shoal_agent.reactor import Reactor
from shoal_agent.wire import Account, LaunchStep, Task
from shoal_messages.steps import names_a_file

_ROOMY_PIPES = 8  # With up to so many tasks, each gets pipes large enough for bulk.
_END_OF_TRANSMISSION = b"\x04"


class Stdio:
    def __init__(
        self,
        reactor: Reactor,
        launch: LaunchStep,
        emit: Callable[[int, bytes], None],
        on_fed: Callable[[], None],
    ) -> None:
        """`emit` gets output for descriptor 1 or 2. `on_fed` says that all input has been taken."""
        self._reactor, self._launch, self._emit, self._on_fed = reactor, launch, emit, on_fed
        self._streams, self._account = launch.spec.streams, launch.setting.account
        self._task_count = sum(map(len, launch.ranks))
        self._files: dict[bytes, int] = {}
        self._feeds: dict[int, Feed] = {}
        self._terminal: int | None = None
        self.taps: list[Tap] = []

    def open_files(self) -> None:
        """Where nodes share a file, all must have done this before any task starts."""
        flags = spawn.WRITING | (0 if self._streams.append else os.O_TRUNC)
        for path in {path for task in self._launch.tasks for path in task.files[1:] if path}:
            self._files[path] = self._open(path, flags)

    @property
    def may_share_files(self) -> bool:
        outputs = self._streams.stdout, self._streams.stderr
        return not self._streams.append and any(names_a_file(o, self._task_count) for o in outputs)

    def has_terminal(self, task: Task) -> bool:
        return self._streams.terminal is not None and task.rank == 0

    @contextmanager
    def connected(self, task: Task) -> Iterator[list[int]]:
        """The task's descriptors 0 to 2, until it has been started with them."""
        descriptors: list[int] = []
        try:
            descriptors += self._connect(task)  # Those before a failure are kept, to be closed.
            yield descriptors
        finally:
            for descriptor in set(descriptors):
                os.close(descriptor)

    def _connect(self, task: Task) -> Iterator[int]:
        if self.has_terminal(task) and self._streams.terminal:
            self._terminal, inner = os.openpty()
            yield from (inner, inner, inner)
            self._give(inner)
            self.resize(*self._streams.terminal)
            self._feeds[0] = Feed(self._reactor, os.dup(self._terminal), self._check_fed)
            lines, sink = Lines(b"", False), partial(self._emit, 1)
            self.taps.append(Tap(self._reactor, os.dup(self._terminal), lines, sink))
        else:
            yield self._input(task)
            yield self._output(task, 1)
            yield self._output(task, 2)

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.close()
        for tap in self.taps:
            tap.close()
        for descriptor in filter(None, (*self._files.values(), self._terminal)):
            os.close(descriptor)

    def _pipe(self) -> tuple[int, int]:
        readable, writable = os.pipe()
        self._give(readable)  # Or the task could not open /dev/stdout.
        if len(self._launch.tasks) <= _ROOMY_PIPES:
            with suppress(PermissionError):
                fcntl.fcntl(readable, fcntl.F_SETPIPE_SZ, READ_BYTES)
        return readable, writable

    def _raw_terminal(self) -> tuple[int, int]:
        """Passes bytes as a pipe does, but programs that write to it flush every line."""
        outer, inner = os.openpty()
        self._give(inner)
        tty.setraw(inner)
        return outer, inner

    def _give(self, descriptor: int) -> None:
        if os.geteuid() == 0:
            os.fchown(descriptor, self._account.uid, -1)

    def _input(self, task: Task) -> int:
        if (path := task.files[0]) is not None:
            return self._open(path, os.O_RDONLY)
        readable, writable = self._pipe()
        self._feeds[task.rank] = Feed(self._reactor, writable, self._check_fed)
        return readable

    def _output(self, task: Task, descriptor: int) -> int:
        streams, path = self._streams, task.files[descriptor]
        sink: Callable[[bytes], object] = partial(self._emit, descriptor)
        by_terminal = streams.unbuffered and descriptor == 1
        if path is not None:
            if not (streams.label or by_terminal):
                return os.dup(self._files[path])
            sink = partial(_write_or_drop, self._files[path])
        readable, writable = self._raw_terminal() if by_terminal else self._pipe()
        label = b"%*d: " % (len(str(self._task_count - 1)), task.rank) if streams.label else b""
        hold = self._task_count > 1 and not streams.unbuffered
        self.taps.append(Tap(self._reactor, readable, Lines(label, hold), sink))
        return writable

    def _open(self, path: bytes, flags: int) -> int:
        # Not blocking, or a FIFO would hold up the supervisor.
        with _acting_as(self._account, self._launch.setting.umask):
            descriptor = spawn.open_file(path, flags | os.O_NONBLOCK)
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise CannotStart(f"{os.fsdecode(path)} is a pipe; name one without a pattern")
        os.set_blocking(descriptor, True)
        return descriptor

    def feed(self, data: bytes) -> None:
        """No data means the end."""
        for feed in list(self._feeds.values()):
            if data or self._terminal is not None:
                feed.write(data or _END_OF_TRANSMISSION)
            else:
                feed.close()
        self._check_fed()

    def stop_feeding(self, rank: int) -> None:
        if feed := self._feeds.pop(rank, None):
            feed.close()

    def _check_fed(self) -> None:
        if not any(feed.unwritten for feed in self._feeds.values()):
            self._on_fed()

    def resize(self, rows: int, columns: int) -> None:
        if self._terminal is not None:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def _write_or_drop(descriptor: int, data: bytes) -> None:
    """A task that wrote to the file itself would get the error. Here nobody could act on it."""
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


@contextmanager
def _acting_as(account: Account, umask: int) -> Iterator[None]:
    """The real id stays root's, so the user cannot signal this process meanwhile."""
    is_root, own_umask = os.geteuid() == 0, os.umask(umask)
    if is_root:
        os.setgroups(account.groups)
        os.setegid(account.gid)
        os.seteuid(account.uid)
    try:
        yield
    finally:
        os.umask(own_umask)
        if is_root:
            os.seteuid(0)
            os.setegid(0)
