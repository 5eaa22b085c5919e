"""The portable process tracker.

A subreaper adopts every orphan below it, so no process escapes by forking twice or starting a
session: a job's processes are exactly its forker's descendants.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

_RECOUNT_S = 1
# A process that is not a descendant never becomes one, so it need not be read again. These are the
# inodes of their folders in /proc, which unlike their ids are not soon used again.
_strangers: set[int] = set()

Family = dict[int, list[int]]

SRUN = b"srun"  # As the kernel names its process.


def family(root: int) -> Family:
    """Its descendants, as the children of each. Each new `root` must be a new process."""
    parents, entries = {}, {}
    with os.scandir("/proc") as listing:
        present = {entry.inode(): entry.name for entry in listing if entry.name.isdigit()}
    _strangers.intersection_update(present)
    for inode in present.keys() - _strangers:
        with suppress(OSError, IndexError):
            pid = int(present[inode])
            parents[pid], entries[pid] = int(stat_fields(pid)[1]), inode
    children: Family = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)
    # Not those whose parent ended as the list was read: they may be ours.
    others = [0, *(int(present[inode]) for inode in _strangers)]
    ours = {root, *below(children, root)}
    for other in others:
        _strangers.update(entries[pid] for pid in below(children, other, [root]))
    return {parent: pids for parent, pids in children.items() if parent in ours}


class Lookout:
    """Tells cheaply when descendants may have grown, which takes a page fault or a fork."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._family: Family = {}
        self._faults: list[list[bytes]] = []
        self._newest_pid, self._recount_at = b"", 0.0

    def family_if_stirred(self) -> Family | None:
        newest_pid, now = _read("/proc/loadavg").split()[-1], time.monotonic()
        if now > self._recount_at:  # An id is given out just before its process can be seen.
            self._newest_pid, self._faults, self._recount_at = b"", [], now + _RECOUNT_S
        if newest_pid != self._newest_pid:
            self._newest_pid, self._family = newest_pid, family(self._root)
        before, self._faults = self._faults, []
        for pid in below(self._family, self._root):
            with suppress(OSError):
                self._faults.append(stat_fields(pid)[7:10])
        return self._family if self._faults != before else None


def stat_fields(pid: int) -> list[bytes]:
    """Those of /proc/PID/stat that follow the name."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(1024)


def is_srun(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
        return name.read() == SRUN + b"\n"
    return False


def below(children: Family, root: int, sparing: Collection[int] = ()) -> list[int]:
    """Parents first, leaving out the trees of the processes in `sparing`."""
    found = [root]
    for pid in found:
        found += (child for child in children.get(pid, ()) if child not in sparing)
    return found[1:]


def descendants(root: int, sparing: Collection[int] = ()) -> list[int]:
    return below(family(root), root, sparing)


def send(pids: Iterable[int], *signals: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            for number in signals:
                os.kill(pid, number)


def kill_descendants() -> None:
    """Kills and reaps this process's own, until none is left."""
    while survivors := descendants(os.getpid()):
        send(survivors, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(survivors[0], 0)


def freeze(root: int, sparing: Collection[int] = ()) -> None:
    """Stops every descendant, including those that are forked meanwhile."""
    stopped: set[int] = set()
    while running := set(descendants(root, sparing)) - stopped:
        send(running, signal.SIGSTOP)
        stopped |= running
