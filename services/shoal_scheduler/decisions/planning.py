"""When passes run, and which of them may start jobs.

A long pass is spread over turns. When an event overtakes it, a new one begins, so the *current*
pass always judges by the present state. Events that never let up would keep every pass from the
back of the queue. So an overtaken pass then goes on as an *older* one, on the state that it knew.
It may start a job that is clear of its own bookings, and of all that later passes have made.

One older pass runs to its end, which may take seconds. A second is replaced every so often, so
that what has come free meanwhile is offered to the jobs near the front.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count, takewhile
from math import inf
from typing import NamedTuple

from shoal_scheduler.decisions.bookings import Bookings
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.confirming import is_harmless
from shoal_scheduler.decisions.estimates import Estimates
from shoal_scheduler.decisions.ordering import Entry, Ranked
from shoal_scheduler.decisions.pacing import MOST_PASSES, Pace
from shoal_scheduler.decisions.passes import Pass, Start, Steps
from shoal_scheduler.decisions.queueing import Queue

_SECOND_PASS_TURNS = 50  # The second older pass makes way once it has done so many turns' work.
_TRIAL = Pace(work=3000)  # More would hold up other requests.


class _Underway(NamedTuple):
    pass_: Pass
    steps: Steps


class Planner:
    def __init__(self, books: Books, pace: Pace) -> None:
        self._books, self._pace = books, pace
        self.queue = Queue(books)
        self._stale = True  # The queue has changed in a way that the latest pass does not know.
        self._epoch = books.epoch
        self.version = 0  # Changes whenever the front of the queue may have.
        self._numbers = count(1)
        self._current: _Underway | None = None
        self._older: list[_Underway] = []  # The oldest first.
        self._passes: list[Pass] = []  # Of both kinds.
        self._driven: Pass | None = None  # The one that is having its turn.
        self._behind_since = inf  # No pass that has begun since then has kept up with events.
        self.estimates = Estimates()
        self._wants_estimates = False
        self._estimated_last = False  # The latest pass to begin was one for estimates.
        self._estimated_at = 0.0

    @property
    def _has_changed(self) -> bool:
        return self._stale or self._epoch != self._books.epoch

    @property
    def has_work(self) -> bool:
        return self._has_changed or self._wants_estimates or bool(self._passes)

    def left(self, entries: Sequence[Entry], *, is_news: bool) -> None:
        """A start is no news to the pass that has made it, nor is what is left of its array."""
        self._stale |= is_news
        for each in self._passes:
            for entry in entries:
                each.note_departure(entry, is_own=not is_news and each is self._driven)

    def joined(self, entries: Iterable[Entry], *, is_news: bool) -> None:
        self.version += 1
        for entry in entries:
            if is_news and not self._stale:
                current = None if self._has_changed else self._current
                self._stale = not (current and current.pass_.admit(entry))
            for each in self._passes:
                if is_news or each is not self._driven:
                    each.note_newcomer(entry)

    def follow_priorities(self) -> None:
        self._stale |= self.queue.follow_priorities(self._pace.work)

    def abandon(self) -> None:
        """No pass that is under way can be trusted, even with confirmation."""
        self._wants_estimates |= self._estimating is not None
        self._keep([], None)
        self._stale = True
        # Now, or these would be the last to hold the old layouts, and free them all in one turn.
        for plan in self._books.holdings.branches:
            plan.reset()

    @property
    def _estimating(self) -> Pass | None:
        return next((each for each in self._passes if each.to_the_end), None)

    def has_estimates(self, as_of: float) -> bool:
        """If not, they are worked out over the next turns."""
        under_way, is_current = self._estimating, self._estimated_last and not self._has_changed
        if self._estimated_at > as_of or (is_current and not under_way):
            return True
        if not (under_way and (is_current or under_way.began_at > as_of)):
            self._wants_estimates = True
        return False

    def work(self, start: Callable[[Start], None]) -> None:
        """One turn's share."""
        if self._has_changed or (self._wants_estimates and not self._estimating):
            self._begin()
        if current := self._current:
            is_over, has_started = self._drive(current, start)
            if is_over or (has_started and not current.pass_.has_passed_over):
                self._behind_since = inf
                for_estimates = [each for each in self._older if each.pass_.to_the_end]
                self._keep(for_estimates, None if is_over else current)
            if current.pass_.to_the_end:
                return
        kept = []
        for underway in self._older:
            is_over, has_started = self._drive(underway, start)
            kept += [] if is_over else [underway]
            if has_started:  # That is in no later pass's state, so those cannot go on.
                self._stale, self._current = True, None
                break
        self._keep(kept, self._current)

    def _keep(self, older: list[_Underway], current: _Underway | None) -> None:
        self._older, self._current = older, current
        self._passes = [each.pass_ for each in (*older, current) if each]
        self._inform()

    def _inform(self, passes: Collection[Pass] = ()) -> None:
        """These alone will see what is started."""
        holdings = self._books.holdings
        holdings.informed = [each.bookings.plan for each in passes]
        holdings.frozen = [each.bookings.plan for each in self._passes if each not in passes]

    @property
    def _is_behind(self) -> bool:
        return self._books.now - self._behind_since >= self._pace.patience_s

    def _going_on(self) -> list[_Underway]:
        """The older passes, once the current one has been overtaken."""
        older, overtaken = self._older, self._current
        if overtaken and overtaken.pass_.to_the_end:  # It goes on whatever happens.
            return [overtaken]
        if not (overtaken and self._is_behind):
            return older
        if len(older) < MOST_PASSES - 1:
            return [*older, overtaken]
        is_spent = older[-1].pass_.bookings.cost > _SECOND_PASS_TURNS * self._pace.work
        return [*older[:-1], overtaken] if is_spent else older

    def _begin(self) -> None:
        books, older = self._books, self._going_on()
        self._stale, self._epoch = False, books.epoch
        self.version += 1
        self._behind_since = min(self._behind_since, books.now)
        in_use = [each.pass_.bookings.plan for each in older]
        plan = next(each for each in books.holdings.branches if each not in in_use)
        self._estimated_last = self._wants_estimates and not self._estimating
        self._wants_estimates &= not self._estimated_last
        number = next(self._numbers)
        fresh = Pass(books, self.queue, plan, self._pace, number, to_the_end=self._estimated_last)
        for each, _ in older:
            each.vet, each.books_eagerly = self._confirm, each.to_the_end
            fresh.books_eagerly = True  # To have bookings to confirm by.
            fresh.overrides.append(each.rebookings)
        self._keep(older, _Underway(fresh, fresh.run()))

    def _drive(self, underway: _Underway, start: Callable[[Start], None]) -> tuple[bool, bool]:
        """Whether it has come to its end, and whether it has started a job."""
        driven, steps = underway
        is_over = has_started = False
        self._driven = driven
        # The current pass confirms each start of an older one beside those before it.
        self._inform({driven, self._current.pass_ if self._current else driven})
        for step in steps:
            if not step:
                break
            self._books.begin()
            start(step)
            self.version, has_started = self.version + 1, True
            if self._has_changed or self._books.is_catching_up:  # It may have released a job.
                break
        else:
            is_over = True
        self._driven = None
        self._inform()
        self._stale |= is_over and driven.calls_for_another
        if is_over and driven.estimates:
            self.estimates, self._estimated_at = driven.estimates, driven.began_at
        return is_over, has_started

    def _confirm(self, older: Pass, entry: Entry, start: Start) -> bool:
        """For a start that an older pass has found to be clear of every booking that it has."""
        if not (self._current and self._is_behind) or self._has_changed:
            return False
        current = self._current.pass_
        if is_confirmed := is_harmless(self._books, current, older, entry, start):
            current.bookings.note_start(entry.lane, start.minutes)
        return is_confirmed

    def ahead_of(self, entry: Entry) -> Iterator[Ranked]:
        """Leaves out the job's own places in its other partitions."""
        own = self.queue.order.rank(entry)
        ahead = takewhile(lambda each: each < own, self.queue.in_order(self.queue.partitions))
        job, partition = entry.job, entry.group.partition
        return (e for e in ahead if e[-1].job != job or e[-1].group.partition == partition)

    def trial(self, entry: Entry) -> tuple[Bookings, bool]:
        """A plan of the jobs in front of this one, and whether there was time to book them all."""
        books = self._books
        assert not books.is_catching_up, "nobody knows yet what is free"
        trial = Pass(books, self.queue, books.holdings.scratch, _TRIAL, number=0)
        return trial.bookings, trial.book_all(self.ahead_of(entry))
