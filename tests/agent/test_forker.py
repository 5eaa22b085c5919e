"""A real forker, as its supervisor sees it."""

import os
import signal

import pytest

from harness.cluster import eventually, is_alive
from shoal_agent import forker
from shoal_agent.children import Children
from shoal_agent.recipes import Program


@pytest.fixture
def children():
    yield (made := Children.of_a_new_forker())
    made.dismiss_forker()
    os.waitpid(made.forker, 0)


def test_it_tells_that_none_is_left_when_the_last_ones_just_fill_a_report(children):
    sleeper = Program((b"/bin/sleep", b"60"), b"")
    first, *rest = (children.start(sleeper, []) for _ in range(forker._MOST_EXITS_AT_ONCE + 1))
    os.kill(first, signal.SIGKILL)
    children.hear()  # It now reaps no more until it is told to.
    for pid in rest:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, rest)))
    children.line.settimeout(30)
    while children.remain:
        children.go_on()
        children.hear()
    assert sorted(ended.pid for ended in children.ended) == sorted([first, *rest])
