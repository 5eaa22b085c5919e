"""A dictionary in parts. One whole would hold up a turn each time that it grew."""

from collections import defaultdict
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_PARTS, _IN_A_RUN = 64, 256  # Runs of job ids keep the parts from all growing in one turn.


class Table(Generic[Key, Value]):
    def __init__(self) -> None:
        self._parts: dict[int, dict[Key, Value]] = defaultdict(dict)

    def part_for(self, number: int) -> dict[Key, Value]:
        """`number` is a job's id, or a hash."""
        return self._parts[number // _IN_A_RUN % _PARTS]
