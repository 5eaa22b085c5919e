"""How much the scheduler does in a turn. Decisions read no clock, so they count their work."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from shoal_placement import EXACT_WORK

# Costs, in about microseconds.
PER_ENTRY, PER_SEARCH, PER_BATCH, PER_LANE, PER_LAYOUT = 2, 4, 10, 20, 60  # In a pass.
PER_START, PER_SHARE, PER_VICTIM, PER_REASON, PER_REWIND = 40, 10, 6, 5, 10
PER_NOTICE, PER_REVIEW, PER_COHORT = 5, 20, 30  # In catching up.
PER_TREE_STEP, PER_HEAD = 3, 8  # In ranking.
NODES_PER_UNIT, NODES_JUDGED_PER_UNIT = 14, 40  # Over time, and at one moment.
JOBS_LISTED_PER_UNIT, FREED_PER_UNIT = 20, 4

MOST_PASSES = 3  # Under way at once.


class Pace(NamedTuple):
    work: int = 2000  # For each of the few things that a turn may do.
    patience_s: float = 0.5  # For so long, a pass that events have overtaken is simply begun again.
    moving_work: int = 1000  # For a pass to find other nodes for the bookings in a job's way.
    exact_work: int = EXACT_WORK  # Past this, a plan books each job on a sample of nodes.
    request_work: int = 7000  # A request that would take more goes on over several turns.


USUAL = Pace()


class Discards:
    """Large things that are no longer needed. Freeing them all at once would hold up a turn."""

    def __init__(self) -> None:
        self._things: list[tuple[object, int]] = []

    def add(self, thing: object, size: int) -> None:
        self._things.append((thing, size))

    def free(self) -> Iterator[int]:
        """Each step yields its cost."""
        while self._things:
            yield self._things.pop()[1] // FREED_PER_UNIT


def spend(steps: Iterator[int], work: int) -> bool:
    """Takes steps, each of which yields its cost, up to so much work. Whether they have run out."""
    return all(spent <= work for spent in accumulate(steps))
