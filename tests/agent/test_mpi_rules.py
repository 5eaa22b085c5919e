"""The wire-up's decisions: the layout as MPICH is told it, and when a step must end."""

import re
from itertools import cycle, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal_agent.mpi import World
from shoal_agent.mpi.layout import process_mapping
from shoal_agent.mpi.roll import Roll
from shoal_agent.wire import Account


def ranks_by_node(nodes):
    return [[r for r, n in enumerate(nodes) if n == node] for node in range(max(nodes) + 1)]


def roll_of(*ranks):
    aborts = []
    world = World("1.0.0", ["n01"], [list(ranks)], 0, Account(1, 1, [], "ann", "/", "/bin/sh"))
    return Roll(world, lambda *abort: aborts.append(abort)), aborts


@given(st.lists(st.integers(0, 3), min_size=1, max_size=40))
def test_the_mapping_reads_back_as_the_layout(nodes):
    blocks = re.findall(rb"\((\d+),(\d+),(\d+)\)", process_mapping(ranks_by_node(nodes)))
    one_round = [
        int(first) + step
        for first, count, each in blocks
        for step in range(int(count))
        for _ in range(int(each))
    ]
    assert list(islice(cycle(one_round), len(nodes))) == nodes


@pytest.mark.parametrize(
    ("node_of", "mapping"),
    [
        (lambda rank: rank // 100, b"(vector,(0,100,100))"),
        (lambda rank: rank % 100, b"(vector,(0,100,1))"),
        (lambda rank: rank // 4 % 100, b"(vector,(0,100,4))"),
        (lambda rank: rank.bit_count(), None),
    ],
    ids=["block", "cyclic", "plane", "irregular"],
)
def test_the_mapping_of_a_large_step_is_short_or_left_out(node_of, mapping):
    assert process_mapping(ranks_by_node([node_of(rank) for rank in range(10_000)])) == mapping


def test_a_task_may_end_while_the_others_finalise():
    roll, aborts = roll_of(0, 1)
    roll.initialised(0)
    roll.initialised(1)
    roll.finalised(0)
    assert not roll.task_ended(0)
    assert not aborts


def test_a_task_that_skips_the_second_program_ends_the_step():
    roll, aborts = roll_of(0, 1)
    for rank in 0, 1:
        roll.initialised(rank)
        roll.finalised(rank)
    roll.task_ended(0)
    assert roll.initialised(1) == 2
    assert aborts == [(0, 1, "task 0 ended without calling MPI_Init, which others await")]


def test_only_the_first_failure_is_told():
    roll, aborts = roll_of(0, 1)
    roll.aborted(1, -1)
    roll.vanished(0)
    assert aborts == [(1, 255, "rank 1 called MPI_Abort with code -1")]
