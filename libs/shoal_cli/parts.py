"""The six processes of a one-host cluster, and how to start each."""

import os
import pwd
import random
import re
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from shoal_bus.credentials import Credentials
from shoal_bus.server import nats_conf
from shoal_bus.subjects import Role
from shoal_cli import durability
from shoal_cli.folder import CannotStart, Folder, write_private
from shoal_cli.serve import NO_MONITOR

SERVICES = (Role.SCHEDULER, Role.ACCOUNTING, Role.SUBMIT, Role.AGENT)

_SYNC_SETTING_SINCE = (2, 10)
# Only root can take a low port while the server restarts. The others are below the range that the
# kernel hands to outgoing connections.
_ROOT_PORTS, _USER_PORTS = range(700, 990), range(20_000, 32_000)
_POSTGRES_SETTINGS = (
    "listen_addresses=",
    "max_connections=30",
    "max_parallel_workers_per_gather=0",
    "max_wal_senders=0",
    "wal_level=minimal",
    "autovacuum_naptime=10s",
)


class Part(Struct):
    name: str
    argv: list[str]
    popen_options: dict[str, Any]
    stop_signal: signal.Signals = signal.SIGTERM
    prepare: Callable[[], None] = lambda: None


class Servers(Struct):
    nats: Path
    postgres: Path  # The folder of its programs.


def find_servers() -> Servers:
    search = f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin"
    nats = shutil.which("nats-server", path=search)
    debians = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3])
    )
    initdb = debians[-1] if debians else shutil.which("initdb", path=search)
    if nats and initdb:
        return Servers(Path(nats), Path(initdb).resolve().parent)
    missing = [name for name, found in (("nats-server", nats), ("postgresql", initdb)) if not found]
    sudo = "" if os.geteuid() == 0 else "sudo "
    install = f"{sudo}apt-get install {' '.join(missing)}"
    raise CannotStart(f"cannot find {' or '.join(missing)}; install with: {install}")


def nats_part(folder: Folder, servers: Servers, must_be_durable: bool) -> Part:
    """Also writes new credentials for each role."""
    banner = subprocess.run([servers.nats, "-v"], capture_output=True, text=True, check=True).stdout
    can_sync = tuple(map(int, re.findall(r"\d+", banner)[:2])) >= _SYNC_SETTING_SINCE
    durable = can_sync or durability.make_synchronous(folder.store)
    if must_be_durable and (not durable or durability.is_in_memory(folder.store)):
        raise CannotStart(
            f"{folder.store} cannot be made synchronous, so a power cut could lose jobs\n"
            "choose a --dir on ext4 or XFS, or on any disk with nats-server 2.10 or later"
        )
    address, passwords = f"127.0.0.1:{claim_port()}", {role: secrets.token_hex(24) for role in Role}
    store = {"store_dir": str(folder.store), "max_file_store": _room_for(folder.store)}
    store |= {"sync_interval": "always"} if can_sync else {}
    conf = nats_conf(passwords, listen=address, ports_file_dir=str(folder.logs), jetstream=store)
    write_private(folder.nats_conf, conf)
    for role, password in passwords.items():
        held = Credentials(f"nats://{role}:{password}@{address}")
        write_private(folder.credentials(role), msgspec.json.encode(held).decode())
    return Part("nats", [str(servers.nats), "-c", str(folder.nats_conf)], {"env": {}})


def _room_for(store: Path) -> int:
    """The server's own limit leaves out what it has stored, which can then be past that limit."""
    stored = sum(path.stat().st_size for path in store.rglob("*"))
    return stored + shutil.disk_usage(store).free * 3 // 4


def nats_is_listening(folder: Folder, pid: int) -> bool:
    """By the server's own word: another process on the port must not get the password."""
    return any(folder.logs.glob(f"*_{pid}.ports"))


def claim_port() -> int:
    """This process keeps its UDP twin, so no other cluster takes it while the server is away."""
    ports = random.sample(_ROOT_PORTS, 100) if os.geteuid() == 0 else []
    for port in ports + random.sample(_USER_PORTS, 100):
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            claim.detach()
            return port
    raise CannotStart("no port is free on 127.0.0.1")


def postgres_part(folder: Folder, servers: Servers, must_be_durable: bool) -> tuple[Part, str]:
    """It listens only on a socket in a private folder, so it needs no password."""
    account: dict[str, Any] = {}
    folder.postgres.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() == 0:  # Postgres will not run as root.
        try:
            entry = pwd.getpwnam("postgres")
        except KeyError:
            raise CannotStart("root needs an account for Postgres: useradd -r postgres") from None
        account = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
        os.chown(folder.postgres, entry.pw_uid, entry.pw_gid)
    # By descriptor, as that account may not be able to enter the folders above.
    descriptor = os.open(folder.postgres, os.O_RDONLY)
    home = f"/proc/self/fd/{descriptor}"
    options: dict[str, Any] = account | {
        "pass_fds": [descriptor],
        "env": {"LC_ALL": "C"},
        "cwd": "/",
    }
    data, draft = folder.postgres / "data", folder.postgres / "new"
    major = subprocess.run(
        [servers.postgres / "postgres", "-V"], capture_output=True, text=True, check=True
    )

    def prepare() -> None:
        with suppress(FileNotFoundError):
            if f") {(data / 'PG_VERSION').read_text().strip()}." in major.stdout:
                return
        for stale in (data, draft):  # From another Postgres. The log has all that it held.
            shutil.rmtree(stale, ignore_errors=True)
        initdb = [f"{servers.postgres}/initdb", "-D", f"{home}/new", "-Ushoal", "-Atrust", "-EUTF8"]
        argv = [*initdb, *([] if must_be_durable else ["--no-sync"])]
        done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
        if done.returncode:
            raise CannotStart(f"initdb failed: {done.stderr.strip()}")
        draft.rename(data)

    argv = [str(servers.postgres / "postgres"), "-D", f"{home}/data", "-k", home]
    argv += (f"--{setting}" for setting in _POSTGRES_SETTINGS)
    part = Part("postgres", argv, options, signal.SIGINT, prepare)
    return part, f"postgresql://shoal@/shoal?port=5432&host={quote(str(folder.postgres))}"


def service_parts(folder: Folder, conf: Path | None, postgres_url: str) -> list[Part]:
    settings = {
        "SHOAL_MONITOR": NO_MONITOR,
        "SHOAL_POSTGRES_URL": postgres_url,
        "SHOAL_SOCKET": str(folder.socket),
        "SHOAL_SPOOL": str(folder.spool),
        "SHOAL_COMMANDS": str(folder.commands),
        "SHOAL_NODES": "ALL",
        "SHOAL_CONF": str(conf or ""),
    }
    if uid := os.geteuid():
        settings |= {"SHOAL_PRIVATE": "1", "SHOAL_ADMIN": str(uid)}
        with suppress(KeyError):
            settings["SHOAL_ADMIN"] = pwd.getpwuid(uid).pw_name
    lines = (f"export {name}={shlex.quote(value)}\n" for name, value in settings.items())
    write_private(folder.settings, "".join(lines))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    inherited.pop("SHOAL_NATS_URL", None)
    return [
        Part(
            role,
            [sys.executable, "-m", "shoal_cli", "serve", role],
            {
                "env": inherited | settings | {"SHOAL_CREDENTIALS": str(folder.credentials(role))},
                "cwd": "/",
            },
        )
        for role in SERVICES
    ]
