"""An attempt's processes, as its supervisor starts them and hears of them through its forker."""

import os
import socket
import sys
from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

from shoal_agent import forker, libc, parcels, tracker
from shoal_agent.recipes import Program, recipes

_PACKAGES = os.path.dirname(os.path.dirname(__file__))
# Without `site`, which would make the process half as large again.
_FORKER = (
    f"import sys; sys.path.append({_PACKAGES!r}); from shoal_agent import forker; forker.main()"
)
_ENVIRONMENT = {"LD_BIND_NOW": "1"}  # Or each child would look up the functions that only it calls.
_MOST_UNANSWERED = 32  # The answers fit in the socket, so neither side waits for the other.


class Ended(NamedTuple):
    pid: int
    status: int  # An exit code, or minus a signal.
    user_s: float
    system_s: float
    peak_kb: int  # Zero if it is too small to tell.
    blocks_read: int
    blocks_written: int


class Children:
    """Any call raises EOFError once the forker has gone."""

    def __init__(self, line: socket.socket, forker_pid: int) -> None:
        self.line, self.forker = line, forker_pid
        self.ended: deque[Ended] = deque()
        self.remain = self._forker_waits = False
        self._largest_request_kb = 0
        self._unanswered, self._answers = 0, list[int | OSError]()

    @classmethod
    def of_a_new_forker(cls) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            # Not posix_spawn, which leaves glibc's own signals ignored, for jobs to inherit.
            if not (pid := os.fork()):
                os.dup2(theirs.fileno(), 0)
                os.execve(sys.executable, [sys.executable, "-IS", "-c", _FORKER], _ENVIRONMENT)
        return cls(ours, pid)

    def start(self, program: Program, descriptors: Sequence[int]) -> int:
        self.ask_for([(program, descriptors)])
        return _pid(*self.answers())

    def ask_for(self, programs: Sequence[tuple[Program, Sequence[int]]]) -> None:
        """Starts them without waiting, so that the caller can get the next ones ready meanwhile."""
        self._ask(*recipes(programs), forks=len(programs))

    def branch(self) -> "Children":
        """Those of a new forker, which is one of these."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._ask(forker.BRANCH, [theirs.fileno()])
        return Children(ours, _pid(*self.answers()))

    def _ask(self, request: bytes, descriptors: Sequence[int], forks: int = 1) -> None:
        while self._unanswered >= _MOST_UNANSWERED:
            self.hear()
        parcels.send(self.line, request, descriptors)
        self._unanswered += forks
        self._largest_request_kb = max(self._largest_request_kb, len(request) >> 10)

    def answers(self) -> list[int | OSError]:
        """For each that has been asked for since the last call, its pid or why it has none."""
        while self._unanswered:
            self.hear()
        answers, self._answers = self._answers, []
        return answers

    def hear(self) -> None:
        """Takes the forker's next message."""
        message = parcels.receive(self.line)[0]
        if len(message) == forker.ANSWER.size:
            [pid] = forker.ANSWER.unpack(message)
            self._unanswered -= 1
            self.remain |= pid > 0
            self._answers.append(pid if pid > 0 else OSError(-pid, os.strerror(-pid)))
            return
        has_children, forker_kb = forker.REPORT.unpack_from(message)
        self.remain = self._forker_waits = bool(has_children)
        # A child's peak takes in the copy of the forker that it was before exec.
        least_kb = forker_kb * 11 // 10 + 4 * self._largest_request_kb
        for reaped in libc.REAPED.iter_unpack(message[forker.REPORT.size :]):
            self.ended.append(_ended(least_kb, *reaped))

    def go_on(self) -> None:
        """After it has reported some, the forker reaps no more until this is called."""
        if self._forker_waits:
            self._forker_waits = False
            parcels.send(self.line, forker.GO_ON)

    def dismiss_forker(self) -> None:
        with self.line:
            parcels.send(self.line, forker.QUIT)

    def family(self) -> tracker.Family:
        return tracker.family(self.forker)

    def alive(self, sparing: Collection[int] = ()) -> list[int]:
        """With all their descendants."""
        return tracker.descendants(self.forker, sparing) if self.remain else []


def _ended(least_kb: int, pid: int, status: int, *rusage: int) -> Ended:
    user_s, user_us, system_s, system_us, peak_kb, *_, read, written = rusage[:13]
    return Ended(
        pid,
        os.waitstatus_to_exitcode(status),
        user_s + user_us / 1e6,
        system_s + system_us / 1e6,
        peak_kb if peak_kb > least_kb else 0,
        read,
        written,
    )


def _pid(answer: int | OSError) -> int:
    if isinstance(answer, OSError):
        raise answer
    return answer
