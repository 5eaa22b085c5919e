"""Listens on the Unix socket, and runs a command for each client that connects."""

import asyncio
import fcntl
import gc
import os
from functools import partial
from pathlib import Path

import shoal_client as client
from shoal_bus.calls import Unreachable
from shoal_bus.connection import Bus, Fatal
from shoal_messages.requests import PATIENCE_S
from shoal_submit import identity
from shoal_submit.call import Call
from shoal_submit.catalogue import COMMANDS
from shoal_submit.channel import Channel
from shoal_submit.cluster import Backend, Cluster
from shoal_submit.failures import Failure, error
from shoal_telemetry.logs import log
from shoal_telemetry.traces import Tracer

_GREETING_FRAMES = 4


async def serve(bus: Bus, socket: Path, only_owner: bool) -> None:
    backend = Backend(bus)
    await backend.queries.start()
    socket.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(f"{socket}.lock", os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Fatal(f"another submit service is using {socket}") from None
        attend = partial(_attend, backend, Tracer("submit"))
        # Under another name until it is ready, so that a client never finds it missing or closed.
        draft = socket.with_suffix(".new")
        server = await asyncio.get_running_loop().create_unix_server(
            lambda: Channel(attend), draft, backlog=4096
        )
        draft.chmod(0o600 if only_owner else 0o666)
        draft.replace(socket)
        gc.freeze()
        log.info("listening", socket=str(socket))
        try:
            await asyncio.Event().wait()
        finally:
            server.close()


async def _attend(backend: Backend, tracer: Tracer, channel: Channel) -> None:
    try:
        async with asyncio.timeout(PATIENCE_S):
            greeting = [(await channel.receive())[1] for _ in range(_GREETING_FRAMES)]
        if not greeting[0].startswith(client.VERSION + b"\0"):
            raise ValueError("the command is from another version of Shoal")
        call = Call(channel, greeting, *await identity.identify(channel.uid, channel.gid))
    except (TimeoutError, ValueError) as problem:
        channel.send(client.STDERR, f"shoal: error: bad greeting: {problem}\n".encode())
        channel.send(client.EXIT, b"1")
        channel.flush()
        return
    with tracer.span(call.command, call.variable("TRACEPARENT") or "") as trace:
        try:
            call.finish(await _run(call, Cluster(backend, call, trace)))
        except Failure as failure:
            call.finish(failure)
        except Unreachable as cause:
            call.finish(
                Failure(client.contact_error(call.command), hint=f"{cause}; see `shoal status`")
            )
        except Exception:
            log.exception("a command failed", command=call.command, trace=trace)
            call.finish(error("internal error", hint=f"the submit service's log has trace {trace}"))


async def _run(call: Call, cluster: Cluster) -> int:
    if not (command := COMMANDS.get(call.command)):
        raise error("this cluster's Shoal has no such command")
    values, operands = command.parse(call.arguments)
    if text := command.about(values):
        call.print(text)
        return 0
    return await command.run(call, cluster, values, operands)
