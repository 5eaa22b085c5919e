"""A step's channel, from a node's side: numbered output, input in turn, and all-gather."""

import time
from collections import deque
from collections.abc import Callable

import msgspec

from shoal_agent.reactor import Reactor
from shoal_agent.wire import encode
from shoal_messages import streams as s

_WINDOW_BYTES, _LEAST_WINDOW_BYTES = 4 << 20, 256 << 10
_REPEAT_S = 0.25
_decode = msgspec.msgpack.Decoder(s.ToNodes).decode

Gathered = Callable[[list[bytes]], None]


class Relay:
    def __init__(
        self, reactor: Reactor, publish: Callable[[str, bytes], None], node: int, nodes: int
    ) -> None:
        """`publish` takes `out` for srun or `in` for every node, and may lose the message."""
        self._reactor, self._publish, self._node, self._nodes = reactor, publish, node, nodes
        self._window_bytes = max(_WINDOW_BYTES // nodes, _LEAST_WINDOW_BYTES)
        self._unwritten: deque[bytes] = deque()
        self._unwritten_bytes = self._sent = 0
        self._heard_at = self._quiet_until = time.monotonic()
        self._wanted = [0 for _ in s.LANES]
        self._busy_lanes: set[int] = set()
        self._rounds: dict[int, dict[int, bytes]] = {}
        self._given: list[bytes] = []
        self._gathering: dict[int, Gathered] = {}
        self._all_finished = self._repeating = False
        # Set once the tasks have started.
        self.on_input: Callable[[int, bytes], None] | None = None
        self.on_deserted: Callable[[], None] = lambda: None
        self.on_resize: Callable[[int, int], None] = lambda *_: None

    @property
    def full(self) -> bool:
        return self._unwritten_bytes >= self._window_bytes

    @property
    def drained(self) -> bool:
        return not self._unwritten

    @property
    def rounds(self) -> int:
        return len(self._given)

    @property
    def needed_by_others(self) -> bool:
        """Another node may yet ask again for its part of a gather."""
        return bool(self._given) and self._nodes > 1 and not self._all_finished

    def greet(self) -> None:
        if self.on_input:
            self._publish("out", encode(s.Taken(self._node, self._wanted)))

    def catch_up(self) -> None:
        """An agent has come, and whatever was published without one is lost."""
        self.greet()
        for data in self._unwritten:
            self._publish("out", data)
        self._repeat_gathers()

    def send(self, output: s.Output) -> None:
        if self.drained:
            self._heard_at = time.monotonic()
        output.number, self._sent = self._sent, self._sent + 1
        self._unwritten.append(data := encode(output))
        self._unwritten_bytes += len(data)
        self._publish("out", data)
        self._keep_repeating()

    def took(self, lane: int) -> None:
        """Call when the last piece of input has been passed on."""
        if lane in self._busy_lanes:
            self._busy_lanes.remove(lane)
            self._wanted[lane] += 1
            self.greet()

    def gather(self, data: bytes, done: Gathered) -> None:
        number = len(self._given)
        self._given.append(data)
        self._gathering[number] = done
        if self._nodes > 1:
            self._publish("in", encode(s.Gather(number, self._node, data)))
            self._keep_repeating()
        self._collect(s.Gather(number, self._node, data))

    def receive(self, data: bytes) -> None:
        match message := _decode(data):
            case s.Ack():
                self._acknowledge(message)
            case s.Input(lane, number, piece) if number == self._wanted[lane]:
                if self.on_input and lane not in self._busy_lanes:
                    self._busy_lanes.add(lane)
                    self.on_input(lane, piece)
            case s.Input():
                self.greet()
            case s.Resize(rows, columns):
                self.on_resize(rows, columns)
            case s.Left(rounds) if any(number >= rounds for number in self._gathering):
                self.on_deserted()
            case s.Gather(number, node, _, repeat) if node != self._node:
                # Every node hears an answer, so one serves all who ask at about the same time.
                if repeat and number < len(self._given) and time.monotonic() > self._quiet_until:
                    self._quiet_until = time.monotonic() + _REPEAT_S * self._nodes / 1000
                    self._publish("in", encode(s.Gather(number, self._node, self._given[number])))
                self._collect(message)

    def _acknowledge(self, ack: s.Ack) -> None:
        self._all_finished |= ack.last
        written = self._sent if ack.last else ack.written
        while len(self._unwritten) > self._sent - written:
            self._unwritten_bytes -= len(self._unwritten.popleft())
            self._heard_at = time.monotonic()
        if (start := ack.resend_from) is not None:
            for number, data in enumerate(self._unwritten, self._sent - len(self._unwritten)):
                if number >= start:
                    self._publish("out", data)

    def _collect(self, part: s.Gather) -> None:
        if part.round < len(self._given) and part.round not in self._gathering:
            return
        parts = self._rounds.setdefault(part.round, {})
        parts[part.node] = part.data
        if len(parts) == self._nodes:
            del self._rounds[part.round]
            self._gathering.pop(part.round)([parts[node] for node in range(self._nodes)])

    def _keep_repeating(self) -> None:
        if not self._repeating:
            self._repeating = True
            self._reactor.after(_REPEAT_S, self._repeat)

    def _repeat(self) -> None:
        self._repeating = False
        if self._unwritten and time.monotonic() > self._heard_at + _REPEAT_S:
            self._publish("out", encode(s.Waiting(self._node, self._sent)))
        self._repeat_gathers()
        if self._unwritten or self._gathering:
            self._keep_repeating()

    def _repeat_gathers(self) -> None:
        for number in self._gathering:
            self._publish("in", encode(s.Gather(number, self._node, self._given[number], True)))
