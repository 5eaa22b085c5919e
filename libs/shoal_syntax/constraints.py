"""Feature expressions: `a&b`, `a|b`, `(a|b)&c`, `a*2`, `[a|b]` and `[a*2&b*3]`.

Outside brackets, operators apply from left to right, as in Slurm. Inside them, `|` lists choices
of which every node must match the same one.
"""

import re
from collections.abc import Callable

from msgspec import Struct

from shoal_syntax.quantities import parse_positive

MAX_DEPTH = 16
MAX_CHOICES = 64
MAX_COUNTS = 8

_TOKEN = re.compile(r"[&,|()\[\]*]|[^&,|()\[\]*\s]+")


class Choice(Struct, frozen=True):
    """One way to meet an expression. Node sets are ints, with a bit for each node."""

    nodes: int
    counts: tuple[tuple[int, int], ...] = ()  # At least so many nodes from each of these sets.


def evaluate(expression: str, nodes_with: Callable[[str], int]) -> list[Choice]:
    """The ways to meet the expression, in order of preference."""
    if not expression:
        return [Choice(-1)]
    reader = _Reader(_TOKEN.findall(expression)[::-1], nodes_with)
    choices = reader.sequence(depth=0, bracketed=False)
    if reader.tokens:
        raise ValueError(f"unexpected {reader.tokens[-1]!r} in {expression!r}")
    return choices


class _Reader(Struct):
    tokens: list[str]  # Reversed, so that the next one is popped.
    nodes_with: Callable[[str], int]

    def accept(self, *wanted: str) -> str:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in wanted else ""

    def sequence(self, depth: int, bracketed: bool) -> list[Choice]:
        choices = self.operand(depth)
        while operator := self.accept("&", ",", "|"):
            right = self.operand(depth)
            if operator != "|":
                choices = [
                    Choice(a.nodes & b.nodes, a.counts + b.counts) for a in choices for b in right
                ]
            elif not bracketed and _is_plain(choices) and _is_plain(right):
                choices = [Choice(choices[0].nodes | right[0].nodes)]
            else:
                choices = choices + right
            if len(choices) > MAX_CHOICES or any(len(c.counts) > MAX_COUNTS for c in choices):
                raise ValueError(f"use at most {MAX_CHOICES} choices and {MAX_COUNTS} counts")
        return choices

    def operand(self, depth: int) -> list[Choice]:
        if depth > MAX_DEPTH:
            raise ValueError(f"brackets may nest at most {MAX_DEPTH} deep")
        if opening := self.accept("(", "["):
            choices = self.sequence(depth + 1, bracketed=opening == "[")
            if not self.accept(")" if opening == "(" else "]"):
                raise ValueError(f"{opening!r} is never closed")
        elif self.tokens and self.tokens[-1] not in "&,|)]*":
            choices = [Choice(self.nodes_with(self.tokens.pop()))]
        else:
            raise ValueError("a feature's name is missing")
        if not self.accept("*"):
            return choices
        if not self.tokens or not _is_plain(choices):
            raise ValueError("'*' goes between a feature and a number of nodes")
        return [Choice(-1, ((choices[0].nodes, parse_positive(self.tokens.pop())),))]


def _is_plain(choices: list[Choice]) -> bool:
    return len(choices) == 1 and not choices[0].counts
