"""Why a job waits, from the same queue, core and plan that decide it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from math import ceil

from msgspec.structs import replace

from shoal_config.model import Preemption
from shoal_messages.answers import Refused
from shoal_messages.jobs import JobState, Reason
from shoal_placement import booked_nodes, booked_start
from shoal_scheduler.decisions import shortages
from shoal_scheduler.decisions.admission import describe_limit, limit_passed
from shoal_scheduler.decisions.advising import Adviser, minutes_left
from shoal_scheduler.decisions.bookings import ENDLESS_S, as_estimate
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.estimates import Estimate
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.ordering import Entry
from shoal_scheduler.decisions.planning import Planner
from shoal_scheduler.decisions.quotas import Bound, against_ever
from shoal_scheduler.decisions.reserving import in_the_way
from shoal_state import Job, Run
from shoal_syntax.durations import MAX_MINUTES, short_limit
from shoal_syntax.tasks import TaskSet

_MOST_IN_FRONT = 500  # Counting more would hold up other requests.
_MOST_OUTAGES = 5
_MOST_CONDITIONS = 10
_PLAIN = {
    Reason.HELD_BY_USER: "It is held. `scontrol release {job}` lets it start.",
    Reason.HELD_BY_ADMIN: "An administrator has held it, and one must release it.",
    Reason.BEGIN_TIME: "It was told not to begin yet.",
    Reason.DEPENDENCY: "It waits for its dependency, {dependency}.",
    Reason.DEPENDENCY_NEVER: "Its dependency, {dependency}, can never be met. Cancel or update it.",
    Reason.ARRAY_THROTTLE: "As many of its array's tasks are running as the array allows.",
    Reason.BAD_CONSTRAINTS: "It names a node, a feature or a licence that the cluster has lost.",
    Reason.PARTITION_DOWN: "Its partition is down.",
    Reason.PARTITION_INACTIVE: "Its partition is inactive.",
    Reason.PARTITION_CONFIG: "Its partition is no longer in the configuration.",
    Reason.RESERVATION_DELETED: "Its reservation has ended. Update it to have none, or cancel it.",
}


def explain(
    books: Books, planner: Planner, job: Job, tasks: TaskSet, barred: Collection[str]
) -> tuple[list[str], Estimate | None]:
    """`tasks` are those of an array that are asked about, if not all. The estimate is the first's.

    `barred` has the values of PrivateData that hold for whoever asks.
    """
    if job.run:
        return [*_interruption(books, job, job.run, name_others="jobs" not in barred)], None
    entries = planner.queue.entries_of(job.id)
    place, planned = 0, _planned_tasks(books, job, entries)
    if job.tasks and tasks and (named := job.tasks & tasks):
        place = len([*islice(takewhile(named.first.__gt__, job.tasks), planned)])
        job = replace(job, tasks=named)
    if job.tasks and len(job.tasks) == 1:
        job = replace(job, task=job.tasks.first, tasks=None)
    if not entries:
        return [*_exclusion(books, planner, job)], None
    if place == planned:
        array = books.state.arrays[job.array_id]
        if array.throttle and array.throttle - array.running <= planned:
            return [f"Its array runs its tasks in order, {array.throttle} at a time."], None
        return [f"It waits behind its array's next {planned:,} tasks, where the plan ends."], None
    booking = next((each.bookings[place] for each in entries if len(each.bookings) > place), b"")
    lines = [*_in_queue(books, planner, job, booking, barred)]
    if booking:
        start = max(as_estimate(booked_start(booking), books.now), int(books.now))
        return lines, (job.id, start, books.inventory.nodelist(booked_nodes(booking)))
    if (name := job.spec.reservation) and not all(each.lane.is_parked for each in entries):
        lines.append(f"Its reservation, {name}, ends before there is room, unless jobs end early.")
    return lines, None


def _planned_tasks(books: Books, job: Job, entries: tuple[Entry, ...]) -> int:
    """How many have bookings that their array's throttle would let them keep."""
    booked, array = entries[0].tasks if entries else 0, books.state.arrays.get(job.array_id)
    return (
        min(booked, max(array.throttle - array.running, 1)) if array and array.throttle else booked
    )


def _exclusion(books: Books, planner: Planner, job: Job) -> Iterator[str]:
    """For a job that is not in the queue."""
    if job.reason not in (Reason.PARTITION_TIME_LIMIT, Reason.PARTITION_NODE_LIMIT):
        text = _PLAIN.get(job.reason, "It is about to be looked at.")
        yield text.format(job=job.label, dependency=_open_conditions(job))
        return
    for terms in job.terms:
        partition = books.inventory.config.partition(terms.partition)
        if partition and (passed := limit_passed(partition, job.spec.resources, terms.minutes)):
            limit = describe_limit(partition, passed, terms.minutes)
            yield f"It is outside its partition's limits: {limit}."
            yield "It can never start there, unless the job or the limit is changed."
            array = books.state.arrays.get(job.array_id)
            if array and 0 < array.throttle <= array.running:
                continue
            with suppress(Refused):  # The cluster has also lost something that it names.
                yield from Adviser(books, planner, job, terms).advice()


