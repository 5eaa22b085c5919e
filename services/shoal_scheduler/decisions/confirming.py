"""Whether a start that an overtaken pass has found is clear of all that the pass does not know."""

from collections.abc import Iterator

from shoal_placement import nodes_in
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.ordering import Entry, Ranked
from shoal_scheduler.decisions.pacing import PER_ENTRY, PER_REWIND, PER_SHARE
from shoal_scheduler.decisions.passes import Pass, Start

_MOST_WORK = 6000  # A check cannot pause, since the next turn may bring another event.


def is_harmless(books: Books, current: Pass, older: Pass, entry: Entry, start: Start) -> bool:
    """To every later pass's bookings, and to any that a newcomer in front might be given."""
    bookings, cost = current.bookings, current.bookings.cost
    harmless = (
        bookings.fits_in_line(entry.lane, start.minutes, nodes_in(start.slices))
        and bookings.plan.found() == start.slices
        and bookings.can_afford(entry.lane, start.slices, start.minutes)
        and not any(_at_risk(books, current, older, entry, start))
    )
    # The older pass pays, so that the checks do not slow the current one.
    older.bookings.cost, bookings.cost = older.bookings.cost + bookings.cost - cost, cost
    return harmless


def _at_risk(
    books: Books, current: Pass, older: Pass, entry: Entry, start: Start
) -> Iterator[bool]:
    bookings, plan, nodes = current.bookings, older.bookings.plan, nodes_in(start.slices)
    meanwhile = range(int(books.now), int(books.now) + 60 * start.minutes)
    scarce = _scarce_stocks(older, entry.lane, meanwhile)
    # It may fit beside a booking, and beside a job that has started since, but not beside both.
    yield plan.has_missed_any(start.slices) or any(map(plan.missed_of, scarce))
    yield older.rebookings.might_meet(entry.lane, start.slices, scarce, meanwhile.stop)
    give_up_at, own = bookings.cost + _MOST_WORK, current.order.rank(entry)
    minutes = {bound for bound in entry.lane.unplanned if bound.is_on_minutes}

    def had_room(first: Entry, seconds: int) -> bool:
        """Beside the older pass's bookings in front of that job."""
        scratch, wishes = books.holdings.scratch, first.lane.wishes
        scratch.rewind(plan, older.booked_before(first), start.slices)
        bookings.cost += PER_REWIND + PER_SHARE * len(start.slices)
        return any(scratch.has_room(wish, nodes, meanwhile, seconds) for wish in wishes)

    for lane, entries in older.newcomers.items():
        bookings.cost += PER_ENTRY * len(entries) // 2
        yield bookings.cost > give_up_at
        if not (rivals := _likeliest(current, entries, own)):
            continue
        shortest = rivals[-1].least_seconds
        if not bookings.backfills:
            yield bool(lane.nodes & nodes)
        elif minutes.intersection(lane.unplanned):
            yield True
        elif any(each.stock in scarce for each in lane.stocks):
            yield bookings.might_use(lane, shortest, -1, meanwhile)
        elif len(rivals) == 1 or had_room(rivals[0], shortest):  # That rules most lanes out.
            for rival in rivals:
                seconds = rival.least_seconds
                yield had_room(rival, seconds) and bookings.might_use(
                    lane, seconds, nodes, meanwhile
                )


def _likeliest(current: Pass, alike: set[Entry], own: Ranked) -> list[Entry]:
    """Of those in front that are yet to be booked, each that is shorter than all before it."""
    found: list[Entry] = []
    unbooked = (each for each in alike if each.booked_by != current.number)
    for ranked in sorted(map(current.order.rank, unbooked)):
        if ranked < own and (not found or ranked[-1].least_seconds < found[-1].least_seconds):
            found.append(ranked[-1])
    return found


def _scarce_stocks(older: Pass, lane: Lane, times: range) -> set[int]:
    """Those of the lane's that would not go round its job, the plan's and all that it lacks."""
    plan, rebooked = older.bookings.plan, older.rebookings.wanted
    left = {
        stock: total - wanted - plan.peak(stock, times) - plan.missed_of(stock) - rebooked[stock]
        for stock, wanted, total in lane.booked_stocks
    }
    for other, entries in older.newcomers.items() if left else ():
        for stock, wanted, _ in other.booked_stocks:
            if stock in left:
                left[stock] -= wanted * sum(each.tasks for each in entries)
    return {stock for stock, amount in left.items() if amount < 0}
