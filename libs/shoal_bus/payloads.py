"""PAYLOADS: the stream beside the log that holds scripts and environments."""

from contextlib import suppress

import msgspec
from nats.js.errors import NotFoundError

from shoal_bus.connection import TRANSIENT, Bus
from shoal_bus.log import create_stream
from shoal_messages.jobs import Payload, PayloadRef

STREAM = "PAYLOADS"
SUBJECT = "shoal.payloads"

_decode = msgspec.msgpack.Decoder(Payload).decode


class Payloads:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._js = bus.client.jetstream(timeout=2)

    async def create(self) -> None:
        await create_stream(self._bus, STREAM, SUBJECT, allow_direct=True)

    async def put(self, payload: Payload) -> PayloadRef:
        data = msgspec.msgpack.encode(payload)
        stored = await self._bus.persist(lambda: self._js.publish(SUBJECT, data))
        return PayloadRef(stored.seq, payload.id)

    async def get(self, ref: PayloadRef) -> Payload:
        async def fetch() -> bytes | None:
            with suppress(NotFoundError):
                return (await self._js.get_msg(STREAM, ref.position, direct=True)).data
            return None

        # A store that was restored from an older copy gives the position to someone else's script.
        if (data := await self._bus.persist(fetch)) and (payload := _decode(data)).id == ref.id:
            return payload
        raise LookupError("the job's stored script is missing")

    async def discard(self, ref: PayloadRef) -> None:
        with suppress(*TRANSIENT, LookupError):
            await self.get(ref)  # Only if it is the one that is meant.
            await self._js.delete_msg(STREAM, ref.position)
