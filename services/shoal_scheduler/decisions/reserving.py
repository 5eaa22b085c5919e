"""Reservations: making them, and what they mean for a job."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from msgspec.structs import replace

from shoal_config.reader import nodes_named
from shoal_messages import events as e
from shoal_messages.answers import Answer, Error, Refused
from shoal_messages.jobs import JobSpec
from shoal_messages.policy import Reservation
from shoal_messages.requests import PATIENCE_S, Administer
from shoal_placement import Barrier, NodeSet, Plan, Wish
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.inventory import Inventory
from shoal_state import State
from shoal_syntax import hostlist
from shoal_syntax.durations import UNLIMITED, parse_limit
from shoal_syntax.quantities import parse_choice, parse_list, parse_positive

_A_YEAR_S = 365 * 86400
_FLAGS = ("MAINT", "IGNORE_JOBS", "OVERLAP", "SPEC_NODES", "ALL_NODES")
_PARSERS: dict[str, Callable[[str], Any]] = {
    "users": parse_list,
    "accounts": lambda text: parse_list(text.lower()),
    "flags": lambda text: tuple(parse_choice(flag, _FLAGS) for flag in parse_list(text)),
}


def access(books: Books, name: str) -> tuple[NodeSet, list[Barrier], int]:
    """For a job in this reservation, or in none: its nodes, its barriers, and when it must end."""
    inventory, known = books.inventory, books.state.register.reservations
    own = known.get(name)
    barriers = [
        Barrier(nodes_of(books, other), other.start, other.end)
        for other in known.values()
        if not own or (other.is_maintenance and not own.is_maintenance)
    ]
    if not own:
        return inventory.pool.everything, barriers, 0
    nodes = nodes_of(books, own)
    return nodes, [*barriers, Barrier(nodes, 0, own.start)], own.end


def before_closing(plan: Plan, wish: Wish, starts: range, seconds: int) -> tuple[int, int]:
    """A job's first start among these, and its time as cut to their end. 0 if it has none."""
    cut_from = max(starts.stop - seconds + 1, starts.start)
    if start := plan.soonest(wish, range(starts.start, cut_from), seconds):
        return start, seconds

    def fits_from(moment: int) -> bool:
        return bool(plan.soonest(wish, range(moment, moment + 1), starts.stop - moment))

    start = cut_from + bisect_left(range(cut_from, starts.stop), True, key=fits_from)
    return (start, starts.stop - start) if start < starts.stop else (0, 0)


def in_the_way(
    books: Books, barriers: list[Barrier], nodes: NodeSet, until: float
) -> Iterator[Reservation]:
    """The reservations among a job's barriers that take any of these nodes before then."""
    for each in books.state.register.reservations.values():
        taken = nodes_of(books, each)
        if each.start < until and taken & nodes and (taken, each.start, each.end) in barriers:
            yield each


def nodes_of(books: Books, reservation: Reservation) -> NodeSet:
    return _still_there(books.inventory, reservation.nodes)


@lru_cache(maxsize=1024)
def _still_there(inventory: Inventory, nodelist: str) -> NodeSet:
    return inventory.node_set(inventory.index.keys() & hostlist.expand(nodelist))


def check_access(state: State, spec: JobSpec) -> None:
    if not (reservation := state.register.reservations.get(spec.reservation)):
        raise Refused(Error.RESERVATION, f"there is no reservation {spec.reservation}")
    users, accounts = reservation.users, reservation.accounts
    own_accounts = state.register.accounts_above(state.register.payer(spec))
    own_names = {spec.user.name, str(spec.user.uid)}
    admitted = _admits(users, own_names) and _admits(accounts, own_accounts)
    if not admitted and spec.user.uid != 0:
        raise Refused(Error.RESERVATION_ACCESS, f"it is for {', '.join((*users, *accounts))}")


def _admits(listed: tuple[str, ...], own: set[str]) -> bool:
    """`-name` keeps that one out."""
    allowed = {name for name in listed if not name.startswith("-")}
    return (not allowed or bool(allowed & own)) and not any(f"-{name}" in listed for name in own)


def administer(books: Books, action: Administer) -> Answer:
    known = books.state.register.reservations
    name = action.names[0] if action.names else ""
    if (name in known) == (action.verb == "add"):
        fact = "is already a" if name in known else "is no"
        raise Refused(Error.RESERVATION, f"there {fact} reservation {name}")
    if action.verb == "delete":
        members = books.quotas.jobs_concerning([known[name]])
        if user := next((job for job in members if not job.ending), None):
            raise Refused(Error.BUSY, f"job {user.label} is in it; cancel or move that first")
        books.emit(e.PolicyChanged(removed=(known[name],)))
        return Answer()
    try:
        made = _amended(books, known.get(name) or Reservation(name), action.settings)
    except ValueError as problem:
        raise Refused(Error.RESERVATION, str(problem)) from None
    if not name:
        stem = (*made.users, *made.accounts)[0].removeprefix("-")
        names = (f"{stem}_{number}" for number in range(1, len(known) + 2))
        made = replace(made, name=next(each for each in names if each not in known))
    books.emit(e.PolicyChanged(put=(made,)))
    return Answer(lines=(made.name,))


