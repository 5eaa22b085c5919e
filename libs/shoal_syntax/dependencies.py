"""Dependencies such as `afterok:7:8,singleton` and `afterany:7+5?after:9_2`."""

import re
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from shoal_syntax.quantities import MAX_COUNT, parse_choice

MAX_CONDITIONS = 20_000

_TARGET = re.compile(r"([0-9]{1,10})(?:_(?:\*|([0-9]{1,7})))?(?:\+([0-9]{1,7}))?(?:\(\w+\))?")
_DETACHED_DELAY = re.compile(r"\bafter:([0-9_*]+):(\+[0-9]+)", re.IGNORECASE)


class Kind(StrEnum):
    AFTER = "after"
    AFTER_ANY = "afterany"
    AFTER_OK = "afterok"
    AFTER_NOT_OK = "afternotok"
    AFTER_CORRESPONDING = "aftercorr"
    SINGLETON = "singleton"


class Condition(Struct, frozen=True, omit_defaults=True, gc=False):
    kind: Kind
    job: int = 0
    task: int | None = None
    delay_minutes: int = 0
    whole_array: bool = False  # Set on admission, and shown as `7_*`.

    def __str__(self) -> str:
        if self.kind is Kind.SINGLETON:
            return self.kind.value
        task = "_*" if self.whole_array else "" if self.task is None else f"_{self.task}"
        delay = f"+{self.delay_minutes}" if self.delay_minutes else ""
        return f"{self.kind}:{self.job}{task}{delay}"


class Dependency(Struct, frozen=True, omit_defaults=True):
    conditions: tuple[Condition, ...] = ()
    any_one: bool = False

    @property
    def separator(self) -> str:
        return "?" if self.any_one else ","

    def __str__(self) -> str:
        return self.separator.join(map(str, self.conditions))


def mend_detached_delay(text: str) -> str:
    """`after:7:+5`, which guides give for "five minutes after 7 ends", as `afterany:7+5`."""
    return _DETACHED_DELAY.sub(r"afterany:\1\2", text)


def parse_dependency(text: str) -> Dependency:
    if text in ("", "0"):
        return Dependency()
    if "," in text and "?" in text:
        raise ValueError("use ',' (all must hold) or '?' (any may hold), not both")
    if len(re.findall("[:,?][0-9]", text)) > MAX_CONDITIONS:
        raise ValueError(f"a job may have at most {MAX_CONDITIONS:,} dependencies")
    return Dependency(tuple(dict.fromkeys(_conditions(text))), any_one="?" in text)


def _conditions(text: str) -> Iterator[Condition]:
    kind = Kind.AFTER_ANY  # A bare id goes with the kind before it, or else with this one.
    for clause in filter(None, re.split("[,?]", text.replace(":+", "+"))):
        targets = clause.strip().split(":")
        if not targets[0][:1].isdigit():
            kind = Kind(parse_choice(targets.pop(0).partition("(")[0], tuple(Kind)))
        if (kind is Kind.SINGLETON) == bool(targets):
            raise ValueError(f"{clause!r}: singleton takes no job id, and the others need one")
        if not targets:
            yield Condition(kind)
        for target in targets:
            if not (match := _TARGET.fullmatch(target)) or int(match[1]) > MAX_COUNT:
                raise ValueError(f"{target!r} in {clause!r} is not a job id")
            task = int(match[2]) if match[2] else None
            yield Condition(kind, int(match[1]), task, int(match[3] or 0))
