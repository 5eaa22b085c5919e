"""Real processes, which share 40 MB and each take more when told to."""

import subprocess
import sys

import pytest

from shoal_agent.meter import Readings, Tally

FORKED = """
import os, select
shared, own = bytearray(b'x') * (40 << 20), []
os.fork(), os.fork()
os.write(1, b'%d\\n' % os.getpid())
order = os.read(0, 1)
if order == b'g':
    own = b'x' * (30 << 20)
if order == b'w':
    shared[::4096] = b'y' * (10 << 10)
if order:
    os.write(1, b'done\\n')
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
"""


@pytest.fixture
def forked():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-IS", "-c", FORKED], **pipes) as process:
        pids = [int(process.stdout.readline()) for _ in range(4)]

        def tell_each(order):
            for _ in pids:
                process.stdin.write(order)
                process.stdout.readline()

        yield pids, tell_each


def weighed(pids):
    tally = Tally()
    tally.sample(pids, Readings())
    tally.weigh()
    return tally


def test_what_is_shared_counts_once_before_and_after_it_is_weighed(forked):
    pids, _ = forked
    tally = Tally()
    tally.sample(pids, Readings())
    assert 40 < tally.held_kb / 1024 <= weighed(pids).held_kb / 1024 < 50


def test_growth_is_counted_without_weighing_again(forked):
    pids, tell_each = forked
    tally = weighed(pids)
    tell_each(b"g")
    tally.sample(pids, Readings())
    assert 160 < tally.held_kb / 1024 < 170


def test_pages_that_are_no_longer_shared_count_once_they_are_weighed(forked):
    pids, tell_each = forked
    tally = weighed(pids)
    tell_each(b"w")
    tally.sample(pids, Readings())
    tally.weigh()
    assert 160 < tally.held_kb / 1024 < 170
