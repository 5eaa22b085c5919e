"""Sets of array task indexes, such as `1-9:2,20`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Self

from msgspec import Struct

from shoal_syntax.quantities import parse_count

MAX_INDEX = 4_000_000  # Slurm's own ceiling for MaxArraySize.
MAX_SPANS = 100_000

_SPAN = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([0-9]{1,10}))?)?")
# Marks at equal distances. Without the lookahead, `++` keeps a partial match before Python 3.11.5.
_EVEN_RUN = re.compile(rb"1{2,}|1(?:(0+)1(?:(?=\1[1])\1[1])++)?")


class TaskSet(Struct, frozen=True):
    """Rising spans that do not interleave, so that a million tasks are one `range`."""

    spans: tuple[range, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads back what `str` gave. What users type goes through `parse_array`."""
        return cls(tuple(map(_span, text.split(","))))

    @classmethod
    def of(cls, index: int) -> Self:
        return cls((range(index, index + 1),))

    @classmethod
    def union_of(cls, spans: Iterable[range]) -> Self:
        ordered = sorted(set(spans), key=lambda span: span.start)
        if len(ordered) <= 1:
            return cls(tuple(ordered))
        if sum(map(len, ordered)) > 10 * MAX_INDEX:
            raise ValueError("the ranges overlap too much; list each index once")
        return cls._from_marks(_marks(ordered))

    @classmethod
    def _from_marks(cls, marks: bytes | bytearray) -> Self:
        runs = _EVEN_RUN.finditer(marks)
        return cls(tuple(range(run.start(), run.end(), len(run[1] or b"") + 1) for run in runs))

    @classmethod
    def _from_bits(cls, bits: int) -> Self:
        return cls._from_marks(f"{bits:b}".encode()[::-1])

    def _bits(self) -> int:
        return int(_marks(self.spans)[::-1] or b"0", 2)

    def __and__(self, other: "TaskSet") -> "TaskSet":
        if len(other.spans) == 1 == len(other.spans[0]):
            return other if other.first in self else TaskSet()
        return self._from_bits(self._bits() & other._bits())

    def __sub__(self, other: "TaskSet") -> "TaskSet":
        if len(other.spans) == 1 == len(other.spans[0]):
            return self._without(other.first)
        return self._from_bits(self._bits() & ~other._bits())

    def _without(self, index: int) -> "TaskSet":
        for at, span in enumerate(self.spans):
            if index in span:
                cut = span.index(index)
                pieces = filter(None, (span[:cut], span[cut + 1 :]))
                return TaskSet((*self.spans[:at], *pieces, *self.spans[at + 1 :]))
        return self

    def __contains__(self, index: int | None) -> bool:
        return index is not None and any(index in span for span in self.spans)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.spans)

    def __len__(self) -> int:
        return sum(map(len, self.spans))

    def __bool__(self) -> bool:
        return bool(self.spans)

    @property
    def first(self) -> int:
        return self.spans[0][0]

    @property
    def last(self) -> int:
        return self.spans[-1][-1]

    @property
    def step(self) -> int:
        return self.spans[0].step if len(self.spans) == 1 else 1

    def __str__(self) -> str:
        return ",".join(map(_span_text, self.spans))

    def listed(self, most_spans: int | None = None) -> str:
        """As Slurm shows a set: runs of neighbours, with no steps."""
        spans: list[range] = []
        for span in chain.from_iterable(map(_stepless, self.spans)):
            if spans and spans[-1].stop == span.start:
                spans[-1] = range(spans[-1].start, span.stop)
            elif len(spans) == most_spans:
                break
            else:
                spans.append(span)
        return ",".join(map(_span_text, spans))


def parse_array(text: str) -> tuple[TaskSet, int]:
    """The indexes and the throttle (0 for none) of `1-100%5`."""
    indexes, percent, throttle = text.strip().replace("[", "").replace("]", "").partition("%")
    parts = indexes.split(",", MAX_SPANS)
    if (
        len(parts) > MAX_SPANS
        or len((tasks := TaskSet.union_of(map(_span, parts))).spans) > MAX_SPANS
    ):
        raise ValueError(f"an array may be made of at most {MAX_SPANS:,} indexes and ranges")
    return tasks, parse_count(throttle) if percent else 0


def _span(text: str) -> range:
    if not (match := _SPAN.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not an index, FIRST-LAST or FIRST-LAST:STEP")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first or not step:
        raise ValueError(f"{text} holds no index")
    if last > MAX_INDEX:
        raise ValueError(f"an array index may be at most {MAX_INDEX:,}")
    return range(first, last + 1, step)


def _marks(spans: Iterable[range]) -> bytearray:
    """`1` at each index in the spans and `0` elsewhere: what regexes and int() work on quickly."""
    marks = bytearray()
    for span in spans:
        marks += b"0" * (span[-1] + 1 - len(marks))
        marks[span.start : span[-1] + 1 : span.step] = b"1" * len(span)
    return marks


def _stepless(span: range) -> Iterable[range]:
    return [span] if span.step == 1 else (range(index, index + 1) for index in span)


def _span_text(span: range) -> str:
    if len(span) == 1:
        return str(span[0])
    return f"{span[0]}-{span[-1]}" + (f":{span.step}" if span.step > 1 else "")