def _in_queue(
    books: Books, planner: Planner, job: Job, booking: bytes, barred: Collection[str]
) -> Iterator[str]:
    runs = (each.run for each in books.holdings.leaving)
    if yielding := sum(bool(run.doomed and run.doomed.by == job.id) for run in runs):
        yield f"Room is being made for it: {yielding} preempted, and yet to end."
    booked_at = booked_start(booking) if booking else 0
    queued_in = {each.group.partition for each in planner.queue.entries_of(job.id)}
    for terms in (each for each in job.terms if each.partition in queued_in):
        entry = planner.queue.entry_for(job, terms)  # A later task stands behind its array.
        (lane := entry.lane).judge(books)
        if lane.passed:
            yield from _limit(books, lane, lane.passed, terms.minutes)
        else:
            until = max(books.now + entry.seconds, booked_at)
            yield from _hindrances(books, job, lane, until, barred)
        if not (lane.passed or lane.is_parked):
            yield from _competition(books, planner, entry, name_others="jobs" not in barred)
        if not yielding:
            yield from Adviser(books, planner, job, terms).advice()
    if booked_at >= ENDLESS_S:
        yield "It waits for a job with no time limit, which its estimate counts as a year."


def _open_conditions(job: Job) -> str:
    """The first few, beginning with any that have failed."""
    unmet, dependency = job.unmet or {}, job.spec.dependency
    shown = sorted(unmet, key=unmet.__getitem__, reverse=True)[:_MOST_CONDITIONS]
    text = dependency.separator.join(str(dependency.conditions[index]) for index in shown)
    return text + f" and {len(unmet) - len(shown):,} more" * (len(unmet) > len(shown))


def _interruption(books: Books, job: Job, run: Run, *, name_others: bool) -> Iterator[str]:
    """For a job that has been suspended, or is in its grace time."""

    def named(other: Job | None) -> str:
        return f"job {other.label} ({other.spec.user.name})" if other and name_others else "a job"

    jobs = books.state.jobs
    if job.ending:
        return
    if doomed := run.doomed:
        requeues = doomed.how is Preemption.REQUEUE and job.spec.requeue
        yield f"It has been preempted by {named(jobs.get(doomed.by))}, which needs its resources."
        yield (
            f"It has {ceil(doomed.grace_ends_at - books.now):,} s of grace left, and will then be "
            + ("queued again." if requeues else "cancelled.")
        )
    elif run.lends_cpus:
        borrowers = filter(None, map(jobs.get, run.borrowers))
        due = {each.run.due_at: each for each in borrowers if each.run and each.run.occupied}
        if due:
            last = max(due)
            yield "It was suspended to lend its CPUs, and keeps its memory and GPUs."
            yield f"It resumes once {named(due[last])} and any other borrower has ended."
            if last < books.now + 60 * MAX_MINUTES:
                minutes = max(ceil((last - books.now) / 60), 1)
                yield f"Their time limits run out within {short_limit(minutes)}."
    elif job.state is JobState.SUSPENDED:
        yield f"An operator has suspended it. `scontrol resume {job.label}` lets it go on."
    if job.state is JobState.SUSPENDED:
        yield "The time that it spends suspended does not count against its time limit."


def _limit(books: Books, lane: Lane, bound: Bound, minutes: int) -> Iterator[str]:
    used = books.quotas.in_use(bound, books.now)
    if (alone := against_ever(lane.kind.bounds, lane.tres, minutes)) or not used:
        yield f"It would pass a limit even alone: {alone or bound}."
        yield "It can never start, unless the job or the limit is changed."
        return
    yield f"It would pass a limit: {bound}, of which {used:,.0f} is taken."
    if bound.is_on_minutes and 0 < (left := minutes_left(books, lane, bound)) < minutes:
        yield f"What is left is enough for it to run for {short_limit(left)}."
    if bound.is_on_minutes and not books.state.config.half_life_s:
        yield (
            "Usage never fades (PriorityDecayHalfLife=0), so it has no start estimate. It "
            "cannot start unless the limit is raised, or running jobs end early."
        )


def _hindrances(
    books: Books, job: Job, lane: Lane, until: float, barred: Collection[str]
) -> Iterator[str]:
    state = books.state
    for licence in job.spec.resources.licenses if lane.obstacle == Reason.LICENSES else ():
        total = books.holdings.licences[licence.name].total
        free = total - state.licenses_used.get(licence.name, 0)
        yield f"It needs {licence.count} of the licence {licence.name}, with {free} free."
    yield from shortages.census(books, job, lane)
    if lane.obstacle is Reason.NODES_UNAVAILABLE and "nodes" not in barred:
        yield from islice(shortages.outages(books, lane), _MOST_OUTAGES)
    if (own := state.register.reservations.get(job.spec.reservation)) and own.start > books.now:
        yield f"Its reservation, {own.name}, has not begun."
    for each in in_the_way(books, lane.barriers, lane.nodes, until):
        kind = "maintenance" if each.is_maintenance else "reservation"
        which = f" {each.name}, on {each.nodes}" * ("reservations" not in barred)
        yield f"It would run into the {kind}{which}."


def _competition(
    books: Books, planner: Planner, entry: Entry, *, name_others: bool
) -> Iterator[str]:
    lane = entry.lane
    ahead = [each[-1] for each in islice(planner.ahead_of(entry), _MOST_IN_FRONT)]
    rivals = {e.job: None for e in ahead if e.lane.nodes & lane.nodes and not e.lane.is_parked}
    if rivals:
        first = map(books.state.jobs.__getitem__, islice(rivals, 3))
        names = ", ".join(f"{other.label} ({other.spec.user.name})" for other in first)
        count = f"{'at least ' * (len(ahead) == _MOST_IN_FRONT)}{len(rivals):,}"
        yield (
            f"Jobs in front of it for the same nodes: {count}"
            + f", first {names}" * name_others
            + "."
        )
