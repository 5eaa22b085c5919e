"""The waiting jobs' places in one plan, and what those leave for a job behind."""

from bisect import bisect_left
from collections.abc import Collection
from functools import partial

from shoal_messages.policy import Tres
from shoal_placement import NodeSet, Plan, Slice, Way, Wish, booked_nodes, booked_start, nodes_in
from shoal_scheduler.decisions.allowances import Allowance
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.footprints import Footprint
from shoal_scheduler.decisions.lanes import Lane, passes_limit
from shoal_scheduler.decisions.ordering import Entry
from shoal_scheduler.decisions.pacing import NODES_PER_UNIT, PER_SEARCH, Pace
from shoal_scheduler.decisions.quotas import Bound, demand
from shoal_scheduler.decisions.reserving import before_closing
from shoal_scheduler.decisions.shapes import up_to_each_memory
from shoal_syntax.durations import MAX_MINUTES, UNLIMITED

_NEVER = 2**62
# A large plan adds a part of its own cost to the pace's allowance for moves, up to a multiple.
_PART_FOR_MOVES, _MOST_FOR_MOVES = 8, 20
_LOOKS_FOR_A_MOVE = 4  # At every node: to rule it out, to seat a booking, and to check the result.
_A_YEAR_S = 365 * 86400
ENDLESS_S = 60 * UNLIMITED


def as_estimate(start: int, now: float) -> int:
    """A job with no time limit is planned for ages, and is shown as taking a year, as in Slurm."""
    endless_jobs, moment = divmod(start, ENDLESS_S)
    return min(moment + endless_jobs * _A_YEAR_S, int(now) + 60 * MAX_MINUTES)


