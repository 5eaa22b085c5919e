"""The launcher: it forks a supervisor, and has a forker made for it, for each socket it is sent.

It stays until the last attempt's processes have gone. A forker whose supervisor is killed exits,
and leaves them to the launcher's own forker, where the launcher kills them.
"""

import gc
import os
import select
import signal
import socket
from contextlib import suppress
from functools import partial

from shoal_agent import descriptors, tracker
from shoal_agent.children import Children
from shoal_agent.duty import fork_supervisor
from shoal_agent.job_duty import supervise


def main() -> None:
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps supervisors.
    children, forkers = Children.of_a_new_forker(), set[int]()
    descriptors.raise_file_limit()  # For supervisors. Jobs inherit the forker's limits.
    gc.freeze()

    sources = [agent, children.line]
    while agent in sources or children.remain:
        ready = select.select(sources, [], [])[0]
        if children.line in ready:
            children.hear()
        if agent in ready:
            if listeners := socket.recv_fds(agent, 1, 1)[1]:
                with socket.socket(fileno=listeners[0]) as listener:
                    _make_supervisor(listener, children, forkers)
            else:
                sources.remove(agent)
        _kill_orphans(children, forkers)
        children.go_on()


def _make_supervisor(listener: socket.socket, children: Children, forkers: set[int]) -> None:
    with suppress(BlockingIOError):  # Out of processes: the agent sees the socket close.
        its_own = children.branch()
        forkers.add(its_own.forker)
        with its_own.line:
            fork_supervisor(partial(supervise, listener, its_own), listener, its_own.line)


def _kill_orphans(children: Children, forkers: set[int]) -> None:
    """Each one that ends brings this round again, for any that it had just forked."""
    ended = [children.ended.popleft() for _ in range(len(children.ended))]
    has_orphans = any(each.status or each.pid not in forkers for each in ended)
    forkers -= {each.pid for each in ended}
    if has_orphans:
        tracker.send(children.alive(sparing=forkers), signal.SIGKILL)


if __name__ == "__main__":
    main()
