import asyncio

import asyncpg

from shoal_accounting import database
from shoal_accounting.answering import Answering
from shoal_accounting.mailer import Mailer
from shoal_accounting.projector import Projector
from shoal_bus.connection import QUERIES, Bus
from shoal_bus.log import Log

_CONNECTIONS = 8


async def serve(bus: Bus, postgres_url: str, smtp_url: str, mail_sender: str) -> None:
    projector = Projector(Log(bus), postgres_url)
    pool = await asyncpg.create_pool(
        postgres_url,
        min_size=0,
        max_size=_CONNECTIONS,
        server_settings=database.SETTINGS,
        timeout=5,
        reset=_leave_as_is,
    )
    answering = Answering(bus, projector, pool)
    try:
        async with asyncio.TaskGroup() as tasks:
            await bus.subscribe(QUERIES, lambda query: tasks.create_task(answering.answer(query)))
            tasks.create_task(Mailer(bus, projector, smtp_url, mail_sender).run())
            await projector.run()
    finally:
        pool.terminate()


async def _leave_as_is(_connection: object) -> None:
    """Queries change no setting, so a returned connection needs no round trip to reset it."""
