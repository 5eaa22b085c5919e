"""LOG: the JetStream stream that holds every event, one turn to a message."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain
from math import ceil
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError

from shoal_bus import subjects
from shoal_bus.connection import RETRY_PAUSE_S, TRANSIENT, Bus, Fatal
from shoal_bus.server import MAX_PAYLOAD
from shoal_bus.stream import Stream
from shoal_bus.subjects import LOG
from shoal_messages.events import FORMAT_VERSION, Checkpoint, Event, Turn

_TURN_BYTES, _GROUP_BYTES = MAX_PAYLOAD // 2, MAX_PAYLOAD * 3 // 4
_SUBJECT = subjects.stored_in(LOG, "turn")
_WRONG_LAST_SEQUENCE = 10071
_SETTLING_S = 10  # A server that has just been elected may still be catching up.
# It lasts a day: nats-server 2.9 drops one without a word if a message comes just as it expires.
_PULL = {
    "batch": 256,
    "max_bytes": 2 * MAX_PAYLOAD,
    "expires": 86400 * 10**9,
    "idle_heartbeat": 10**9,
}
_HEARTBEAT, _EXPIRED, _OUT_OF_BYTES = "100", "408", "409"
_EXPECTED = ("", _HEARTBEAT, _EXPIRED, _OUT_OF_BYTES)
_PULL_PATIENCE_S = 2.5
_decode = msgspec.json.Decoder(Turn).decode
_encode = msgspec.json.Encoder().encode


class Diverged(Fatal):
    """The log is not the one that this service has read before."""


class Superseded(Exception):
    """Another scheduler has written to the log."""


class Logged(NamedTuple):
    checkpoint: Checkpoint
    turn: Turn
    size: int


def divergence(holder: str, seen: Checkpoint, end: int) -> str:
    if end < seen.position:
        return f"{holder} is at position {seen.position}, ahead of the log, which ends at {end}"
    return f"{holder} disagrees with the log at position {seen.position}"


class Log:
    def __init__(self, bus: Bus) -> None:
        self._bus, self.stream = bus, Stream(bus, LOG)
        self.end = self.stream.end
        self.bytes_appended = 0

    async def create(self) -> None:
        await self.stream.create(deny_delete=True, deny_purge=True)

    async def head(self) -> Checkpoint:
        return await self.checkpoint_at(await self.end())

    async def holds(self, seen: Checkpoint) -> bool:
        return seen == await self.checkpoint_at(seen.position)

    async def checkpoint_at(self, position: int) -> Checkpoint:
        message = await self.stream.read(position) if position else None
        return _after(position - 1, message) if message else Checkpoint()

    async def verify(self, seen: Checkpoint, holder: str) -> int:
        """Checks that the log still holds what was seen, and returns where it ends now."""
        give_up = time.monotonic() + _SETTLING_S * (len(self._bus.credentials.servers) > 1)
        while (end := await self.end()) < seen.position or not await self.holds(seen):
            if time.monotonic() >= give_up:
                raise Diverged(divergence(holder, seen, end))
            await asyncio.sleep(RETRY_PAUSE_S)
        return end

    async def turns(self, positions: Iterable[int]) -> AsyncIterator[tuple[int, Turn]]:
        async for position, message in self.stream.read_each(positions):
            yield position, _decoded(message or b"", position)

    async def append(
        self, last: Checkpoint, at: float, groups: Sequence[list[Event]]
    ) -> Checkpoint:
        """Stores the events after `last`, keeping each group in one message if it fits in one."""
        for events in map(msgspec.Raw, _pack(groups)):
            turn = {"version": FORMAT_VERSION, "previous": last.digest, "at": at, "events": events}
            last = await self._append(last, _encode(turn))
        return last

    async def _append(self, last: Checkpoint, message: bytes) -> Checkpoint:
        headers = {api.Header.EXPECTED_LAST_SEQUENCE.value: str(last.position)}

        async def store() -> None:
            try:
                await self.stream.js.publish(_SUBJECT, message, headers=headers)
            except APIError as error:
                if error.err_code != _WRONG_LAST_SEQUENCE:
                    raise
                # An earlier try may have landed, and its answer been lost. Only the log knows.
                await self.verify(last, "the scheduler")
                if not (stored := await self.stream.read(last.position + 1)):
                    raise
                if stored != message:
                    where = f"position {last.position + 1} of the log"
                    raise Superseded(f"another scheduler wrote {where}") from None

        await self._bus.persist(store)
        self.bytes_appended += len(message)
        return _after(last.position, message)

    async def follow(self, seen: Checkpoint, holder: str) -> AsyncGenerator[list[Logged], None]:
        """Every turn after `seen`, in order and for ever, in batches of whatever has arrived."""
        while True:
            await self.verify(seen, holder)
            try:
                async for messages in self._pull(seen.position + 1):
                    batch = []
                    for message in messages:
                        batch.append(_next(seen, message))
                        seen = batch[-1].checkpoint
                    yield batch
            except TRANSIENT as error:
                await self._bus.note(error)
                await asyncio.sleep(RETRY_PAUSE_S)

    async def _pull(self, position: int) -> AsyncGenerator[list[bytes], None]:
        """Ends at a gap, a stall or a reconnection. nats-py's ordered consumer loses messages."""
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=position,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=30,
            mem_storage=True,
            num_replicas=1,
        )
        async with self._bus.replies() as (inbox, replies):
            consumer = await self.stream.js.add_consumer(LOG, config)
            subject = subjects.api("CONSUMER.MSG.NEXT", f"{LOG}.{consumer.name}")
            owed = delivered = overdue = 0
            while True:
                if not owed:
                    await self._bus.client.publish(subject, _encode(_PULL), reply=inbox)
                    owed = _PULL["batch"]
                async with asyncio.timeout(_PULL_PATIENCE_S):
                    arrived = [await replies.get()]
                arrived += (replies.get_nowait() for _ in range(replies.qsize()))
                messages, status = [], ""
                for reply in arrived:
                    if reply is None or (status := _status(reply)) not in _EXPECTED:
                        return
                    if status:
                        owed = owed if status == _HEARTBEAT else 0
                        continue
                    owed, delivered = max(owed - 1, 0), delivered + 1
                    if (sequence := reply.metadata.sequence).consumer != delivered:
                        return
                    if sequence.stream >= position:  # A replica that is behind starts early.
                        messages.append(reply.data)
                        position = sequence.stream + 1
                if messages:
                    yield messages
                elif status:  # The server that holds this consumer may have fallen behind.
                    if position <= overdue:
                        return
                    overdue = await self.end()


