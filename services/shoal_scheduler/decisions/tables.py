"""Values by job. One dictionary for them all would hold up a turn each time that it grew."""

from typing import Generic, TypeVar

Value = TypeVar("Value")

_PARTS, _IDS_IN_A_RUN = 64, 256  # Runs of ids keep the parts from all growing in one turn.


class JobTable(Generic[Value]):
    def __init__(self) -> None:
        self._parts: list[dict[int, Value]] = [{} for _ in range(_PARTS)]

    def part_for(self, job: int) -> dict[int, Value]:
        return self._parts[job // _IDS_IN_A_RUN % _PARTS]
