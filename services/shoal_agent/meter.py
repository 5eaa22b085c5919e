"""What tasks use. The kernel's figures at exit are exact for each process, however short its peak;
samples add processes together, and tell page cache from memory.

What processes share takes long to weigh, so that is done seldom. Quick samples in between take it
to be still shared, and so never count too much.
"""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from shoal_agent import tracker
from shoal_agent.children import Ended
from shoal_messages.usage import Usage

_BLOCK_BYTES = 512
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_USEFUL_LINE = re.compile(
    rb"\n(Name|VmHWM|Rss\w+|Pss_\w+|Anonymous|read_bytes|write_bytes):[ \t]*(\S*)"
)
_WORTH_WEIGHING = 1.02  # How much more than is counted might be held.


class Ration:
    """Holds the work that is done within it to a share of one CPU, but for a short burst."""

    _SHARE, _BURST_S = 0.1, 0.02

    def __init__(self) -> None:
        self._began = self._paid_at = 0.0

    def __enter__(self) -> None:
        self._began = time.thread_time()

    def __exit__(self, *_: object) -> None:
        saving_since = max(self._paid_at, time.monotonic() - self._BURST_S / self._SHARE)
        self._paid_at = saving_since + (time.thread_time() - self._began) / self._SHARE

    @property
    def pause_s(self) -> float:
        return max(self._paid_at - time.monotonic(), 0)


class _Resident(NamedTuple):
    anonymous_kb: int
    shared_memory_kb: int


class Readings(dict[int, dict[bytes, bytes]]):
    """Each process's status, read once for all the tallies that it is in."""

    def __missing__(self, pid: int) -> dict[bytes, bytes]:
        return self.setdefault(pid, _table(f"/proc/{pid}/status"))


class _Weighed(NamedTuple):
    charged_to_others_kb: int  # Of its anonymous memory.
    shared_memory_kb: int  # Its own part of that.

    def least_kb(self, now: _Resident) -> int:
        anonymous_kb = max(now.anonymous_kb - self.charged_to_others_kb, 0)
        return anonymous_kb + min(now.shared_memory_kb, self.shared_memory_kb)


class Tally(Struct):
    """One task with all that it starts, or all the processes that share a limit."""

    user_s: float = 0
    system_s: float = 0
    read_bytes: int = 0
    written_bytes: int = 0
    sampled_kb: int = 0
    mapped_kb: int = 0  # The most of any one process's memory that was seen to be page cache.
    exited_kb: int = 0
    held_kb: int = 0  # At the last sample.
    doubtful: dict[int, _Resident] = {}  # Its processes, if they are worth weighing.
    weighed: dict[int, _Weighed] = {}

    def add(self, ended: Ended) -> None:
        self.user_s += ended.user_s
        self.system_s += ended.system_s
        self.read_bytes += ended.blocks_read * _BLOCK_BYTES
        self.written_bytes += ended.blocks_written * _BLOCK_BYTES
        self.exited_kb = max(self.exited_kb, ended.peak_kb)

    def sample(self, pids: Iterable[int], readings: Readings, matters_above_kb: int = 0) -> None:
        resident = {pid: now for pid in pids if (now := self._look_at(readings[pid]))}
        whole_kb = list(map(sum, resident.values()))
        least_kb = sum(
            then.least_kb(resident[pid]) for pid, then in self.weighed.items() if pid in resident
        )
        self.held_kb = max([least_kb, *whole_kb])
        self.sampled_kb = max(self.sampled_kb, self.held_kb)
        enough_kb = max(self.held_kb * _WORTH_WEIGHING, matters_above_kb)
        self.doubtful = resident if sum(whole_kb) > enough_kb else {}

    def weigh(self) -> None:
        if self.doubtful:
            self.weighed = {pid: _weigh(pid, seen) for pid, seen in self.doubtful.items()}
            # One that has ended meanwhile has left its share to those that were read after it.
            self.sample(self.weighed, Readings())
            self.doubtful = {}

    def _look_at(self, status: dict[bytes, bytes]) -> _Resident | None:
        if b"RssAnon" not in status or status[b"Name"] == tracker.SRUN:
            return None
        self.mapped_kb = max(self.mapped_kb, int(status[b"RssFile"]))
        self.sampled_kb = max(self.sampled_kb, int(status[b"VmHWM"]) - self.mapped_kb)
        return _Resident(int(status[b"RssAnon"]), int(status[b"RssShmem"]))

    def usage(self, task: int, node: str, alive: Iterable[int] = ()) -> Usage:
        """With what the processes that are still `alive` have used so far."""
        user_s, system_s, read, written = (
            self.user_s,
            self.system_s,
            self.read_bytes,
            self.written_bytes,
        )
        for pid in alive:
            with suppress(OSError, IndexError):
                own_user, own_system, user, system = map(int, tracker.stat_fields(pid)[11:15])
                user_s += (own_user + user) / _TICKS_PER_S
                system_s += (own_system + system) / _TICKS_PER_S
            disk = _table(f"/proc/{pid}/io")
            read += int(disk.get(b"read_bytes", 0))
            written += int(disk.get(b"write_bytes", 0))
        peak_kb = max(self.sampled_kb, self.exited_kb - self.mapped_kb)
        return Usage(round(user_s, 6), round(system_s, 6), peak_kb, read, written, 1, task, node)


def _weigh(pid: int, seen: _Resident) -> _Weighed:
    shares = _table(f"/proc/{pid}/smaps_rollup")
    if b"Pss_Anon" not in shares:
        return _Weighed(0, seen.shared_memory_kb)
    # What is being unmapped is gone from here before it is gone from the process's own count.
    anonymous_kb = max(int(shares[b"Anonymous"]), seen.anonymous_kb)
    return _Weighed(anonymous_kb - int(shares[b"Pss_Anon"]), int(shares[b"Pss_Shmem"]))


def _table(path: str) -> dict[bytes, bytes]:
    """The first word of each line that is of use. Empty if the process has gone."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return dict(_USEFUL_LINE.findall(b"\n" + file.readall()))
    return {}
