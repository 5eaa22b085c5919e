"""Looking at a cluster's NATS and Postgres from outside."""

import asyncio
import json
import select
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg
import nats

from harness.cluster import eventually
from shoal_bus.connection import connect
from shoal_bus.credentials import Credentials


def connected(cluster, role):
    """With Shoal's own bus code, as that service."""
    return connect(Credentials.read(cluster.root / f"{role}.json", role), role)


def on_bus(cluster, work, role="operator", **options):
    """Runs `work` with a plain NATS client."""

    async def run():
        client = await nats.connect(cluster.nats_url(role), **options)
        try:
            return await work(client)
        finally:
            await client.close()

    return asyncio.run(run())


def log_messages(cluster):
    async def read(client):
        js = client.jetstream()
        end = (await js.stream_info("LOG")).state.last_seq
        return [(await js.get_msg("LOG", position)).data for position in range(1, end + 1)]

    return on_bus(cluster, read)


def change_log(cluster, **settings):
    async def change(client):
        js = client.jetstream()
        await js.update_stream((await js.stream_info("LOG")).config, **settings)

    on_bus(cluster, change)


def events(cluster):
    return [event for message in log_messages(cluster) for event in json.loads(message)["events"]]


def sql(cluster, statement, database=None):
    async def execute():
        connection = await asyncpg.connect(cluster.setting("POSTGRES_URL"), database=database)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()
        return True

    def has_run():
        with suppress(asyncpg.DeadlockDetectedError):  # With accounting. Either may be the loser.
            return asyncio.run(execute())

    eventually(has_run)


class LossyLink:
    """A TCP relay to NATS that loses the first delivery whose body holds some bytes."""

    def __init__(self, url):
        self._target = urlsplit(url)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._target.port}", f":{self._listener.getsockname()[1]}")
        self.lose = None
        self.lost = 0
        threading.Thread(target=self._relay, daemon=True).start()

    def _relay(self):
        with (
            suppress(OSError),
            self._listener,
            self._listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", self._target.port)) as server,
        ):
            pending = b""
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                if source is client:
                    server.sendall(data)
                else:
                    pending = self._forward(pending + data, client)

    def _forward(self, data, client):
        while (line_end := data.find(b"\r\n")) >= 0:
            words = data[:line_end].split()
            end = line_end + 2 + (int(words[-1]) + 2 if words[0] in (b"MSG", b"HMSG") else 0)
            if len(data) < end:
                break
            if self.lose and self.lose in data[line_end:end]:
                self.lose, self.lost = None, self.lost + 1
            else:
                client.sendall(data[:end])
            data = data[end:]
        return data
