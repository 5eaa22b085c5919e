"""Both ends of a query. Its answer comes as numbered pages, on a subject of its own."""

import asyncio
import time
from collections.abc import AsyncIterator
from itertools import count
from math import inf

import msgspec
from nats.aio.msg import Msg
from nats.errors import NoRespondersError

from shoal_bus.calls import Unreachable
from shoal_bus.connection import RETRY_PAUSE_S, TRANSIENT, Bus, may_reply_to
from shoal_bus.log import Log
from shoal_bus.subjects import QUERIES
from shoal_messages.queries import KEEPALIVE_S, AnyQuestion, Page, Query
from shoal_messages.requests import PATIENCE_S, Caller

# All that the asker is sent stands in one line, so only so much of an answer may be on its way.
_WINDOW_BYTES = 4 << 20
_SILENCE_S = 3 * KEEPALIVE_S
_GO_ON, _ENOUGH = b"go on", b"enough"
_decode_page = msgspec.msgpack.Decoder(Page).decode


class Unwanted(Exception):
    """The asker has gone, or has stopped listening."""


class Pager:
    def __init__(self, bus: Bus, query: Msg) -> None:
        self._bus, self._query = bus, query
        self._numbers, self._room = count(), _WINDOW_BYTES if may_reply_to(query) else inf

    async def send(self, content: bytes = b"", *, last: bool = False, error: str = "") -> None:
        page = msgspec.msgpack.encode(Page(next(self._numbers), last, content, error))
        self._room -= len(content)
        if last or not content or self._room > 0:
            await self._bus.reply(self._query, page)
        elif not await self._is_wanted(page):
            raise Unwanted("the submit service did not take the rest of the answer")

    async def _is_wanted(self, page: bytes) -> bool:
        try:
            receipt = await self._bus.client.request(self._query.reply, page, _SILENCE_S)
        except NoRespondersError:
            return False
        except TRANSIENT:  # One that is silent must not keep a connection to Postgres.
            self._room = inf
            return True
        self._room = _WINDOW_BYTES
        return receipt.data == _GO_ON


class Queries:
    def __init__(self, bus: Bus) -> None:
        self._bus, self._log = bus, Log(bus)
        self._prefix = bus.client.new_inbox()
        self._subjects = (f"{self._prefix}.{number}" for number in count())
        self._open: dict[str, asyncio.Queue[bytes]] = {}

    async def start(self) -> None:
        await self._bus.client.subscribe(f"{self._prefix}.*", cb=self._receive)

    async def _receive(self, message: Msg) -> None:
        """It does not wait for a slow reader, who would then hold a connection to Postgres."""
        if queue := self._open.get(message.subject):
            queue.put_nowait(message.data)
        await self._bus.reply(message, _GO_ON if queue else _ENOUGH)

    async def pages(
        self, question: AnyQuestion, caller: Caller, trace: str, at: int, asked_at: float
    ) -> AsyncIterator[bytes]:
        """Every page, or an error: never a short answer. Asks again until the first has come."""
        try:
            async with asyncio.timeout(PATIENCE_S):
                query = msgspec.msgpack.encode(
                    Query(await self._log.end(), question, caller, trace, at)
                )
        except TimeoutError:
            raise Unreachable("the NATS server is not answering") from None
        give_up, begun = asked_at + PATIENCE_S, False
        while True:
            try:
                async for content in self._try(query):
                    begun = True
                    yield content
            except Unreachable:
                if begun or time.monotonic() > give_up:
                    raise
                await asyncio.sleep(RETRY_PAUSE_S)
            else:
                return

    async def _try(self, query: bytes) -> AsyncIterator[bytes]:
        subject = next(self._subjects)
        queue = self._open[subject] = asyncio.Queue()
        try:
            await self._bus.client.publish(QUERIES, query, reply=subject)
            for number in count():
                async with asyncio.timeout(_SILENCE_S):
                    data = await queue.get()
                if not data:  # The server's word that nobody is listening.
                    raise Unreachable("the accounting service is not running")
                page = _decode_page(data)
                if page.error or page.number != number:
                    raise Unreachable(page.error or "part of the answer was lost")
                if page.content:
                    yield page.content
                if page.last:
                    return
        except TRANSIENT:
            raise Unreachable("the accounting service is not answering") from None
        finally:
            del self._open[subject]
