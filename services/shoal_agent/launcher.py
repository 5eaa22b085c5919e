"""The launcher: a small process that forks a supervisor for each socket that the agent sends it.

It stays until its last supervisor has gone, because it adopts and kills the processes of any
supervisor that is itself killed.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from shoal_agent import tracker
from shoal_agent.job_duty import supervise


def main() -> None:
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        # A job would inherit an ignored signal, but exec resets a handled one.
        harmless = number in (signal.SIGPIPE, signal.SIGXFSZ)
        signal.signal(number, (lambda *_: None) if harmless else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tracker.become_subreaper()
    child_exits = tracker.wake_on_child_exit()
    gc.freeze()

    supervisors: set[int] = set()
    sources: list[socket.socket | int] = [agent, child_exits]
    while agent in sources or supervisors:
        ready = select.select(sources, [], [])[0]
        if child_exits in ready:
            os.read(child_exits, 4096)
            _reap(supervisors)
        if agent in ready:
            _, listeners, *_ = socket.recv_fds(agent, 1, 1)
            if not listeners:
                sources.remove(agent)
                continue
            with suppress(BlockingIOError):  # Out of processes: the agent sees the socket close.
                supervisors.add(os.fork() or _become_supervisor(listeners[0], agent))
            os.close(listeners[0])


def _become_supervisor(listener: int, agent: socket.socket) -> NoReturn:
    try:
        agent.close()
        os.set_inheritable(listener, False)
        supervise(socket.socket(fileno=listener))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def _reap(supervisors: set[int]) -> None:
    has_orphans = False
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            has_orphans |= child[1] != 0 or child[0] not in supervisors
            supervisors.discard(child[0])
    if has_orphans:
        tracker.kill_descendants(sparing=supervisors)


if __name__ == "__main__":
    main()
