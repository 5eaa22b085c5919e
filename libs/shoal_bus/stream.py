"""A JetStream stream, through the restarts and elections of its servers."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec
from nats.js.errors import APIError, NotFoundError

from shoal_bus import subjects
from shoal_bus.connection import Bus, Fatal

_TIMEOUT_S = 2
_NO_MESSAGE = 10037
_READS_AT_ONCE = 16
# An older replica skips what it fails to store, yet counts as current, and so can be elected.
_REPLICATES_SINCE = (2, 15, 1)
# Servers wait 4 s before they elect another leader, so one with a follower this recent still leads.
_LEASE_NS = 3 * 10**9
_encode = msgspec.json.Encoder().encode


class _State(msgspec.Struct):
    last_seq: int
    subjects: dict[str, int] = {}


class _Follower(msgspec.Struct):
    active: int = 0  # Nanoseconds since it was heard from; zero for never.
    current: bool = False


class _Group(msgspec.Struct):
    leader: str = ""
    replicas: list[_Follower] = []

    @property
    def is_led(self) -> bool:
        recent = sum(0 < follower.active < _LEASE_NS for follower in self.replicas)
        return bool(self.leader) and 2 * recent >= len(self.replicas)


class _Info(msgspec.Struct):
    state: _State | None = None
    cluster: _Group | None = None
    error: dict[str, object] | None = None


class Stored(msgspec.Struct):
    seq: int
    time: datetime
    data: bytes = b""


class _Found(msgspec.Struct):
    message: Stored | None = None
    error: dict[str, object] = {}


def replicas_for(bus: Bus) -> int:
    if len(bus.credentials.servers) < 3:
        return 1
    version = bus.client.connected_server_version
    if (version.major, version.minor, version.patch) < _REPLICATES_SINCE:
        oldest = ".".join(map(str, _REPLICATES_SINCE))
        raise Fatal(f"replicated streams need nats-server {oldest} or later; older ones lose data")
    return 3


class Stream:
    def __init__(self, bus: Bus, name: str) -> None:
        self._bus, self.name = bus, name
        self._api = subjects.AUDIT_API if bus.role is subjects.Role.AUDITOR else subjects.API
        self.js = bus.client.jetstream(prefix=self._api, timeout=_TIMEOUT_S)

    async def create(self, **options: Any) -> None:
        captured = [subjects.stored_in(self.name)]

        async def create() -> None:
            replicas = replicas_for(self._bus)  # Even a stream that exists needs a safe server.
            try:
                await self.js.stream_info(self.name)
            except NotFoundError:
                await self.js.add_stream(
                    name=self.name, subjects=captured, num_replicas=replicas, **options
                )

        await self._bus.persist(create)

    async def _info(self, question: bytes = b"") -> tuple[_State, list[_Follower]]:
        async def ask() -> tuple[_State, list[_Follower]]:
            # Every query comes this way, and nats-py's own call builds the whole configuration.
            subject = f"{self._api}.STREAM.INFO.{self.name}"
            reply = await self._bus.client.request(subject, question, _TIMEOUT_S)
            info = msgspec.json.decode(reply.data, type=_Info)
            if not info.state or (info.cluster and not info.cluster.is_led):
                raise APIError(description=str(info.error or f"{self.name} has no leader"))
            return info.state, info.cluster.replicas if info.cluster else []

        return await self._bus.persist(ask)

    async def end(self) -> int:
        """The position of the last message that has been stored."""
        state, _ = await self._info()
        return state.last_seq

    async def copies(self) -> int:
        """How many servers are keeping up."""
        _, followers = await self._info()
        return 1 + sum(follower.current for follower in followers)

    async def kinds(self) -> list[str]:
        state, _ = await self._info(b'{"subjects_filter": ">"}')
        return [subject.rpartition(".")[2] for subject in state.subjects]

    async def add(self, kind: str, data: bytes) -> int:
        """At least once. Returns the position."""
        subject = subjects.stored_in(self.name, kind)
        return (await self._bus.persist(lambda: self.js.publish(subject, data))).seq

    async def _get(self, **question: object) -> Stored | None:
        async def get() -> Stored | None:
            # nats-py's own call decodes a large message several times more slowly.
            subject = f"{self._api}.STREAM.MSG.GET.{self.name}"
            reply = await self._bus.client.request(subject, _encode(question), _TIMEOUT_S)
            found = msgspec.json.decode(reply.data, type=_Found)
            if not found.message and found.error.get("err_code") != _NO_MESSAGE:
                raise APIError(description=str(found.error))
            return found.message

        return await self._bus.persist(get)

    async def read(self, position: int) -> bytes | None:
        return message.data if (message := await self._get(seq=position)) else None

    async def read_each(self, positions: Iterable[int]) -> AsyncIterator[tuple[int, bytes | None]]:
        remaining = iter(positions)
        while some := list(islice(remaining, _READS_AT_ONCE)):
            for pair in zip(some, await asyncio.gather(*map(self.read, some)), strict=True):
                yield pair

    async def last(self, kind: str) -> bytes | None:
        message = await self._get(last_by_subj=subjects.stored_in(self.name, kind))
        return message.data if message else None

    async def next(self, kind: str, position: int) -> Stored | None:
        """The first message of a kind at or after a position."""
        subject = subjects.stored_in(self.name, kind)
        return await self._get(seq=position, next_by_subj=subject)

    async def purge(self, kind: str, *, before: int | None = None, keep: int | None = None) -> None:
        subject = subjects.stored_in(self.name, kind)
        await self._bus.persist(lambda: self.js.purge_stream(self.name, before, subject, keep))

    async def delete(self, position: int) -> None:
        with suppress(APIError, TimeoutError):  # A later sweep finds what is left.
            await self.js.delete_msg(self.name, position)
