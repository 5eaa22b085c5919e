"""The portable process tracker.

A subreaper adopts every orphan below it, so no process escapes by forking twice or starting a
session: a job's processes are exactly its supervisor's descendants.
"""

import ctypes
import os
import signal
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)


def become_subreaper() -> None:
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def descendants(sparing: Collection[int] = ()) -> list[int]:
    """Of this process, parents first, leaving out the trees of the children in `sparing`."""
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as file:
            children[int(file.read(512).rpartition(b")")[2].split(None, 2)[1])].append(int(name))
    found = [pid for pid in children.pop(os.getpid(), ()) if pid not in sparing]
    for pid in found:
        found += children.pop(pid, ())
    return found


def send(pids: Iterable[int], *signals: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            for number in signals:
                os.kill(pid, number)


def kill_descendants(sparing: Collection[int] = ()) -> None:
    """Kills and reaps them, until none is left."""
    while survivors := descendants(sparing):
        send(survivors, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(survivors[0], 0)


def freeze() -> None:
    """Stops every descendant, including those that are forked meanwhile."""
    stopped: set[int] = set()
    while running := set(descendants()) - stopped:
        send(running, signal.SIGSTOP)
        stopped |= running


def wake_on_child_exit() -> int:
    """A descriptor that becomes readable when a child has ended."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    return readable
