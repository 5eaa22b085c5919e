"""A field, and the style in which fields are shown."""

import inspect
from collections.abc import Callable, Iterable
from datetime import tzinfo
from functools import lru_cache
from typing import Protocol, TypeVar

import msgspec
from msgspec import Struct

from shoal_messages.jobs import JobSpec
from shoal_messages.queries import RunFacts
from shoal_submit.call import Call
from shoal_syntax.moments import format_moment
from shoal_syntax.quantities import format_size

ROWS_KEPT_DECODED = 256
decode_spec = lru_cache(ROWS_KEPT_DECODED)(msgspec.json.Decoder(JobSpec).decode)
decode_facts = lru_cache(ROWS_KEPT_DECODED)(msgspec.json.Decoder(RunFacts).decode)


class Style(Struct, frozen=True):
    now: int
    time_format: str = "standard"
    zone: tzinfo | None = None
    convert: bool = True
    units: str = ""
    listed_spans: int | None = 64  # Of an array's waiting tasks.

    @classmethod
    def of(cls, call: Call, *, convert: bool = True, units: str = "") -> "Style":
        time_format = (call.variable("SLURM_TIME_FORMAT") or "standard")[:200]
        spans = 64 if call.variable("SLURM_BITSTR_LEN") is None else None
        return cls(call.at or int(call.now()), time_format, call.zone, convert, units, spans)

    def moment(self, moment: int, absent: str = "N/A") -> str:
        return format_moment(moment, self.time_format, self.now, self.zone) if moment else absent

    def size(self, amount: float, unit: str = "M") -> str:
        return format_size(amount, unit, convert=self.convert, to=self.units)

    def elapsed(self, started_at: int, stopped_at: int, paused_s: int) -> int:
        return max((stopped_at or self.now) - started_at - paused_s, 0) if started_at else 0

    def banner(self) -> str:
        return format_moment(self.now, "%a %b %d %H:%M:%S %Y", zone=self.zone)


class Getter:
    """A function whose parameters are named for the JobRow columns that it needs.

    So a listing fetches only the columns that it shows. `spec` and `facts` arrive decoded, and
    `style`, `cluster` and `submit_line` are supplied as well.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.needs = tuple(inspect.signature(function).parameters)


class Field:
    def __init__(
        self,
        names: str,
        header: str,
        text: Callable[..., object] | str,
        *,
        order: str = "",
        width: int = 0,
        step: Callable[..., object] | str | bool = "",
    ) -> None:
        """
        names  a `%` code, long names, or both
        text   a constant, or a function as `Getter` describes
        order  what to sort by, if not the columns that `text` needs
        step   for sacct, the same for a job's batch step; True if it is no different
        """
        self.names, self.header, self.width = names.split(), header, width
        self.text = _getter(text)
        self.step = self.text if isinstance(step, bool) else _getter(step)
        supplied = ("style", "cluster", "submit_line", "spec", "facts")
        self.order = order.split() or [name for name in self.text.needs if name not in supplied]


def _getter(text: Callable[..., object] | str) -> Getter:
    return Getter((lambda: text) if isinstance(text, str) else text)


class Named(Protocol):
    @property
    def names(self) -> list[str]: ...


F = TypeVar("F", bound=Named)


def by_name(fields: Iterable[F]) -> dict[str, F]:
    return {
        name if name.startswith("%") else name.lower(): field
        for field in fields
        for name in field.names
    }
