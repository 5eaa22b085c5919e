"""For long work in a service, which must not hold up its other callers."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import islice
from typing import TypeVar

_HOPS_FROM_SOCKET = 6
_PART = 500

Item = TypeVar("Item")


async def let_others_go() -> None:
    """A message takes several rounds of the event loop to reach whoever waits for it."""
    for _ in range(_HOPS_FROM_SOCKET):
        await asyncio.sleep(0)


async def in_parts(items: Iterable[Item], size: int = _PART) -> AsyncIterator[list[Item]]:
    remaining = iter(items)
    while part := list(islice(remaining, size)):
        yield part
        if len(part) == size:
            await let_others_go()


async def gathered(items: Iterable[Item]) -> list[Item]:
    return [item async for part in in_parts(items) for item in part]
