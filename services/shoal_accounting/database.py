"""Connections to Postgres."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from urllib.parse import urlsplit

import asyncpg

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"
Pool: TypeAlias = "asyncpg.Pool[asyncpg.Record]"

# Postgres is away, or someone has dropped what was built in it.
UNAVAILABLE = (
    OSError,
    TimeoutError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,  # From a connection whose server died between two commands.
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InvalidSchemaNameError,
    asyncpg.UndefinedTableError,
    asyncpg.UndefinedObjectError,
    asyncpg.InternalServerError,
    asyncpg.NotNullViolationError,
    asyncpg.DeadlockDetectedError,  # These three come of instances that build at the same moment.
    asyncpg.DuplicateDatabaseError,
    asyncpg.UniqueViolationError,
)

SETTINGS = {
    "application_name": "shoal",
    "synchronous_commit": "off",  # A lost commit takes its checkpoint with it, and is redone.
    "enable_seqscan": "off",  # The tables grow faster than their statistics are gathered.
    "jit": "off",
    "search_path": "shoal",
    "work_mem": "64MB",
}


def complaint(error: BaseException) -> str:
    return f"Postgres: {str(error) or 'it does not answer'}"


async def pause_before_retry(pause_s: float) -> None:
    """Unless the task was told to stop: a failure that comes meanwhile hides the cancellation."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
    await asyncio.sleep(pause_s)


async def execute_many(connection: Connection, sql: str, rows: Iterable[Sequence[object]]) -> None:
    """Cancelled as it sends, asyncpg's own awaits an answer for as long as the connection lasts."""
    sending = asyncio.create_task(connection.executemany(sql, rows))
    try:
        await asyncio.shield(sending)
    except asyncio.CancelledError:
        connection.terminate()
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)
        raise


async def watch(url: str) -> None:
    """Raises when the server falls silent, which a long statement alone would not show."""
    connection = await asyncpg.connect(url, timeout=5)
    try:
        while True:
            await asyncio.sleep(1)
            await connection.execute("SELECT", timeout=5)
    finally:
        connection.terminate()


async def connect(url: str) -> Connection:
    """Creates the database if it is missing."""
    try:
        return await asyncpg.connect(url, server_settings=SETTINGS, timeout=5)
    except asyncpg.InvalidCatalogNameError:
        name = urlsplit(url).path.removeprefix("/").replace('"', '""')
        maintenance = await asyncpg.connect(url, database="postgres", timeout=5)
        try:
            await maintenance.execute(f'CREATE DATABASE "{name}"')
        finally:
            await maintenance.close()
        return await asyncpg.connect(url, server_settings=SETTINGS, timeout=5)
