"""One connection that outlives the server's restarts, and the subjects that travel on it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from shoal_telemetry.logs import log

INBOX = "shoal.inbox"
ROLL_CALL = "shoal.roll_call"
ORDERS = "shoal.orders"  # Followed by an agent's session.
QUERIES = "shoal.queries"

MAX_PAYLOAD = 8 << 20
RETRY_PAUSE_S = 0.05

# The server, or whoever should answer, is away for now.
TRANSIENT = (errors.Error, TimeoutError)

Result = TypeVar("Result")


def usage_subject(node: str) -> str:
    """Where a node answers for live usage; with no name, where every node does."""
    return f"shoal.usage.{node.encode().hex() or '*'}"


class Fatal(Exception):
    """Going on could do harm, and a restart would not help."""


class Bus:
    def __init__(self) -> None:
        self.client = Client()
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


@asynccontextmanager
async def connect(url: str, name: str) -> AsyncIterator[Bus]:
    """Waits for the server. If the client later gives up for good, so does the caller."""
    bus, closed = Bus(), asyncio.Event()

    async def on_close() -> None:
        closed.set()

    async def on_error(error: Exception) -> None:
        await bus.note(error)

    async def watch() -> None:
        await closed.wait()
        raise ConnectionError(f"the bus closed the connection: {bus.client.last_error}")

    await bus.client.connect(
        url.split(","),
        name=name,
        error_cb=on_error,
        closed_cb=on_close,
        reconnected_cb=bus.reconnected,
        max_reconnect_attempts=-1,
        reconnect_time_wait=0.1,  # type: ignore[arg-type]
        ping_interval=10,
        pending_size=4 * MAX_PAYLOAD,
    )
    try:
        if bus.client.max_payload < MAX_PAYLOAD:
            raise Fatal(f"the NATS server needs max_payload: {MAX_PAYLOAD >> 20}MB or more")
        async with asyncio.TaskGroup() as tasks:
            watcher = tasks.create_task(watch())
            yield bus
            watcher.cancel()
    finally:
        with suppress(*TRANSIENT, OSError):
            async with asyncio.timeout(1):
                await bus.client.close()