def _amended(books: Books, old: Reservation, settings: dict[str, str]) -> Reservation:
    new = _retimed(old, settings, int(books.now))
    if strangers := set(parse_list(settings.get("users-", ""))) - set(old.users):
        raise ValueError(f"{min(strangers)} is not among its users")
    for key, text in settings.items():
        if parse := _PARSERS.get(field := key.rstrip("+-")):
            new = replace(new, **{field: edited(getattr(new, field), key, parse(text))})
    for account in (name.removeprefix("-") for name in new.accounts):
        if (account, "") not in books.state.register.associations:
            raise ValueError(f"there is no account {account}")
    if not (new.users or new.accounts):
        raise ValueError("give Users or Accounts")
    return replace(new, nodes=hostlist.compress(_choose_nodes(books, new, settings)))


def _retimed(old: Reservation, settings: dict[str, str], now: int) -> Reservation:
    is_active = 0 < old.start <= now
    if is_active and "starttime" in settings:
        raise Refused(Error.RESERVATION_STARTED, "change its Duration or EndTime, or delete it")
    start = int(settings.get("starttime", old.start))
    end = int(settings.get("endtime", start + old.end - old.start))
    for key, text in settings.items():
        if key.startswith("duration"):
            minutes = parse_limit(text)
            seconds = _A_YEAR_S if minutes == UNLIMITED else 60 * minutes
            end = {"+": end + seconds, "-": end - seconds}.get(key[-1], start + seconds)
    # One that is cut to less than it has had ends at once. An EndTime long past is a slip.
    if is_active and int(settings.get("endtime", now)) > now - PATIENCE_S:
        end = max(end, now)
    elif not start or end <= max(start, now):
        raise ValueError("give StartTime, and a Duration or an EndTime that is still to come")
    return replace(old, start=start, end=end)


def edited(old: tuple[str, ...], key: str, given: tuple[str, ...]) -> tuple[str, ...]:
    """By KEY=, KEY+= or KEY-=."""
    if key.endswith("-"):
        return tuple(each for each in old if each not in given)
    return tuple(sorted({*given, *(old if key.endswith("+") else ())}))


def _choose_nodes(books: Books, new: Reservation, settings: dict[str, str]) -> list[str]:
    state, groups = books.state, books.inventory.groups
    within, count = settings.get("nodes", new.nodes), settings.get("nodecnt", "")
    if name := settings.get("partitionname"):
        if not (partition := state.config.partition(name)):
            raise ValueError(f"there is no partition {name}")
        within = partition.nodes if within.upper() in ("", "ALL") else within
    if not (within or count):
        raise ValueError("give Nodes, NodeCnt or PartitionName")
    names, conflict_on = nodes_named(within or "ALL", groups), _conflicts(books, new)
    if not count:
        if conflict := next(filter(None, map(conflict_on, names)), None):
            raise conflict
        return names
    wanted = parse_positive(count)
    free = (name for name in names if state.nodes[name].available and not conflict_on(name))
    if len(chosen := list(islice(free, wanted))) < wanted:
        raise Refused(Error.BUSY, f"only {len(chosen)} of the nodes are free for all that time")
    return chosen


def _conflicts(books: Books, new: Reservation) -> Callable[[str], Refused | None]:
    """What keeps the reservation off a node."""
    state, found = books.state, dict[str, Refused]()
    late = set() if "IGNORE_JOBS" in new.flags else books.holdings.due_after(new.start)

    def on(node: str) -> Refused | None:
        if node in found or not late:
            return found.get(node)
        for job in (state.jobs[each] for each in state.nodes[node].shares if each in late):
            if not (job.ending or (new.name and job.spec.reservation == new.name)):
                hint = f"job {job.label} may still be running then"
                return Refused(Error.BUSY, f"{hint}; Flags=IGNORE_JOBS overrides that")
        return None

    for other in books.state.register.reservations.values():
        may_overlap = {"MAINT", "OVERLAP"} & {*new.flags, *other.flags}
        overlaps = other.start < new.end and new.start < other.end
        if overlaps and other.name != new.name and not may_overlap:
            refusal = Refused(Error.RESERVATION_OVERLAP, f"{other.name} has some of the nodes")
            found |= dict.fromkeys(hostlist.expand(other.nodes), refusal)
    return on
