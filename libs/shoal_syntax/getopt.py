"""Command lines by getopt_long's rules, with its messages.

The standard library's getopt has other messages, and no optional arguments before Python 3.14.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

# What web pages and word processors make of "--".
_TYPESET_DASH = re.compile("^(?:-?[\u2010-\u2015\u2212]{1,2}-?)(?=[A-Za-z])")


class Takes(Enum):
    NOTHING = auto()
    VALUE = auto()
    OPTIONAL_VALUE = auto()  # Only when attached: `--nice=5`, `-j7`.


class OptionSpec(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """Each spelling, with its dashes."""

    @property
    def takes(self) -> Takes: ...


class UsageError(ValueError):
    pass


Spec = TypeVar("Spec", bound=OptionSpec)


class Getopt(Generic[Spec]):
    def __init__(self, options: Iterable[Spec]) -> None:
        self._by_name = {name: option for option in options for name in option.names}

    def parse(
        self, words: Sequence[str], *, stop_at_operand: bool = False
    ) -> tuple[list[tuple[Spec, str | None]], list[str]]:
        """The options with their values, in order, and the operands."""
        found: list[tuple[Spec, str | None]] = []
        operands: list[str] = []
        remaining = iter(words)
        for typed in remaining:
            word = self._with_plain_dashes(typed)
            if word == "--":
                operands += remaining
            elif word.startswith("--"):
                found.append(self._long(word, remaining))
            elif word.startswith("-") and word != "-":
                found += self._letters(word, remaining)
            else:
                operands.append(word)
                if stop_at_operand:
                    operands += remaining
        return found, operands

    def _with_plain_dashes(self, word: str) -> str:
        if word.isascii() or not (dash := _TYPESET_DASH.match(word)):
            return word
        rest = word[dash.end() :]
        name = "--" + rest.partition("=")[0]
        is_long = len(name) > 3 and any(known.startswith(name) for known in self._by_name)
        return ("--" if is_long else "-") + rest

    def _long(self, word: str, remaining: Iterator[str]) -> tuple[Spec, str | None]:
        name, equals, value = word.partition("=")
        if name not in self._by_name:
            matches = sorted(known for known in self._by_name if known.startswith(name))
            if not matches:
                raise UsageError(f"unrecognized option '{word}'")
            if any(self._by_name[match] is not self._by_name[matches[0]] for match in matches):
                listed = " ".join(f"'{match}'" for match in matches)
                raise UsageError(f"option '{word}' is ambiguous; possibilities: {listed}")
            name = matches[0]
        option = self._by_name[name]
        if equals and option.takes is Takes.NOTHING:
            raise UsageError(f"option '{name}' doesn't allow an argument")
        if equals or option.takes is not Takes.VALUE:
            return option, value if equals else None
        return option, _next_value(remaining, f"option '{name}' requires an argument")

    def _letters(self, word: str, remaining: Iterator[str]) -> Iterator[tuple[Spec, str | None]]:
        for end, letter in enumerate(word[1:], start=2):
            if not (option := self._by_name.get(f"-{letter}")):
                raise UsageError(f"invalid option -- '{letter}'")
            if option.takes is Takes.NOTHING:
                yield option, None
                continue
            if word[end:] or option.takes is Takes.OPTIONAL_VALUE:
                yield option, word[end:] or None
            else:
                yield option, _next_value(remaining, f"option requires an argument -- '{letter}'")
            return


def _next_value(remaining: Iterator[str], complaint: str) -> str:
    if (value := next(remaining, None)) is None:
        raise UsageError(complaint)
    return value
