"""LOG: the JetStream stream that holds every event, one turn to a message."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256

import msgspec
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from shoal_bus.connection import MAX_PAYLOAD, RETRY_PAUSE_S, TRANSIENT, Bus, Fatal
from shoal_messages.events import FORMAT_VERSION, Checkpoint, Event, Turn

STREAM = "LOG"
SUBJECT = "shoal.log"
TURN_BYTES = MAX_PAYLOAD // 2

_WRONG_LAST_SEQUENCE = 10071
_PULL = {"batch": 256, "max_bytes": 2 * MAX_PAYLOAD, "expires": 5 * 10**9}
_PULL_PATIENCE_S = 7
_decode = msgspec.json.Decoder(Turn).decode
_encode = msgspec.json.Encoder().encode


class Diverged(Fatal):
    """The log is not the one that this service has read before."""


class Superseded(Fatal):
    """Another scheduler has written to the log."""


class _StreamState(msgspec.Struct):
    last_seq: int


class _StreamInfo(msgspec.Struct):
    state: _StreamState | None = None
    error: dict[str, object] | None = None


class Log:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._js = bus.client.jetstream(timeout=2)

    async def create(self) -> None:
        await create_stream(self._bus, STREAM, SUBJECT, deny_delete=True, deny_purge=True)

    async def end(self) -> int:
        """The position of the last message that has been stored."""

        async def ask() -> int:
            # Every query comes this way, and nats-py's own call builds the whole configuration.
            reply = await self._bus.client.request(f"$JS.API.STREAM.INFO.{STREAM}", timeout=2)
            info = msgspec.json.decode(reply.data, type=_StreamInfo)
            if not info.state:
                raise APIError(description=str(info.error))
            return info.state.last_seq

        return await self._bus.persist(ask)

    async def verify(self, seen: Checkpoint, holder: str) -> int:
        """Checks that the log still holds what was seen, and returns where it ends now."""
        end = await self.end()
        if end < seen.position:
            raise Diverged(
                f"{holder} is at position {seen.position}, ahead of the log, which ends at {end}"
            )
        if seen.position and sha256(await self._read(seen.position)).hexdigest() != seen.digest:
            raise Diverged(f"{holder} disagrees with the log at position {seen.position}")
        return end

    async def append(
        self, last: Checkpoint, at: float, groups: Iterable[list[Event]]
    ) -> Checkpoint:
        """Stores the events after `last`, keeping each group in one message if it fits in one."""
        for events in _pack(groups):
            turn = {"version": FORMAT_VERSION, "previous": last.digest, "at": at, "events": events}
            last = await self._append(last, _encode(turn))
        return last

    async def _append(self, last: Checkpoint, message: bytes) -> Checkpoint:
        headers = {api.Header.EXPECTED_LAST_SEQUENCE.value: str(last.position)}

        async def store() -> bool:
            try:
                await self._js.publish(SUBJECT, message, headers=headers)
            except APIError as error:
                if error.err_code != _WRONG_LAST_SEQUENCE:
                    raise
                return False
            return True

        if not await self._bus.persist(store):
            # An earlier try may have landed with its acknowledgement lost. Only the log knows.
            await self.verify(last, "the scheduler")
            if await self._read(last.position + 1) != message:
                raise Superseded(f"another scheduler wrote position {last.position + 1} of the log")
        return _after(last, message)

    async def _read(self, position: int) -> bytes:
        async def get() -> bytes:
            with suppress(NotFoundError):
                return (await self._js.get_msg(STREAM, position)).data or b""
            return b""

        return await self._bus.persist(get)

    async def follow(
        self, seen: Checkpoint, holder: str
    ) -> AsyncGenerator[list[tuple[Checkpoint, Turn]], None]:
        """Every turn after `seen`, in order and for ever, in batches of whatever has arrived."""
        while True:
            await self.verify(seen, holder)
            try:
                async for messages in self._pull(seen.position + 1):
                    batch = []
                    for message in messages:
                        turn = _checked(message, seen)
                        seen = _after(seen, message)
                        batch.append((seen, turn))
                    yield batch
            except TRANSIENT as error:
                await self._bus.note(error)
                await asyncio.sleep(RETRY_PAUSE_S)

    async def _pull(self, position: int) -> AsyncGenerator[list[bytes], None]:
        """Ends at a gap or a reconnection. nats-py's ordered consumer can lose messages quietly."""
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=position,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=30,
            mem_storage=True,
        )
        async with self._bus.replies() as (inbox, replies):
            consumer = await self._js.add_consumer(STREAM, config)
            subject = f"$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{consumer.name}"
            owed = delivered = 0
            while True:
                if not owed:
                    await self._bus.client.publish(subject, _encode(_PULL), reply=inbox)
                    owed = _PULL["batch"]
                async with asyncio.timeout(_PULL_PATIENCE_S):
                    arrived = [await replies.get()]
                arrived += (replies.get_nowait() for _ in range(replies.qsize()))
                messages = []
                for reply in arrived:
                    if reply is None or _status(reply) not in ("", "408", "409"):
                        return
                    if _status(reply):  # The pull has expired, or has reached its bytes.
                        owed = 0
                        continue
                    owed, delivered = max(owed - 1, 0), delivered + 1
                    if reply.metadata.sequence.consumer != delivered:
                        return
                    messages.append(reply.data)
                if messages:
                    yield messages


async def create_stream(bus: Bus, name: str, subject: str, **options: bool) -> None:
    js = bus.client.jetstream(timeout=2)

    async def create() -> None:
        try:
            await js.stream_info(name)
        except NotFoundError:
            await js.add_stream(name=name, subjects=[subject], **options)  # type: ignore[arg-type]

    await bus.persist(create)


def _after(last: Checkpoint, message: bytes) -> Checkpoint:
    return Checkpoint(last.position + 1, sha256(message).hexdigest())


def _status(reply: Msg) -> str:
    return reply.headers.get(api.Header.STATUS, "") if reply.headers else ""


def _checked(message: bytes, before: Checkpoint) -> Turn:
    where = f"position {before.position + 1} of the log"
    try:
        turn = _decode(message)
    except msgspec.DecodeError as error:
        raise Fatal(f"{where} is damaged, or was written by a newer Shoal: {error}") from None
    if turn.version != FORMAT_VERSION:
        raise Fatal(f"{where} has format {turn.version}, and this Shoal reads {FORMAT_VERSION}")
    if turn.previous != before.digest:
        raise Diverged(f"{where} does not follow from the message before it")
    return turn


def _pack(groups: Iterable[list[Event]]) -> Iterator[list[msgspec.Raw]]:
    events: list[msgspec.Raw] = []
    room = TURN_BYTES
    for group in groups:
        encoded = [_encode(event) for event in group]
        size = sum(map(len, encoded))
        for piece in [encoded] if size < MAX_PAYLOAD * 3 // 4 else ([each] for each in encoded):
            if events and sum(map(len, piece)) > room:
                yield events
                events, room = [], TURN_BYTES
            events += map(msgspec.Raw, piece)
            room -= sum(map(len, piece))
    if events:
        yield events
