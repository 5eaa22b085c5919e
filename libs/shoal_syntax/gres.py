"""Countable resources: `gpu:a40:2`, and licences such as `matlab:2`."""

import re

from msgspec import Struct

from shoal_syntax.quantities import parse_count, parse_list

GPU = "gpu"
MAX_AMOUNT = 2**50

_COUNT = re.compile(r"[0-9]+[kmgt]?", re.IGNORECASE)
_NAME = re.compile(r"[\w.+@-]+", re.ASCII)


class Gres(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    model: str = ""
    count: int = 1

    @property
    def kind(self) -> str:
        return f"{self.name}:{self.model}" if self.model else self.name

    def __str__(self) -> str:
        return f"{self.kind}:{self.count}"


def parse_gres(text: str) -> tuple[Gres, ...]:
    if text.lower() in ("none", "(null)"):
        return ()
    return tuple(gres for gres in map(_one, parse_list(text)) if gres.count)


def parse_gpus(text: str) -> tuple[Gres, ...]:
    """`2` or `a40:2`, as the --gpus options take."""
    return parse_gres(",".join(f"{GPU}:{item}" for item in parse_list(text)))


def _one(text: str) -> Gres:
    name, *rest = re.sub("^gres[/:]", "", text).replace("=", ":").split(":")
    count = parse_count(rest.pop(), most=MAX_AMOUNT) if rest and _COUNT.fullmatch(rest[-1]) else 1
    if len(rest) > 1 or not all(map(_NAME.fullmatch, (name, *rest))):
        raise ValueError(f"{text!r} is not NAME[:MODEL][:COUNT]")
    return Gres(name, rest[0] if rest else "", count)
