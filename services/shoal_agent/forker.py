"""A forker: the parent and subreaper of one attempt's processes.

After a fork, each page that either side touches costs a fault. So a supervisor leaves forking to
this process, which imports little and only forks, reaps and reports.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import gc
import os
from _socket import socket
from marshal import loads
from select import POLLIN, poll
from struct import Struct

from shoal_agent import libc, parcels, spawn

TYPE_CHECKING = False  # It does without `typing`, to stay small.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

# A request is some recipes, or one of these. Each fork is answered with a pid, or minus an errno.
BRANCH = b"b"  # Another forker, which listens on the enclosed socket.
GO_ON = b"g"
QUIT = b"q"

ANSWER = Struct("i")
# Whether any child is left, and the forker's own size in KB. Some `libc.REAPED` follow.
REPORT = Struct("ii")

_MOST_EXITS_AT_ONCE = 400  # A report fits in the socket, so neither side waits for the other.
_SIGNAL_BYTES = 128


def main() -> NoReturn:
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)  # A job would inherit one that is ignored.
    line = socket(fileno=os.dup2(0, spawn.CHANNEL))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    gc.disable()
    with open("/proc/self/statm", "rb") as sizes:
        own_kb = int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
    libc.become_subreaper()
    try:
        _serve(line, libc.watch_child_exits(), own_kb)
    except EOFError:
        os._exit(1)  # With a failure, so that its orphans are seen to.


def _serve(line: socket, child_exits: int, own_kb: int) -> NoReturn:
    watch, may_reap = poll(), True
    watch.register(line, POLLIN)
    watch.register(child_exits, POLLIN)
    while True:
        if may_reap and watch.poll()[0][0] == child_exits:
            os.read(child_exits, _SIGNAL_BYTES)
            exits, has_children = libc.reap(_MOST_EXITS_AT_ONCE)
            if exits or not has_children:  # A full report cannot tell if it had the last.
                parcels.send(line, REPORT.pack(has_children, own_kb) + exits)
                # What is left stays in /proc until the supervisor has had a look at it.
                may_reap = not has_children
            continue
        request, descriptors = parcels.receive(line)
        if not may_reap:
            may_reap = True
            signal.raise_signal(signal.SIGCHLD)  # For any that did not fit in the report.
        if request == QUIT:
            os._exit(0)
        elif request == BRANCH:
            _branch(line, *descriptors)
        elif request != GO_ON:
            _run(line, request, descriptors)


def _branch(line: socket, its_line: int) -> None:
    """The branch returns from here too, with its own line in the place of its parent's."""
    if pid := libc.fork():
        parcels.send(line, ANSWER.pack(pid))
    else:
        os.dup2(its_line, line.fileno())
        libc.become_subreaper()
    os.close(its_line)


def _run(line: socket, recipes: bytes, descriptors: Sequence[int]) -> None:
    pids = []
    for recipe in loads(recipes):  # Nothing else is touched between one fork and the next.
        pids.append(libc.fork() or spawn.run(recipe, descriptors, line))
    for descriptor in descriptors:
        os.close(descriptor)
    for pid in pids:
        parcels.send(line, ANSWER.pack(pid))
