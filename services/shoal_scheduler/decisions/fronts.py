"""The front of the queue: the first few of each partition's jobs that wait only for nodes."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from heapq import merge

from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.ordering import Entry, Ranked
from shoal_scheduler.decisions.pacing import PER_ENTRY
from shoal_scheduler.decisions.queueing import Queue

_FRONT = 32  # Jobs of one partition.
# For passing over jobs that wait for something else: in all, and in any partition after that.
_GLANCE_WORK, _LEAST_GLANCE_WORK = 1500, 50


def at_a_glance(books: Books, queue: Queue) -> Iterator[Ranked]:
    """As much of it as can be found without a pause, in order."""
    spent: Counter[str] = Counter()

    def first_of(partition: str) -> Iterator[Ranked]:
        for ranked, work in _search(books, queue, partition):
            if not ranked[-1].lane.obstacle:
                yield ranked
                continue
            spent[partition] += work
            if spent[partition] > _LEAST_GLANCE_WORK and spent.total() > _GLANCE_WORK:
                return

    return merge(*map(first_of, queue.partitions))


def in_full(books: Books, queue: Queue) -> Generator[int, None, list[Ranked]]:
    """It yields its work."""
    found = []
    for partition in queue.partitions:
        for ranked, work in _search(books, queue, partition):
            if ranked[-1].lane.obstacle:
                yield work + PER_ENTRY
            else:
                found.append(ranked)
    return sorted(found)


def brought_up_to_date(books: Books, queue: Queue, earlier: Iterable[Ranked]) -> list[Ranked]:
    """What is left of an earlier front, with what a glance adds."""
    entries = {entry for *_, entry in earlier if _is_free(books, entry)}
    entries.update(entry for *_, entry in at_a_glance(books, queue))
    return sorted(map(queue.order.rank, entries))


def _is_free(books: Books, entry: Entry) -> bool:
    if entry.is_queued:
        entry.lane.judge(books)
    return entry.is_queued and not entry.lane.obstacle


def _search(books: Books, queue: Queue, partition: str) -> Iterator[tuple[Ranked, int]]:
    """Each job up to the end of the front, with its lane judged, and the work of reaching it."""
    costs: list[int] = []
    wanted = _FRONT
    for ranked in queue.in_order([partition], costs.append):
        if (entry := ranked[-1]).is_queued:
            work = PER_ENTRY + entry.lane.judge(books) + sum(costs)
            costs.clear()
            wanted -= not entry.lane.obstacle
            yield ranked, work
            if not wanted:
                return
