"""`shoal serve`: one service, alone. Each imports only its own package, to start quickly."""

import gc
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shoal_client import SYSTEM_SOCKET
from shoal_config.detect import short_hostname

if TYPE_CHECKING:
    from shoal_bus.connection import Bus

FATAL = 78  # The exit status after which a restart would not help.

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Run one service alone.")


def _setting(name: str, help: str) -> object:
    return typer.Option(f"--{name.lower().replace('_', '-')}", envvar=f"SHOAL_{name}", help=help)


Nats = Annotated[
    str,
    _setting(
        "NATS_URL", "nats://USER:PASSWORD@HOST:PORT. Prefer the variable, which ps does not show."
    ),
]
Level = Annotated[str, _setting("LOG_LEVEL", "debug, info, warning or error.")]


@app.command()
def submit(
    nats_url: Nats,
    socket: Annotated[Path, _setting("SOCKET", "Where to listen.")] = Path(SYSTEM_SOCKET),
    private: Annotated[bool, _setting("PRIVATE", "Serve only the user who runs it.")] = False,
    log_level: Level = "info",
) -> None:
    """Serve the Slurm commands on this host."""
    from shoal_submit.service import serve

    _run("submit", nats_url, log_level, lambda bus: serve(bus, socket, private))


@app.command()
def scheduler(
    nats_url: Nats,
    conf: Annotated[
        Path | None, _setting("CONF", "A slurm.conf. Without one: this machine.")
    ] = None,
    admin: Annotated[str, _setting("ADMIN", "An administrator, in place of SlurmUser.")] = "",
    log_level: Level = "info",
) -> None:
    """Make the cluster's decisions."""
    from shoal_scheduler.service import serve

    _run("scheduler", nats_url, log_level, lambda bus: serve(bus, conf, admin))


@app.command()
def agent(
    nats_url: Nats,
    nodes: Annotated[str, _setting("NODES", "Its nodes' names, or ALL.")] = short_hostname(),
    spool: Annotated[Path, _setting("SPOOL", "Its own folder.")] = Path("/var/spool/shoal"),
    socket: Annotated[str, _setting("SOCKET", "The submit service that jobs should use.")] = "",
    commands: Annotated[str, _setting("COMMANDS", "A folder to keep on jobs' PATH.")] = "",
    cgroup: Annotated[str, _setting("CGROUP", "A cgroup v2 folder to confine jobs in.")] = "",
    log_level: Level = "info",
) -> None:
    """Run jobs on this host."""
    from shoal_agent.service import serve

    names = "" if nodes.upper() == "ALL" else nodes
    _run(
        "agent", nats_url, log_level, lambda bus: serve(bus, names, spool, socket, commands, cgroup)
    )


@app.command()
def accounting(
    nats_url: Nats,
    postgres_url: Annotated[
        str, _setting("POSTGRES_URL", "postgresql://USER:PASSWORD@HOST/DATABASE.")
    ],
    smtp_url: Annotated[
        str, _setting("SMTP_URL", "smtp, smtp+starttls or smtps. Without it: MailProg.")
    ] = "",
    mail_from: Annotated[
        str, _setting("MAIL_FROM", "The sender of mail by SMTP.")
    ] = f"shoal@{short_hostname()}",
    log_level: Level = "info",
) -> None:
    """Answer queries from Postgres, and deliver mail."""
    from shoal_accounting.service import serve

    if smtp_url and smtp_url.partition("://")[0] not in ("smtp", "smtp+starttls", "smtps"):
        raise typer.BadParameter(
            "start it with smtp://, smtp+starttls:// or smtps://", param_hint="--smtp-url"
        )
    _run(
        "accounting", nats_url, log_level, lambda bus: serve(bus, postgres_url, smtp_url, mail_from)
    )


def _run(name: str, nats_url: str, level: str, serve: "Callable[[Bus], Awaitable[None]]") -> None:
    import asyncio

    import uvloop

    from shoal_bus.connection import Fatal, connect
    from shoal_telemetry.logs import configure_logs, log

    async def until_told_to_stop() -> None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            async with connect(nats_url, name) as bus:
                await serve(bus)

    configure_logs(name, level)
    gc.set_threshold(20_000, 20, 50)  # Most objects here die by reference count.
    try:
        uvloop.run(until_told_to_stop())
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        is_fatal = isinstance(cause, Fatal)
        log.error(f"stopped: {cause}", exc_info=not is_fatal)
        raise typer.Exit(FATAL if is_fatal else 1) from None
