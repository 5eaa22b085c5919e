"""Where jobs fit over time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from struct import Struct
from typing import Any, NamedTuple

from shoal_placement._core import ffi, lib
from shoal_placement.pool import Load, NodeSet, Pool, Request, Slice

EXACT_WORK = 1_000_000
_START = Struct("Q")
_START_BYTES, _NODE_BYTES = _START.size, ffi.sizeof("uint32_t")


class Barrier(NamedTuple):
    nodes: NodeSet
    start: int
    end: int


class Stock(NamedTuple):
    stock: int
    wanted: int
    total: int


class Way(NamedTuple):
    booking: bytes  # Where the job now fits, though it is not booked. Empty if no way was found.
    moved: dict[int, bytes]  # The bookings that may have changed, by their order in the plan.
    work: int


class Wish:
    """A request, with all else that limits when and where it can be met."""

    def __init__(
        self,
        request: Request,
        within: NodeSet = -1,
        barriers: Sequence[Barrier] = (),
        stocks: Sequence[Stock] = (),
    ) -> None:
        pool, demand = request.pool, request.demand
        self.request = request
        self.suitable: NodeSet = request.suitable & within
        if demand.required.bit_count() >= demand.max_nodes:
            self.suitable &= demand.required
        fenced = [(pool.words(nodes), start, end) for nodes, start, end in barriers]
        fields = {
            "request": request.handle,
            "suitable": pool.words(self.suitable),
            "least_nodes": pool.least_nodes(demand),
            "barriers": ffi.new("place_barrier[]", fenced),
            "barrier_count": len(barriers),
            "stocks": ffi.new("place_stock[]", stocks),
            "stock_count": len(stocks),
        }
        self.handle = ffi.new("place_wish *", fields)
        self._pointed_at = fields, fenced


def booked_start(booking: bytes) -> int:
    start: int = _START.unpack_from(booking)[0]
    return start


def booked_nodes(booking: bytes) -> Sequence[int]:
    return memoryview(booking)[_START_BYTES:].cast("I")


class Plan:
    def __init__(self, pool: Pool, stocks: int = 0, base: "Plan | None" = None) -> None:
        self._pool, self._stocks, self._base = pool, stocks, base
        plan = lib.place_plan_create(pool.handle, stocks, base.handle if base else ffi.NULL)
        if not plan:
            raise MemoryError
        self.handle: Any = ffi.gc(plan, lib.place_plan_destroy)
        self.outcome: Any = ffi.new("place_outcome *")  # Of the last search.
        self._out = self.outcome, pool.shares_out, pool.gres_out
        self._booking = ffi.new("char[]", _START_BYTES + _NODE_BYTES * pool.size)
        self._booking_bytes: Any = ffi.buffer(self._booking)
        self._moved = ffi.new("size_t[]", lib.PLACE_MAX_MOVES)
        self._usable, self._available = pool.everything, pool.words(pool.everything)
        self.reset()

    def branch(self) -> "Plan":
        return Plan(self._pool, self._stocks, base=self)

    def reset(self, exact_work: int = EXACT_WORK) -> None:
        """Drops its bookings. After a look at so many nodes, it books each job on a sample."""
        lib.place_plan_reset(self.handle, exact_work)
        self.outcome.work = 0
        self._wishes: list[Wish] = []  # Of its bookings. The core does not keep them alive.
        self._missed: dict[int, int] = {}  # The CPUs of the uses that were kept from it.

    def use_only(self, available: NodeSet) -> None:
        if available is not self._usable:  # Comparing large sets takes a while.
            if available != self._usable:
                self._available = self._pool.words(available)
            self._usable = available

    def hold(
        self,
        part: Slice,
        until: int,
        sign: int = 1,
        seen_by: Sequence["Plan"] = (),
        kept_from: Sequence["Plan"] = (),
    ) -> None:
        """Adds a use from now on, or takes it away. Name every branch that has bookings."""
        node, gres = part.node, part.gres
        if not 0 <= node < self._pool.size + self._stocks or len(gres) != self._pool.gres_kinds:
            raise ValueError(f"{part} is not a slice of this plan")
        for plan in kept_from:
            if not lib.place_plan_detach(plan.handle, node):
                raise MemoryError
            if sign > 0:
                plan._missed[node] = plan._missed.get(node, 0) + part.cpus
        share = ffi.new("place_share *", part[:-1])
        for plan in (self, *seen_by):
            if not lib.place_plan_hold(plan.handle, share, gres, until, sign):
                raise MemoryError

    def has_missed_any(self, slices: Sequence[Slice]) -> bool:
        """Whether a use of one of their nodes has been kept from it."""
        return any(part.node in self._missed for part in slices)

    def missed_of(self, stock: int) -> int:
        return self._missed.get(self._pool.size + stock, 0)

    def stock_slice(self, stock: int, count: int) -> Slice:
        return Slice(self._pool.size + stock, 0, count, False, 0, [0] * self._pool.gres_kinds)

    def now(self, load: Load, wish: Wish, now: int, duration_s: int) -> bool:
        """Whether the job can start without getting in the way of a booking. Books nothing."""
        lib.place_plan_now(
            self.handle, load.handle, wish.handle, self._available, now, duration_s, *self._out
        )
        return bool(self.outcome.count)

    def later(self, wish: Wish, not_before: int, duration_s: int, former: bytes = b"") -> bytes:
        """Books the job and returns the booking, which is empty if it never fits.

        It keeps a `former` booking if that still fits and no earlier one is found.
        """
        outcome, shares, gres = self._out
        size = lib.place_plan_later(
            self.handle, wish.handle, self._available, not_before, duration_s,
            former, len(former), self._booking, outcome, shares, gres,
        )  # fmt: skip
        if size < 0:
            raise MemoryError
        self._wishes.append(wish)
        packed: bytes = self._booking_bytes[:size]
        return packed

    @contextmanager
    def without(self, bookings: range) -> Iterator[None]:
        """These, counted from the first, are in nobody's way meanwhile. Book nothing until then."""
        self._lift(bookings, lifted=True)
        yield
        self._lift(bookings, lifted=False)

    def _lift(self, bookings: range, *, lifted: bool) -> None:
        if not all(lib.place_plan_lift(self.handle, index, lifted) for index in bookings):
            raise MemoryError

    @property
    def least_work_to_move(self) -> int:
        """With less, `make_way` could not check each booking."""
        return 10 * len(self._wishes)

    def make_way(
        self, scratch: "Plan", load: Load, wish: Wish, usable: NodeSet, times: range, work: int
    ) -> Way:
        """Moves bookings to other nodes at the same starts, so that the job fits at these times."""
        if scratch._base is not self._base or scratch is self:
            raise ValueError("the scratch plan must be another branch of the same base")
        pool, spent, size = self._pool, ffi.new("uint64_t *", work), ffi.new("size_t *")
        count = lib.place_plan_make_way(
            self.handle, scratch.handle, self._available, load.handle, wish.handle,
            pool.words(usable), times.start, len(times), spent, self._moved, self._booking, size,
            pool.shares_out, pool.gres_out,
        )  # fmt: skip
        if count < 0:
            raise MemoryError
        own = self._booking_bytes[: size[0]]
        moved = {
            index: self._booking_bytes[: lib.place_plan_booking(self.handle, index, self._booking)]
            for index in self._moved[0:count]
        }
        return Way(own, moved, spent[0])

    def soonest(self, wish: Wish, starts: range, duration_s: int) -> int:
        """The first of these times at which the job fits, or 0. Books nothing."""
        times = starts.start, starts.stop, duration_s
        lib.place_plan_soonest(self.handle, wish.handle, self._available, *times, *self._out)
        start: int = self.outcome.count and self.outcome.start
        return start

    def has_room(self, wish: Wish, nodes: NodeSet, starts: range, duration_s: int) -> bool:
        """For the least part of the job, on any of these nodes, from any of these times."""
        times = starts.start, starts.stop, duration_s
        return bool(
            lib.place_plan_has_room(self.handle, wish.handle, self._pool.words(nodes), *times)
        )

    def peak(self, stock: int, times: range) -> int:
        if not 0 <= stock < self._stocks:
            raise ValueError(f"this plan has no stock {stock}")
        return int(lib.place_plan_peak(self.handle, stock, times.start, times.stop))

    def rewind(self, source: "Plan", count: int, slices: Sequence[Slice]) -> None:
        """Has as its only bookings the first `count` of `source`'s, on the slices' nodes."""
        self.reset()
        for part in slices:
            if source._pool is not self._pool or not 0 <= part.node < self._pool.size:
                raise ValueError(f"{part} is not a slice of both plans")
            if not lib.place_plan_rewind(self.handle, source.handle, count, part.node):
                raise MemoryError

    def found(self) -> list[Slice]:
        """Where the last search put its job."""
        return self._pool.slices(self.outcome.count)
