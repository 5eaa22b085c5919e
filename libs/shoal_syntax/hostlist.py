"""Host lists such as `n[01-03,07],rack[1-2]n[1-4],hydra`."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, product
from math import prod
from operator import itemgetter

MAX_HOSTS = 262_144
MAX_NAME_LENGTH = 255
_MANY = 500

_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_SPAN = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_DIGITS = re.compile(r"([0-9]+)")


def expand(hostlist: str) -> list[str]:
    return list(_expanded(hostlist))


@lru_cache(maxsize=8)  # An event's list is read several times over.
def _expanded(hostlist: str) -> list[str]:
    if stray := _ITEM.sub("", hostlist).replace(",", "").strip():
        raise ValueError(f"unmatched {stray[0]!r} in the host list")
    hosts: list[str] = []
    for item in _ITEM.findall(hostlist):
        parts = _BRACKETS.split(item)
        groups = tuple(tuple(map(_span, group.split(","))) for group in parts[1::2])
        count = prod(sum(len(numbers) for numbers, _ in group) for group in groups)
        if len(hosts) + count > MAX_HOSTS:
            raise ValueError(f"a host list may name at most {MAX_HOSTS:,} hosts")
        widths = (max(width for _, width in group) for group in groups)
        if sum(map(len, parts[::2])) + sum(widths) > MAX_NAME_LENGTH:
            raise ValueError(f"a host name may have at most {MAX_NAME_LENGTH} characters")
        hosts += (_many_names if count >= _MANY else _names)(tuple(parts), groups)
    return hosts


def _names(parts: tuple[str, ...], groups: tuple[tuple[tuple[range, int], ...], ...]) -> list[str]:
    choices = [[part] for part in parts]
    choices[1::2] = [
        [str(number).zfill(width) for numbers, width in group for number in numbers]
        for group in groups
    ]
    return list(map("".join, product(*choices)))


# A large cluster's ranges come again in many lists, between which small ones must not evict them.
_many_names = lru_cache(maxsize=8)(_names)


def _span(text: str) -> tuple[range, int]:
    """The numbers in `07-12`, and the width that they are padded to."""
    if not (match := _SPAN.fullmatch(text)):
        raise ValueError(f"{text!r} is not a number or a range of numbers")
    low, high = int(match[1]), int(match[2] or match[1])
    if high < low:
        raise ValueError(f"the range {text} runs backwards")
    return range(low, high + 1), len(match[1])


def compress(hosts: Iterable[str]) -> str:
    """The shortest usual spelling that keeps the order."""
    items = []
    for stem, spans in groupby(_spans(hosts), key=itemgetter(0)):
        for numbered, run in groupby((text for _, text in spans), key=bool):
            texts = list(run)
            if not numbered:
                items += [stem] * len(texts)
            elif len(texts) == 1 and "-" not in texts[0]:
                items.append(stem + texts[0])
            else:
                items.append(f"{stem}[{','.join(texts)}]")
    return ",".join(items)


def _spans(hosts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The stem of each run of hosts that count upwards, and its numbers, as in `07-12`."""
    rest = iter(hosts)
    host = next(rest, None)
    while host is not None:
        stem, first = _split(host)
        last, host = first, next(rest, None)
        for number in range(int(first) + 1, 10**18) if first else ():
            if host != stem + (digits := str(number).zfill(len(first))):
                break
            last, host = digits, next(rest, None)
        yield stem, first if last == first else f"{first}-{last}"


def _split(host: str) -> tuple[str, str]:
    stem = host.rstrip("0123456789")
    return (stem, host[len(stem) :]) if len(host) - len(stem) <= 18 else (host, "")


def natural_order(host: str) -> list[str | int]:
    """A sort key that puts n2 before n10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(host))]


def run_lengths(counts: Iterable[int]) -> str:
    """Per-node counts as Slurm's variables hold them: `4(x2),1`."""
    runs = ((count, len(list(run))) for count, run in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def from_run_lengths(text: str) -> list[int]:
    runs = (run.rstrip(")").partition("(x") for run in text.split(","))
    return [int(count) for count, _, times in runs for _ in range(int(times or 1))]
