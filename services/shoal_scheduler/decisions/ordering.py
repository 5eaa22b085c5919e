"""The order of the waiting jobs.

Priorities move with time, but never among the jobs of one payer with one fixed part. Each such
group is kept in order, and the groups are merged as the queue is read.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush, heapreplace, merge
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from sortedcontainers import SortedKeyList

from shoal_config.model import Config
from shoal_messages.policy import Factors, Payer
from shoal_placement import NodeSet, Pool
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.pacing import PER_BATCH
from shoal_state import Job, priority

# A group is read in batches, which are smaller where many groups are being read.
_LEAST_BATCH, _MOST_BATCH, _IN_ALL_BATCHES = 4, 64, 160_000
# A place in line is one number, which compares much faster than its parts would.
_BITS = 40
_TIE_BITS = 4 * _BITS

Key = tuple[float, int]  # Since when a job has waited, and its `tie_break`.


def tie_break(job: Job, partition: str) -> int:
    """Jobs of one priority go by array, task and id, and a job's partitions by name."""
    option = sum(each.partition < partition for each in job.terms) if len(job.terms) > 1 else 0
    array = job.array_id or job.id
    return (((array << _BITS) + job.first_task << _BITS) + job.id << _BITS) + option


class Group(Struct, frozen=True, gc=False, cache_hash=True):
    partition: str
    standing: int
    payer: Payer | None  # None if its priority does not move.
    fixed: int


class Entry(Struct, eq=False, gc=False):
    """A job's place in one partition. The collector does not track it, which keeps pauses short."""

    key: Key
    job: int
    first_task: int
    seconds: int
    least_seconds: int  # With --time-min.
    tasks: int  # To be booked.
    lane: Lane
    group: Group
    pool: Pool  # Whose numbers for nodes its bookings have.
    has_siblings: bool  # In the job's other partitions.
    is_queued: bool = True
    bookings: tuple[bytes, ...] = ()  # Its tasks' latest, which the next plan keeps if it can.
    booked_by: int = 0  # The number of the pass that made them.

    def __lt__(self, other: "Entry") -> bool:
        """Ranks tie only where a job has left the queue and come back."""
        return self.is_queued < other.is_queued

    def unreserved(self, now: float) -> NodeSet:
        """Those of its nodes that no reservation would keep it from, if it started now."""
        usable = self.lane.nodes
        for nodes, start, end in self.lane.barriers:
            usable &= ~nodes if now < end and start < now + self.seconds else -1
        return usable


Ranked = tuple[int, int, Entry]  # Its place in line, and its priority.


class Order(NamedTuple):
    """Priorities at one moment."""

    config: Config
    weights: Factors
    shares: dict[Payer, float]
    now: float

    def knows(self, entry: Entry) -> bool:
        """A payer that is new since then has no share yet."""
        payer = entry.group.payer
        return not (payer and self.weights.fair_share) or payer in self.shares

    def rank(self, entry: Entry) -> Ranked:
        config, weights, shares, now = self
        group, (since, tie) = entry.group, entry.key
        share = shares.get(group.payer, 0) if group.payer else 0
        points = group.fixed + priority.moving_part(config, weights, share, since, now)
        return tie - ((group.standing << _BITS) + points << _TIE_BITS), points, entry


class Lineup:
    """The groups by their first jobs, so that the front is read without a visit to every group."""

    def __init__(self, order: Order, groups: "dict[Group, SortedKeyList[Entry, Key]]") -> None:
        self.order, self._groups = order, groups
        self._heads: dict[str, list[Ranked]] = defaultdict(list)  # By partition, sorted.
        self._head_of: dict[Group, Ranked] = {}
        self.unplaced = dict.fromkeys(groups)  # Their first jobs may have changed.

    def place_one(self) -> None:
        group, _ = self.unplaced.popitem()
        heads = self._heads[group.partition]
        if old := self._head_of.pop(group, None):
            del heads[heads.index(old, bisect_left(heads, old[:-1]))]
        if entries := self._groups.get(group):
            self._head_of[group] = head = self.order.rank(entries[0])
            insort(heads, head)

    def place_all(self) -> None:
        while self.unplaced:
            self.place_one()

    def take_apart(self) -> Iterator[int]:
        """Freeing a large one at once would hold up a turn. Each step yields its cost."""
        self._heads.clear()
        while self._head_of:
            self._head_of.popitem()
            yield 1

    def read(self, partitions: Iterable[str], charge: Callable[[int], None]) -> Iterator[Ranked]:
        """The queue may change meanwhile: entries that have left may come, and new ones may."""
        self.place_all()
        heads = [self._heads[name].copy() for name in partitions]
        return self._merged(heads[0] if len(heads) == 1 else merge(*heads), charge)

    def _merged(self, heads: Iterable[Ranked], charge: Callable[[int], None]) -> Iterator[Ranked]:
        # A heap of each group's next job, with a batch of those after it, and whether that is all.
        begun: list[tuple[int, int, Entry, list[Entry], bool]] = []
        head, rank = next(heads := iter(heads), None), self.order.rank
        while begun or head:
            if head and not (begun and begun[0][0] < head[0]):
                heappush(begun, (*head, [], False))
                head = next(heads, None)
            place, points, entry, batch, is_all = begun[0]
            yield place, points, entry
            if not (batch or is_all):
                size = max(min(_IN_ALL_BATCHES // len(begun), _MOST_BATCH), _LEAST_BATCH)
                batch = self._batch_after(entry, size)
                is_all = len(batch) < size
                charge(PER_BATCH)
            if not batch:
                heappop(begun)
            elif (following := batch.pop()).key[0] == entry.key[0]:  # Then so is its priority.
                place += following.key[1] - entry.key[1]
                heapreplace(begun, (place, points, following, batch, is_all))
            else:
                heapreplace(begun, (*rank(following), batch, is_all))

    def _batch_after(self, entry: Entry, size: int) -> list[Entry]:
        """The last comes first."""
        if (entries := self._groups.get(entry.group)) is None:
            return []
        rest: Iterator[Entry] = iter(entries)
        if next(rest) is not entry:  # It mostly is, and a search takes far longer.
            rest = entries.irange_key(entry.key, inclusive=(False, True))
        return list(islice(rest, size))[::-1]
