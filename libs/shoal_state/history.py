"""What is kept of a job for ever: enough to judge a dependency on it, in eight bytes."""

from array import array
from bisect import bisect_left
from typing import NamedTuple

from shoal_syntax.tasks import TaskSet

_BLOCK = 4096


class Standing(NamedTuple):
    """How far a job, or a whole array, has got. Zero means "not yet"."""

    started_at: int = 0  # For a job that never ran, when it ended.
    ended_at: int = 0
    succeeded: bool = False


class Outcomes:
    def __init__(self) -> None:
        self._blocks: dict[int, array[int]] = {}

    def record(self, job: int, standing: Standing) -> None:
        if job // _BLOCK not in self._blocks:
            self._blocks[job // _BLOCK] = array("Q", bytes(8 * _BLOCK))
        ran_s = standing.ended_at - standing.started_at
        packed = standing.ended_at << 32 | ran_s << 1 | standing.succeeded
        self._blocks[job // _BLOCK][job % _BLOCK] = packed

    def get(self, job: int) -> Standing | None:
        block = self._blocks.get(job // _BLOCK)
        if not block or not (packed := block[job % _BLOCK]):
            return None
        ended_at = packed >> 32
        return Standing(ended_at - ((packed & 0xFFFFFFFF) >> 1), ended_at, bool(packed & 1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Outcomes) and self._blocks == other._blocks

    __hash__ = None  # type: ignore[assignment]


class TaskIds:
    """Which job holds each task of an array."""

    def __init__(self) -> None:
        self._singles = array("Q")  # Index and job id, packed and sorted.
        self.groups: dict[int, TaskSet] = {}

    @property
    def single_count(self) -> int:
        return len(self._singles)

    def add(self, index: int, job: int) -> None:
        self._singles.insert(bisect_left(self._singles, index << 32), index << 32 | job)

    def job_of(self, index: int) -> int | None:
        at = bisect_left(self._singles, index << 32)
        if at < len(self._singles) and self._singles[at] >> 32 == index:
            return self._singles[at] & 0xFFFFFFFF
        return next((job for job, tasks in self.groups.items() if index in tasks), None)

    def singles(self, first: int = 0, last: int = 2**31) -> list[tuple[int, int]]:
        """The index and job id of each task in the range that is a job of its own."""
        low, high = (bisect_left(self._singles, index << 32) for index in (first, last + 1))
        return [(packed >> 32, packed & 0xFFFFFFFF) for packed in self._singles[low:high]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskIds) and vars(self) == vars(other)

    __hash__ = None  # type: ignore[assignment]
