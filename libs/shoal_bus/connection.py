"""One connection that outlives its servers' restarts."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from nats import errors
from nats.aio.client import DEFAULT_PING_INTERVAL, Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from shoal_bus.clock import Clock
from shoal_bus.credentials import Credentials
from shoal_bus.server import MAX_PAYLOAD
from shoal_bus.subjects import REPLIES, ROLL_CALL, Role
from shoal_telemetry.logs import log

RETRY_PAUSE_S = 0.05
_QUIET_S, _PONG_PATIENCE_S = 7, 6
_LOOPBACK = ("127.0.0.1", "::1", "localhost")

# The server, or whoever should answer, is away for now.
TRANSIENT = (errors.Error, TimeoutError)

Result = TypeVar("Result")


class Fatal(Exception):
    """Going on could do harm, and a restart would not help."""


def root_cause(error: BaseException) -> BaseException:
    return root_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def may_reply_to(request: Msg) -> bool:
    """Only to an inbox: the server lets a sender name any subject, even the log's."""
    return request.reply.startswith(f"{REPLIES}.")


class _Client(Client):
    async def request(self, *arguments: Any, **options: Any) -> Msg:
        """Python 3.11's wait_for loses a cancellation that comes with the reply."""
        task = asyncio.current_task()
        assert task
        before = task.cancelling()
        try:
            return await super().request(*arguments, **options)
        finally:
            if task.cancelling() > before:
                raise asyncio.CancelledError


class Bus:
    def __init__(self, credentials: Credentials, role: Role) -> None:
        self.credentials, self.role = credentials, role
        self.client: Client = _Client()
        self.clock = Clock(self.client)
        self.on_reconnect: list[Callable[[], object]] = []
        self._last_error = ""

    async def subscribe(
        self, subject: str, receive: Callable[[Msg], object], queue: str = ""
    ) -> Subscription:
        async def callback(message: Msg) -> None:
            receive(message)

        return await self.client.subscribe(subject, queue, callback)

    async def unsubscribe(self, subscription: Subscription) -> None:
        with suppress(*TRANSIENT):
            await subscription.unsubscribe()

    async def send(self, subject: str, data: bytes) -> None:
        """At most once. Whoever needs the message asks again, or reconciles on reconnecting."""
        if self.client.is_connected:
            with suppress(*TRANSIENT):
                await self.client.publish(subject, data)

    async def reply(self, request: Msg, data: bytes) -> None:
        if may_reply_to(request):
            await self.send(request.reply, data)

    async def keep_time(self) -> None:
        self.on_reconnect.append(self.clock.doubt)
        await self.subscribe(ROLL_CALL, lambda _: self.clock.doubt())
        await self.clock.keep()

    @asynccontextmanager
    async def replies(self) -> AsyncIterator[tuple[str, asyncio.Queue[Msg | None]]]:
        """A subject for a stream of replies, and their queue. None marks a reconnection."""
        queue: asyncio.Queue[Msg | None] = asyncio.Queue()

        def interrupt() -> None:
            queue.put_nowait(None)

        subject = self.client.new_inbox()
        subscription = await self.client.subscribe(subject, cb=queue.put)
        self.on_reconnect.append(interrupt)
        try:
            yield subject, queue
        finally:
            self.on_reconnect.remove(interrupt)
            await self.unsubscribe(subscription)

    async def persist(self, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Repeats an idempotent call until it is answered. Callers bound it with a timeout."""
        while True:
            if self.client.is_connected:
                try:
                    return await attempt()
                except TRANSIENT as error:
                    await self.note(error)
            await asyncio.sleep(RETRY_PAUSE_S)

    async def note(self, error: Exception) -> None:
        if repr(error) != self._last_error:
            self._last_error = repr(error)
            log.warning("bus error", error=self._last_error)

    async def reconnected(self) -> None:
        self._last_error = ""
        log.info("reconnected to the bus")
        for callback in list(self.on_reconnect):
            callback()


def _tls(credentials: Credentials) -> ssl.SSLContext | None:
    """A password leaves this host only under TLS."""
    urls = map(urlsplit, credentials.servers)
    if all(url.scheme == "nats" and url.hostname in _LOOPBACK for url in urls):
        return None
    return ssl.create_default_context(cadata=credentials.authority or None)


async def _ping_when_quiet(client: Client) -> None:
    """A server that falls silent is left within 20 s."""
    while True:
        received = client.stats["in_msgs"]
        await asyncio.sleep(_QUIET_S)
        if client.is_connected and client.stats["in_msgs"] == received:
            reconnections = client.stats["reconnects"]
            try:
                await client.flush(_PONG_PATIENCE_S)
            except TRANSIENT:
                if client.stats["reconnects"] == reconnections:
                    await client.force_reconnect()


@asynccontextmanager
async def connect(credentials: Credentials, role: Role) -> AsyncIterator[Bus]:
    """Waits for the server. If the client later gives up for good, so does the caller."""
    bus, closed = Bus(credentials, role), asyncio.Event()

    async def on_close() -> None:
        closed.set()

    async def watch() -> None:
        await closed.wait()
        raise ConnectionError(f"the bus closed the connection: {bus.client.last_error}")

    await bus.client.connect(
        credentials.servers,
        name=role,
        tls=_tls(credentials),
        inbox_prefix=f"{REPLIES}.{role}",
        error_cb=bus.note,
        closed_cb=on_close,
        reconnected_cb=bus.reconnected,
        max_reconnect_attempts=-1,
        reconnect_time_wait=0.1,  # type: ignore[arg-type]
        # A silent server is left after 4 s. Agents, of which there are thousands, ping sparingly.
        ping_interval=DEFAULT_PING_INTERVAL if role is Role.AGENT else 1,
        max_outstanding_pings=3,
        pending_size=4 * MAX_PAYLOAD,
    )
    try:
        if bus.client.max_payload < MAX_PAYLOAD:
            raise Fatal(f"the NATS server needs max_payload: {MAX_PAYLOAD >> 20}MB or more")
        async with asyncio.TaskGroup() as tasks:
            watchers = [tasks.create_task(watch())]
            if role is Role.AGENT:
                watchers.append(tasks.create_task(_ping_when_quiet(bus.client)))
            yield bus
            for watcher in watchers:
                watcher.cancel()
    finally:
        with suppress(*TRANSIENT, OSError):
            async with asyncio.timeout(1):
                await bus.client.close()
