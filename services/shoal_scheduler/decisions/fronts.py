"""The front of the queue: the first few of each partition's jobs that wait only for nodes."""

from collections.abc import Generator, Iterable, Iterator
from heapq import merge
from itertools import islice

from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.ordering import Entry, Ranked
from shoal_scheduler.decisions.pacing import PER_ENTRY
from shoal_scheduler.decisions.queueing import Queue

_FRONT, _AMONG = 32, 1000  # Jobs of one partition.
_GLANCE_WORK = 1000  # For passing over jobs that wait for something else.


def at_a_glance(books: Books, queue: Queue) -> Iterator[Ranked]:
    """As much of it as can be found without a pause, in order."""
    partitions = queue.partitions

    def first_of(partition: str) -> Iterator[Ranked]:
        work = _GLANCE_WORK // len(partitions)
        for step in _search(books, queue, partition):
            if not isinstance(step, int):
                yield step
            elif (work := work - step) < 0:
                return

    return merge(*map(first_of, partitions))


def in_full(books: Books, queue: Queue) -> Generator[int, None, list[Ranked]]:
    """Yields its work."""
    found = []
    for partition in queue.partitions:
        for step in _search(books, queue, partition):
            if isinstance(step, int):
                yield step
            else:
                found.append(step)
    return sorted(found)


def brought_up_to_date(books: Books, queue: Queue, earlier: Iterable[Ranked]) -> list[Ranked]:
    """What is left of a front that was found in full, with what a glance adds."""
    entries = {entry for *_, entry in earlier if _is_free(books, entry)}
    entries.update(entry for *_, entry in at_a_glance(books, queue))
    return sorted(map(queue.order.rank, entries))


def _is_free(books: Books, entry: Entry) -> bool:
    if entry.is_queued:
        entry.lane.judge(books)
    return entry.is_queued and not entry.lane.obstacle


def _search(books: Books, queue: Queue, partition: str) -> Iterator[Ranked | int]:
    """In place of each job that it passes over, it yields the work."""
    costs: list[int] = []
    wanted = _FRONT
    for ranked in islice(queue.in_order([partition], costs.append), _AMONG):
        if not (entry := ranked[-1]).is_queued:
            continue
        costs.append(PER_ENTRY + entry.lane.judge(books))
        if entry.lane.obstacle:
            yield sum(costs)
        else:
            yield ranked
            if not (wanted := wanted - 1):
                return
        costs.clear()
