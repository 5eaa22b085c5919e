"""The reason that each pending job shows. A change to many is logged over several turns."""

from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial, reduce
from operator import or_

from shoal_messages import events as e
from shoal_messages.jobs import Reason
from shoal_messages.policy import Reservation
from shoal_scheduler.decisions import fronts
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.ordering import Entry
from shoal_scheduler.decisions.pacing import PER_REASON, Pace
from shoal_scheduler.decisions.planning import Planner
from shoal_scheduler.decisions.reserving import in_the_way
from shoal_scheduler.decisions.rosters import Round
from shoal_state import Job


class Reasons:
    def __init__(self, books: Books, planner: Planner, pace: Pace) -> None:
        self._books, self._planner, self._queue = books, planner, planner.queue
        self._work = pace.work // 2
        self.outside: dict[int, str] = {}  # Of the jobs just found unfit for the queue.
        self._newly_eligible: set[int] = set()
        self._doubtful: deque[int] = deque()  # Jobs whose reason may have changed.
        self._doubtful_lanes = planner.queue.verdicts.untold
        self._outdated_lanes: Round | None = None  # Whatever their obstacles are.
        self._first_in_line: dict[int, str] = {}
        self._version = self._standing_version = -1
        self._maintenance: set[tuple[Reservation, bool]] = set()  # And whether it has begun.

    @property
    def has_work(self) -> bool:
        return bool(self._doubtful or self._doubtful_lanes or self._outdated_lanes)

    def queued(self, job: Job) -> None:
        """A job's age counts from when its first reason is logged, so that is never put off."""
        if job.eligible_at:
            self._doubtful.append(job.id)
        else:
            self._newly_eligible.add(job.id)

    def log(self, *, replanned: bool) -> None:
        books, reasons, self.outside = self._books, self.outside, {}
        due, self._newly_eligible = self._newly_eligible, set()
        self._follow_maintenance()
        if books.is_catching_up:
            self._doubtful += due
        else:
            due.update(self._follow_plan() if replanned else (), self._some_doubtful())
        for job_id in due:
            if obstacles := [*map(self._obstacle, self._queue.entries_of(job_id))]:
                otherwise = obstacles[0] if all(obstacles) else Reason.PRIORITY
                reasons[job_id] = self._first_in_line.get(job_id, otherwise)
        changed: dict[str, list[Job]] = defaultdict(list)
        for job_id in sorted(reasons):
            if (job := books.state.jobs[job_id]).reason_code != reasons[job_id]:
                changed[reasons[job_id]].append(job)
        books.begin()
        for code, jobs in changed.items():
            reason, limit = (code, "") if isinstance(code, Reason) else (Reason.LIMIT, code)
            books.emit_for(jobs, partial(e.JobsWaiting, reason=reason, limit=limit))

    def _obstacle(self, entry: Entry) -> str:
        books, lane = self._books, entry.lane
        if lane.obstacle or not self._maintenance:
            return lane.obstacle
        if entry.unreserved(books.now).bit_count() >= lane.kind.shape.size.nodes:
            return ""
        met = in_the_way(books, lane.barriers, lane.nodes, books.now + entry.seconds)
        return Reason.MAINTENANCE if any(each.is_maintenance for each in met) else ""

    def _follow_maintenance(self) -> None:
        """As one is made, changed, begun or ended, any job's reason may change."""
        books = self._books
        if self._standing_version == books.standing_version:
            return
        self._standing_version, known = books.standing_version, books.state.register.reservations
        found = {(each, each.start <= books.now) for each in known.values() if each.is_maintenance}
        if found != self._maintenance:
            self._maintenance, self._outdated_lanes = found, Round(self._queue.roster)

    def _follow_plan(self) -> Iterator[int]:
        """Yields those that were first in line, and those that are."""
        if self._version != self._planner.version:
            self._version = self._planner.version
            yield from self._first_in_line
            self._first_in_line = dict(self._find_first_in_line())
            yield from self._first_in_line

    def _some_doubtful(self) -> Iterator[int]:
        work = 0
        while self.has_work and work < self._work:
            if self._doubtful:
                yield (job_id := self._doubtful.pop())
                entries = self._queue.entries_of(job_id)
                work += PER_REASON + sum(each.lane.judge(self._books) for each in entries)
            elif self._outdated_lanes:
                self._doubtful += self._outdated_lanes.pop().jobs
                work += PER_REASON
            else:
                lane, _ = self._doubtful_lanes.popitem()
                work += PER_REASON
                if lane.told != lane.obstacle:
                    lane.told = lane.obstacle
                    self._doubtful += lane.jobs

    def _find_first_in_line(self) -> Iterator[tuple[int, str]]:
        """Those with nobody in front on any of their nodes."""
        books, wanted = self._books, 0
        in_partitions = map(books.inventory.nodes_in.__getitem__, self._queue.partitions)
        everything = books.available & reduce(or_, in_partitions, 0)
        for *_, entry in fronts.at_a_glance(books, self._queue) if everything else ():
            if not entry.lane.nodes & wanted:
                usable = entry.unreserved(books.now) & books.available
                otherwise = Reason.RESOURCES if usable else Reason.NODES_UNAVAILABLE
                yield entry.job, self._obstacle(entry) or otherwise
            if (wanted := wanted | (entry.lane.nodes & books.available)) == everything:
                break
