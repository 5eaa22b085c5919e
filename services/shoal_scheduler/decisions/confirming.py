"""Whether a start that an overtaken pass has found is clear of all that the pass does not know."""

from collections.abc import Iterator

from shoal_placement import nodes_in
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.ordering import Entry
from shoal_scheduler.decisions.pacing import PER_ENTRY, PER_SHARE
from shoal_scheduler.decisions.passes import Pass, Start

_MOST_WORK = 3000  # A check cannot pause, since the next turn may bring another event.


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
    for (lane, seconds), entries in older.newcomers.items():
        bookings.cost += PER_ENTRY * len(entries)
        yield bookings.cost > give_up_at
        unbooked = (each for each in entries if each.booked_by != current.number)
        first = min(map(current.order.rank, unbooked), default=own)
        if first >= own:
            continue
        if not bookings.backfills:
            yield bool(lane.nodes & nodes)
        elif minutes.intersection(lane.unplanned):
            yield True
        elif any(each.stock in scarce for each in lane.stocks):
            yield bookings.might_use(lane, seconds, -1, meanwhile)
        else:
            # The bookings in front of it, in either plan, may keep it off these nodes.
            scratch = books.holdings.scratch
            scratch.rewind(plan, older.booked_before(first[-1]), start.slices)
            bookings.cost += PER_SHARE * len(start.slices)
            had_room = any(
                scratch.has_room(wish, nodes, meanwhile, seconds) for wish in lane.wishes
            )
            yield had_room and bookings.might_use(lane, seconds, nodes, meanwhile)


def _scarce_stocks(older: Pass, lane: Lane, times: range) -> set[int]:
    """Those of the lane's that would not go round its job, the plan's and all that it lacks."""
    plan, rebooked = older.bookings.plan, older.rebookings.wanted
    left = {
        stock: total - wanted - plan.peak(stock, times) - plan.missed_of(stock) - rebooked[stock]
        for stock, wanted, total in lane.booked_stocks
    }
    for (other, _), entries in older.newcomers.items() if left else ():
        for stock, wanted, _ in other.booked_stocks:
            if stock in left:
                left[stock] -= wanted * sum(each.tasks for each in entries)
    return {stock for stock, amount in left.items() if amount < 0}