class Bookings:
    def __init__(self, books: Books, plan: Plan, pace: Pace) -> None:
        self._books, self.plan = books, plan
        # The plan is of this moment, however long it takes to make.
        self._made_at, self._available = int(books.now), books.available
        self.backfills = books.state.config.scheduler_type == "sched/backfill"
        # Without backfill, each job that waits fences more.
        self.unfenced = books.available & ~books.promised if books.promised else books.available
        self.cost = 0
        self._not_before: dict[tuple[Lane, int], int] = {}
        self._set_aside: dict[Bound, float] = {}
        self._allowances: dict[Bound, Allowance] = {}
        self._booked_in: set[Footprint] = set()
        self._moving_work, self._spent_moving = pace.moving_work, 0
        plan.reset(pace.exact_work)

    def charge(self, work: int) -> None:
        self.cost += work

    def has_room(self, lane: Lane) -> bool:
        """For the lane's shortest job, now, if nobody were in front."""
        books = self._books
        if lane.full_in == books.epoch or not lane.jobs:
            return False
        if self.fits(lane, lane.shortest, plan=books.holdings.plan):
            return True
        if self.unfenced is books.available or books.available & ~books.promised == self.unfenced:
            lane.full_in = books.epoch
        return False

    def fits(
        self, lane: Lane, seconds: int, within: NodeSet = -1, plan: Plan | None = None
    ) -> bool:
        """Whether such a job could start now. If so, the plan has `found` where."""
        books, until, usable = self._books, self._end_of(lane, seconds), self.unfenced
        times, plan = range(int(books.now) if plan else self._made_at, until), plan or self.plan
        if usable is not books.available or within != -1:  # Large sets take a while to meet.
            usable &= books.available & within
        found = self._search(plan, lane.wishes, usable, times)
        if not found and lane.footprints and self._search(plan, lane.sharing_wishes, usable, times):
            usable &= lane.affordable(nodes_in(plan.found()))
            for footprint, _ in lane.footprints:
                # It must not keep a node counted beyond the time that a booking relies on.
                if plan is self.plan and footprint in self._booked_in:
                    usable &= footprint.held_until(until)
            found = self._search(plan, lane.sharing_wishes, usable, times)
        return found

    def _end_of(self, lane: Lane, seconds: int) -> int:
        now = int(self._books.now)
        return (
            now + seconds if now + seconds < lane.closes_at else int(max(lane.closes_at, now + 1))
        )

    def make_way(self, entry: Entry) -> Way | None:
        """Moves bookings to other nodes, if that is found to let the job start now."""
        books, plan, lane, work = self._books, self.plan, entry.lane, self._work_for_a_move()
        if work < plan.least_work_to_move or not self.backfills:
            return None
        if not self._spares_minutes(lane, lane.tres, entry.least_seconds // 60):
            return None
        times = range(self._made_at, self._end_of(lane, entry.least_seconds))
        scratch, usable = books.holdings.scratch, self.unfenced & books.available
        plan.use_only(self._available)
        way = plan.make_way(scratch, books.load, lane.wishes[-1], usable, times, work)
        self.charge(cost := PER_SEARCH + way.work // NODES_PER_UNIT)
        self._spent_moving += cost
        if not way.moved:
            return None
        self._not_before.clear()
        return way

    def _work_for_a_move(self) -> int:
        """In the core's units. Half of the pass's allowance is left for the jobs behind."""
        usual = self._moving_work
        looks = usual and _LOOKS_FOR_A_MOVE * self._books.inventory.pool.size // NODES_PER_UNIT
        allowance = usual + 2 * looks + min(self.cost // _PART_FOR_MOVES, _MOST_FOR_MOVES * usual)
        return NODES_PER_UNIT * min((allowance - self._spent_moving) // 2, max(2 * usual, looks))

    def _search(self, plan: Plan, wishes: list[Wish], nodes: NodeSet, times: range) -> bool:
        plan.use_only(nodes)
        found, work = False, plan.outcome.work
        for wish in wishes:
            if found := plan.now(self._books.load, wish, times.start, len(times)):
                break
        self.cost += PER_SEARCH + (plan.outcome.work - work) // NODES_PER_UNIT
        return found

    def fits_in_line(self, lane: Lane, minutes: int, within: NodeSet = -1) -> bool:
        """As `fits`, and without spending minutes that a booking needs."""
        return (
            not self._allowances or self._spares_minutes(lane, lane.tres, minutes)
        ) and self.fits(lane, 60 * minutes, within)

    def _spares_minutes(self, lane: Lane, tres: Tres, minutes: int) -> bool:
        until = self._books.now + 60 * minutes
        return all(
            self._allowances[bound].spares(demand(bound, tres, minutes), until)
            for bound in lane.unplanned
            if bound in self._allowances
        )

    def longest(self, lane: Lane, least: int, most: int, within: NodeSet = -1) -> int:
        """The most minutes for which such a job could start now, or 0 if not even the least."""
        if self.fits_in_line(lane, most, within):
            return most
        fits = partial(self.fits_in_line, lane, within=within)
        if least == most or not fits(least):
            return 0
        options = range(least, most)
        longest = options[bisect_left(options, True, key=lambda minutes: not fits(minutes)) - 1]
        fits(longest)
        return longest

    def place_now(self, entry: Entry) -> tuple[list[Slice], int]:
        """Where it could start, and for how many minutes. It has no slices if it could not."""
        lane, minutes = entry.lane, self._longest_as_booked(entry)
        slices = self.plan.found() if minutes else []
        if not slices or self.can_afford(lane, slices, minutes):
            return slices, minutes
        # It would be given more than its limits allow. Fewer nodes may do, or smaller ones.
        affords = partial(self.can_afford, lane)
        least = lane.kind.shape.resources.min_nodes or len(slices)
        choices, counts = lane.sizes, range(least, len(slices))
        if fewer := bisect_left(counts, True, key=lambda n: not affords(slices[:n], minutes)):
            choices = [nodes_in(slices[: counts[fewer - 1]]), *choices]
        for within in choices:
            if found := self._affordable(entry, minutes, within):
                return found
        passes_limit(self._books, lane, slices[:least], minutes)
        return [], 0

    def _affordable(
        self, entry: Entry, most_minutes: int, within: NodeSet
    ) -> tuple[list[Slice], int] | None:
        """For a job that takes its nodes' memory, it bisects for ones that have little enough."""
        lane, inventory = entry.lane, self._books.inventory
        parts = up_to_each_memory(inventory, within) if lane.takes_all_memory else [within]
        low, high, at = 0, len(parts), len(parts) - 1
        while low < high:
            if not (
                minutes := self.longest(lane, entry.least_seconds // 60, most_minutes, parts[at])
            ):
                low = at + 1
            elif self.can_afford(lane, slices := self.plan.found(), minutes):
                return slices, minutes
            else:
                high = at
            at = (low + high) // 2
        return None

    def _longest_as_booked(self, entry: Entry) -> int:
        """As `longest`, on the nodes of its booking if that is due: those behind count on that."""
        minutes = entry.seconds // 60
        if entry.bookings and booked_start(entry.bookings[0]) <= self._books.now:
            nodes = sum(1 << node for node in booked_nodes(entry.bookings[0]))
            if self.fits_in_line(entry.lane, minutes, nodes):
                return minutes
        return self.longest(entry.lane, entry.least_seconds // 60, minutes)

    def can_afford(self, lane: Lane, slices: list[Slice], minutes: int) -> bool:
        """Whether its limits have room, beside the bookings, for all that it would be given."""
        if not (bounds := lane.kind.bounds):
            return True
        books, tres = self._books, self._books.inventory.tres_of(slices, lane.kind.shape.partition)
        if books.quotas.against_starting(bounds, tres, minutes, books.now, nodes_in(slices)):
            return False
        meanwhile = range(int(books.now), int(books.now) + 60 * minutes)
        exceeded = (
            b for b in bounds if tres[b.resource] > lane.tres[b.resource] and not b.is_on_nodes
        )
        stocks = filter(None, (books.holdings.stock_for(bound, tres) for bound in exceeded))
        return self._spares_minutes(lane, tres, minutes) and all(
            self.plan.peak(stock, meanwhile) + wanted <= total for stock, wanted, total in stocks
        )

    def note_start(self, lane: Lane, minutes: int) -> None:
        for bound in lane.unplanned:
            if allowance := self._allowances.get(bound):
                allowance.take(
                    demand(bound, lane.booked_tres, minutes), self._books.now + 60 * minutes
                )

    def book(self, entry: Entry, former: bytes = b"", not_before: int = 0) -> bytes:
        """Books one of the entry's tasks. The result is empty if there is no start for it."""
        lane, plan, seconds = entry.lane, self.plan, entry.seconds
        # A plan only fills, so a job cannot start before an identical one that came first.
        earliest = self._not_before.get((lane, seconds), self._made_at)
        if lane.unplanned or not_before:
            earliest = max(earliest, not_before, self._within_limits_from(lane))
            if earliest == _NEVER:
                return b""
        plan.use_only(self._available)
        outcome, wishes = plan.outcome, lane.booked_wishes
        work = outcome.work
        if lane.closes_at < _NEVER:
            starts = range(earliest, int(lane.closes_at))
            earliest, seconds = before_closing(plan, lane.booked_wishes[-1], starts, seconds)
            if not earliest:
                return b""
        # The last wish is what it needs, without what it merely prefers.
        for wish in wishes[::-1]:
            if booking := plan.later(wish, earliest, seconds, former):
                break
        self.cost += PER_SEARCH + (outcome.work - work) // NODES_PER_UNIT
        if booking and outcome.earliest and len(wishes) == 1:
            self._not_before[lane, entry.seconds] = outcome.start
        if lane.kind.bounds:
            self._count_against_limits(lane, booking, seconds)
        return booking

    def _count_against_limits(self, lane: Lane, booking: bytes, seconds: int) -> None:
        self._booked_in.update(footprint for footprint, _ in lane.footprints)
        for bound in self._allowances.keys() & lane.unplanned if booking else ():
            minutes = demand(bound, lane.booked_tres, lane.kind.minutes)
            self._allowances[bound].book(minutes, booked_start(booking), seconds)

    def _within_limits_from(self, lane: Lane) -> int:
        """For the limits that are not stocks. No room is kept for more than they let run."""
        books, soonest, minutes = self._books, 0.0, lane.kind.minutes
        for bound in lane.unplanned:
            if bound.is_on_minutes:
                if bound not in self._allowances:
                    self._allowances[bound] = Allowance(books, bound)
                allowance = self._allowances[bound]
                soonest = max(soonest, allowance.soonest(demand(bound, lane.booked_tres, minutes)))
        others = [bound for bound in lane.unplanned if not bound.is_on_minutes]
        self.cost += PER_SEARCH * len(lane.unplanned)
        if soonest < _NEVER and books.quotas.set_aside(
            self._set_aside, others, lane.tres, minutes, books.now
        ):
            return int(soonest)
        return _NEVER

    def might_use(self, lane: Lane, seconds: int, nodes: NodeSet, starts: range) -> bool:
        """Whether such a job might yet be booked to start at such a time on any of the nodes."""
        plan = self.plan
        plan.use_only(self._available)
        work = plan.outcome.work
        # The nodes alone settle most cases, without a look at the whole cluster.
        might = any(
            plan.has_room(wish, nodes, starts, seconds)
            and (start := plan.soonest(wish, starts, seconds))
            and plan.has_room(wish, nodes, range(start, starts.stop), seconds)
            for wish in lane.wishes
        )
        self.cost += PER_SEARCH + (plan.outcome.work - work) // NODES_PER_UNIT
        return might

    def nodelist(self, nodes: Collection[int]) -> str:
        self.cost += PER_SEARCH * len(nodes)
        return self._books.inventory.nodelist(nodes)
