"""Scripts and environments. A job's are stored in PAYLOADS, and a step's stay with its srun.

A small one is also enclosed with its request, and then with its order, to save a node the asking.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

import msgspec
from async_lru import alru_cache
from msgspec.structs import asdict, replace

from shoal_bus.connection import TRANSIENT, Bus
from shoal_bus.stream import Stream
from shoal_bus.subjects import PAYLOADS, inbox
from shoal_messages.jobs import Payload, PayloadRef
from shoal_messages.requests import Enclosure
from shoal_messages.streams import subject

_KIND = "job"
_MOST_ENCLOSED_BYTES = 64 << 10
_SRUN_PATIENCE_S = 3
_decode = msgspec.msgpack.Decoder(Payload).decode
_decode_enclosed = lru_cache(maxsize=4)(_decode)  # An array's tasks come together.


class Payloads:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._stream = bus, Stream(bus, PAYLOADS)
        self._stored = alru_cache(maxsize=32, ttl=60)(self._fetch)

    async def create(self) -> None:
        await self._stream.create(allow_direct=True)

    async def put(self, payload: Payload) -> PayloadRef:
        data = msgspec.msgpack.encode(payload)
        ref = PayloadRef(await self._stream.add(_KIND, data), payload.id)
        await self.enclose(ref.key, data)
        return ref

    async def enclose(self, key: str, data: bytes) -> None:
        """Call just before the request."""
        if len(data) <= _MOST_ENCLOSED_BYTES:
            enclosure = msgspec.msgpack.encode(Enclosure(key, data))
            await self._bus.send(inbox(self._bus.role), enclosure)

    async def get(self, ref: PayloadRef, enclosed: bytes = b"") -> Payload:
        payload = (
            _decode_enclosed(enclosed) if enclosed else await self._stored(ref.position, ref.id)
        )
        if not ref.variant:
            return payload
        return replace(payload, variants=(), **asdict(payload.variants[ref.variant - 1]))

    async def of_step(self, channel: str, enclosed: bytes) -> Payload | None:
        """None if its srun is away."""
        if enclosed:
            return _decode_enclosed(enclosed)
        with suppress(*TRANSIENT):
            reply = await self._bus.client.request(subject(channel, "out"), b"", _SRUN_PATIENCE_S)
            return _decode(reply.data)
        return None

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

    async def sweep(self, stored_before: float, needed: Collection[int]) -> None:
        """Removes the old ones, except at the positions that are needed."""
        end = await self._first_since(stored_before)
        position = min(end, min(needed, default=end))
        if position > 1:
            await self._stream.purge(_KIND, before=position)
        while (position := position + 1) < end:
            if position not in needed:
                found = await self._stream.next(_KIND, position)
                position = found.seq if found else end
                if position < end and position not in needed:
                    await self._stream.delete(position)

    async def _first_since(self, moment: float) -> int:
        low, high = 1, await self._stream.end() + 1
        while low < high:
            found = await self._stream.next(_KIND, middle := (low + high) // 2)
            if found and found.time.timestamp() < moment:
                low = middle + 1
            else:
                high = middle
        return low
