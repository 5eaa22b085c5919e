"""One run of a command: who is calling, from where, and the things that its client can do."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

import msgspec
from dateutil.tz import tzstr

import shoal_client as client
from shoal_bus.fairness import in_parts
from shoal_messages.answers import Layout
from shoal_messages.jobs import JobState, User
from shoal_messages.queries import Place
from shoal_messages.requests import Caller
from shoal_submit.channel import Channel
from shoal_submit.failures import Failure, error
from shoal_syntax.moments import parse_moment
from shoal_syntax.text import from_bytes, printable, to_bytes


class Resume(msgspec.Struct, omit_defaults=True):
    """What the client holds for a restarted service. It is the client's word, so it is harmless."""

    deadline: float = 0
    job: int = 0
    offset: int | None = None  # In the file that stail prints.
    place: Place | None = None  # Among the events.
    # How far srun or salloc has got.
    owns_job: bool = False
    queued: bool = False
    granted: bool = False
    revoked: bool = False
    layout: Layout | None = None
    received: dict[int, int] = {}  # Messages, from each node.
    outcomes: dict[int, JobState] = {}  # Of the nodes that have finished.
    rounds: int | None = None  # The fewest gathers that any of those took part in.
    inputs: dict[int, int] = {}  # Pieces that all nodes have taken, in each lane.
    stdin_ended: bool = False
    interrupted: bool = False
    code: int = 0
    signal: int = 0
    abort_code: int = 0


class Call:
    def __init__(
        self,
        channel: Channel,
        greeting: list[bytes],
        user: User,
        caller: Caller,
        now: Callable[[], float],
    ) -> None:
        words, self._environment, self.limits, checkpoint = greeting
        _, command, request, folder, numbers, *self.raw_arguments = words.split(b"\0")
        self._channel, self.user, self.caller = channel, user, caller
        self.command, self.folder = from_bytes(command), from_bytes(folder)
        self.id = f"{user.uid}-{request[:16].hex()}"
        self.arguments = list(map(from_bytes, self.raw_arguments))
        self.umask, self.session, self.stdout_is_terminal, self._stderr_is_terminal = (
            int(number) & 0x7FFFFFFF for number in numbers.split()
        )
        self.resume = msgspec.json.decode(checkpoint or b"{}", type=Resume)
        self.events = channel.events
        self.now, self.began = now, now()  # By the cluster's clock.
        self.at = 0  # The past moment that the command asks about.
        self.advice: list[str] = []  # Shown on a terminal, or after an error.

    @cached_property
    def environment(self) -> dict[bytes, bytes]:
        entries = (entry.partition(b"=") for entry in self._environment.split(b"\0"))
        return {name: value for name, equals, value in entries if name and equals}

    def variable(self, name: str) -> str | None:
        value = self.environment.get(name.encode())
        return None if value is None else from_bytes(value)

    @cached_property
    def zone(self) -> tzinfo | None:
        name = self.variable("TZ")
        return None if name is None else _zone(name.removeprefix(":")[:100])

    def moment(self, text: str, *, past: bool = False) -> int:
        return parse_moment(text, datetime.fromtimestamp(self.now(), self.zone), past=past)

    def look_back(self, text: str) -> None:
        try:
            self.at = max(self.moment(text, past=True), 1)
        except ValueError as problem:
            raise error("Invalid --at specification", hint=str(problem)) from None
        if self.at > self.now():
            raise error("Invalid --at specification", hint="that time has not come yet")

    def print(self, *lines: str) -> None:
        if lines:
            self.write(("\n".join(lines) + "\n").encode())

    async def print_all(self, lines: Iterable[str]) -> None:
        """However many there are: they are made as they are needed."""
        async for part in in_parts(lines):
            self.print(*part)
            await self.keep_pace()

    def write(self, data: bytes) -> None:
        self._channel.send(client.STDOUT, data)

    def complain(self, *lines: str, end: str = "\n") -> None:
        for line in lines:
            text = printable(line.replace("{command}", self.command, 1)) + end
            self._channel.send(client.STDERR, text.encode())

    def hint(self, text: str) -> None:
        self.complain(*(f"{{command}}: hint: {line}" for line in text.splitlines()))

    def give_advice(self, always: bool = False) -> None:
        """Some tools parse both streams together, so on success they get none."""
        advice, self.advice = self.advice, []
        for text in advice if always or self._stderr_is_terminal else ():
            self.hint(text)

    def finish(self, outcome: int | Failure) -> None:
        if isinstance(outcome, Failure):
            self.complain(*outcome.lines)
            self.hint(outcome.hint)
        status = outcome.status if isinstance(outcome, Failure) else outcome
        self.give_advice(always=isinstance(outcome, Failure))
        self._channel.send(client.EXIT, b"%d" % status)
        self._channel.flush()

    def checkpoint(self, patience_s: int, last_words: str = "") -> None:
        """If this service dies, the client waits so long for another, and resumes from here."""
        self._channel.send(client.CHECKPOINT, self._state(patience_s, last_words))
        self._channel.flush()

    def _state(self, patience_s: int, last_words: str = "") -> bytes:
        return b"%d\0%s\0%s" % (patience_s, last_words.encode(), msgspec.json.encode(self.resume))

    def bundle(self, parts: list[tuple[int, bytes]], patience_s: int) -> None:
        """Output and a checkpoint in one frame. The client says when it has written them."""
        everything = (*parts, (0, self._state(patience_s)))
        self._channel.send(client.BUNDLE, b"".join(client.pack(*part) for part in everything))

    def send(self, kind: bytes, payload: bytes = b"") -> None:
        self._channel.send(kind, payload)

    def flush(self) -> None:
        self._channel.flush()

    @property
    def terminal_size(self) -> tuple[int, int]:
        return self._channel.terminal_size

    @property
    def client_left(self) -> bool:
        return self._channel.client_left

    async def keep_pace(self) -> None:
        await self._channel.keep_pace()

    async def drained(self) -> None:
        await self._channel.drained()

    async def read(self, path: str, limit: int) -> bytes:
        """A file as the caller sees it, or standard input if there is no path. Raises OSError."""
        path = "" if path == "/dev/stdin" else path
        return await self._ask(client.READ_ONCE, b"%d\0%s" % (limit, to_bytes(path)))

    async def read_at(self, path: str, offset: int, limit: int) -> tuple[int, bytes]:
        """The file's size, and some of its bytes."""
        reply = await self._ask(client.READ_AT, b"%d\0%d\0%s" % (offset, limit, to_bytes(path)))
        size, _, data = reply.partition(b"\0")
        return int(size), data

    async def redirect(self, descriptor: int, path: str) -> bool:
        """Whether the client has taken this name as its own end of one of the tasks' streams."""
        return bool(await self._ask(client.REDIRECT, b"%d\0%s" % (descriptor, to_bytes(path))))

    async def read_line(self) -> str:
        return from_bytes(await self._ask(client.READ_LINE, b""))

    async def save(self, path: str, content: bytes) -> None:
        await self._ask(client.WRITE, to_bytes(path) + b"\0" + content)

    async def _ask(self, kind: bytes, payload: bytes) -> bytes:
        self._channel.send(kind, payload)
        outcome, reply = await self._channel.receive()
        if outcome == client.FAILURE:
            raise OSError(from_bytes(reply))
        return reply


@lru_cache(maxsize=64)
def _zone(name: str) -> tzinfo:
    """TZ names a zone or spells out a rule. As in the C library, anything else means UTC."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name.rpartition("zoneinfo/")[2])
    with suppress(ValueError):
        return tzstr(name, posix_offset=True)
    return UTC
