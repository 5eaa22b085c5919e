"""Job ids as people type them: `7`, `7_3`, `7_[1-4]`, `7_*` and `7.batch`."""

import re

from msgspec import Struct

from shoal_syntax.quantities import MAX_COUNT
from shoal_syntax.tasks import parse_array

_ID = re.compile(r"([0-9]{1,10})(?:_(?:\*|([0-9]+|\[[^\]]+\])))?(?:\.(\w+))?", re.ASCII)
_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,\s])+")


class JobRef(Struct, frozen=True, omit_defaults=True):
    id: int
    tasks: str = ""  # A task set. Without one, an array's id means all of its tasks.
    step: str = ""

    def __str__(self) -> str:
        tasks = self.tasks if self.tasks.isdigit() else f"[{self.tasks}]"
        return f"{self.id}_{tasks}" if self.tasks else str(self.id)


def parse_job_ref(text: str) -> JobRef:
    if not (match := _ID.fullmatch(text)) or not 0 < int(match[1]) <= MAX_COUNT:
        raise ValueError(f"{text!r} is not a job id such as 123, 123_4 or 123_[1-4]")
    tasks = str(parse_array(match[2])[0]) if match[2] else ""
    return JobRef(int(match[1]), tasks, match[3] or "")


def split_job_refs(text: str) -> list[str]:
    """Splits on commas and blanks, except inside brackets."""
    return _ITEM.findall(text)