def _after(position: int, message: bytes) -> Checkpoint:
    return Checkpoint(position + 1, sha256(message).hexdigest())


def _status(reply: Msg) -> str:
    return reply.headers.get(api.Header.STATUS, "") if reply.headers else ""


def _decoded(message: bytes, position: int) -> Turn:
    where = f"position {position} of the log"
    try:
        turn = _decode(message)
    except msgspec.DecodeError as error:
        raise Fatal(f"{where} is damaged, or was written by a newer Shoal: {error}") from None
    if turn.version != FORMAT_VERSION:
        raise Fatal(f"{where} has format {turn.version}, and this Shoal reads {FORMAT_VERSION}")
    return turn


def _next(before: Checkpoint, message: bytes) -> Logged:
    checkpoint = _after(before.position, message)
    if (turn := _decoded(message, checkpoint.position)).previous != before.digest:
        where = f"position {checkpoint.position} of the log"
        raise Diverged(f"{where} does not follow from the message before it")
    return Logged(checkpoint, turn, len(message))


def _pack(groups: Sequence[list[Event]]) -> Iterator[bytes]:
    """The events of each message. A group is divided only if it would not fit in one."""
    events = list(chain.from_iterable(groups))
    encoded = _encode(events)
    if len(groups) == 1 and len(encoded) >= _GROUP_BYTES:
        groups = [[event] for event in events]
    if len(groups) > 1 and len(encoded) > _TURN_BYTES:
        step = ceil(len(groups) / ceil(len(encoded) / _TURN_BYTES))
        for first in range(0, len(groups), step):
            yield from _pack(groups[first : first + step])
    elif events:
        yield encoded
