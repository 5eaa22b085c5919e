"""A forker: the parent and subreaper of one attempt's processes.

After a fork, each page that either side touches costs a fault. So a supervisor leaves forking to
this process, which imports little and only forks, reaps and reports.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import gc
import marshal
import os
import select
from _socket import socket

from shoal_agent import parcels, parentage, spawn

TYPE_CHECKING = False  # It does without `typing`, to stay small.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import NoReturn

# A request starts with one of these. The first two are answered with a pid, or minus an errno.
RUN = b"r"  # The recipe that follows.
BRANCH = b"b"  # Another forker, which listens on the enclosed socket.
GO_ON = b"g"
QUIT = b"q"

_MOST_EXITS_AT_ONCE = 1000  # A report fits in the socket, so neither side waits for the other.

# The fields of a `children.Ended`.
Exit = tuple[int, int, float, float, int, int, int]


def main() -> NoReturn:
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)  # A job would inherit one that is ignored.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    line = socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    gc.disable()
    with open("/proc/self/statm", "rb") as sizes:
        own_kb = int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
    _serve(line, own_kb)


def _serve(line: socket, own_kb: int) -> NoReturn:
    """Exits with a failure unless it is told to quit, so that its orphans are seen to."""
    parentage.become_subreaper()
    child_exits, largest_kb, may_reap = parentage.wake_on_child_exit(), 0, True
    try:
        while True:
            sources = [line.fileno(), child_exits] if may_reap else [line.fileno()]
            if select.select(sources, [], [])[0] == [child_exits]:
                os.read(child_exits, 4096)
                # A child's peak takes in the copy of this process that it was before exec.
                exits, has_children = _reap(least_kb=own_kb * 11 // 10 + 4 * largest_kb)
                if exits:
                    parcels.send(line, marshal.dumps((exits, has_children)))
                    # What is left stays in /proc until the supervisor has had a look at it.
                    may_reap = not has_children
                continue
            request, descriptors = parcels.receive(line)
            may_reap, largest_kb = True, max(largest_kb, len(request) >> 10)
            if request == QUIT:
                os._exit(0)
            if request != GO_ON:
                parcels.send(line, marshal.dumps(_fork(request, descriptors, own_kb)))
                for descriptor in descriptors:
                    os.close(descriptor)
    except EOFError:
        os._exit(1)


def _fork(request: bytes, descriptors: Sequence[int], own_kb: int) -> int:
    try:
        if pid := os.fork():
            return pid
    except OSError as error:
        return -(error.errno or 1)
    if request != BRANCH:
        spawn.run(request[1:], descriptors)
    parentage.close_all_but(descriptors[0])
    _serve(socket(fileno=descriptors[0]), own_kb)


def _reap(least_kb: int) -> tuple[list[Exit], bool]:
    """Also returns whether any child is left."""
    exits: list[Exit] = []
    while len(exits) < _MOST_EXITS_AT_ONCE:
        try:
            pid, status, used = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return exits, False
        if not pid:
            return exits, True
        peak_kb = used.ru_maxrss if used.ru_maxrss > least_kb else 0
        code = os.waitstatus_to_exitcode(status)
        exits.append(
            (pid, code, used.ru_utime, used.ru_stime, peak_kb, used.ru_inblock, used.ru_oublock)
        )
    signal.raise_signal(signal.SIGCHLD)  # To come back for the rest.
    return exits, True
