"""PAYLOADS: the stream beside the log that holds scripts and environments."""

from collections.abc import Collection
from contextlib import suppress
from enum import StrEnum

import msgspec
from async_lru import alru_cache
from msgspec.structs import asdict, replace

from shoal_bus.connection import TRANSIENT, Bus
from shoal_bus.stream import Stream
from shoal_bus.subjects import PAYLOADS
from shoal_messages.jobs import Payload, PayloadRef

_decode = msgspec.msgpack.Decoder(Payload).decode


class Kind(StrEnum):
    JOB = "job"
    STEP = "step"


class Payloads:
    def __init__(self, bus: Bus) -> None:
        self._stream = Stream(bus, PAYLOADS)
        self._stored = alru_cache(maxsize=32, ttl=60)(self._fetch)

    async def create(self) -> None:
        await self._stream.create(allow_direct=True)

    async def put(self, payload: Payload) -> PayloadRef:
        kind = Kind.JOB if payload.script or payload.variants else Kind.STEP
        return PayloadRef(await self._stream.add(kind, msgspec.msgpack.encode(payload)), payload.id)

    async def get(self, ref: PayloadRef) -> Payload:
        payload = await self._stored(ref.position, ref.id)
        if not ref.variant:
            return payload
        return replace(payload, variants=(), **asdict(payload.variants[ref.variant - 1]))

    async def _fetch(self, position: int, expected_id: str) -> Payload:
        data = None
        with suppress(*TRANSIENT):  # Quicker, but any replica may answer, and it may be behind.
            data = (await self._stream.js.get_msg(PAYLOADS, position, direct=True)).data
        data = data or await self._stream.read(position)
        # A store that was restored from an older copy gives the position to someone else's script.
        if data and (payload := _decode(data)).id == expected_id:
            return payload
        raise LookupError("the job's script is no longer stored")

    async def discard(self, ref: PayloadRef) -> None:
        with suppress(*TRANSIENT, LookupError):
            await self._fetch(ref.position, ref.id)  # Only if it is the one that is meant.
            await self._stream.delete(ref.position)

    async def sweep(self, kind: Kind, stored_before: float, needed: Collection[int]) -> None:
        """Removes the old ones, except at the positions that are needed."""
        end = await self._first_since(kind, stored_before)
        position = min(end, min(needed, default=end))
        if position > 1:
            await self._stream.purge(kind, before=position)
        while (position := position + 1) < end:
            if position not in needed:
                found = await self._stream.next(kind, position)
                position = found.seq if found else end
                if position < end and position not in needed:
                    await self._stream.delete(position)

    async def _first_since(self, kind: Kind, moment: float) -> int:
        low, high = 1, await self._stream.end() + 1
        while low < high:
            found = await self._stream.next(kind, middle := (low + high) // 2)
            if found and found.time.timestamp() < moment:
                low = middle + 1
            else:
                high = middle
        return low
