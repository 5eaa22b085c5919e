"""The limits that bind a job, and what is counted against them."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct, field

from shoal_messages.jobs import JobSpec
from shoal_messages.limits import LIMITS, Limit, Measure, Scope, format_amounts
from shoal_messages.policy import TRES_NAMES, Association, Entity, Limits, Payer, Qos, Tres
from shoal_placement import NodeSet
from shoal_scheduler.decisions.footprints import Footprint
from shoal_scheduler.decisions.pacing import PER_COHORT, PER_ENTRY
from shoal_state import Job, State, priority
from shoal_state.metering import QOS

ROUNDING = 1e-6
_NODE = TRES_NAMES.index("node")

Counted = tuple[str, ...]  # An account or QOS, and perhaps a user or an account within it.


class Subject(NamedTuple):
    """All that decides which limits bind a job."""

    payer: Payer
    qos: str
    partition: str


class Bound(NamedTuple):
    limit: Limit
    resource: int  # An index into Tres.
    most: int
    counted: Counted
    code: str
    owner: str

    @property
    def is_on_minutes(self) -> bool:
        return self.limit.measure is Measure.TRES_MINUTES

    @property
    def is_on_nodes(self) -> bool:
        """Whether it limits the nodes that several jobs have between them."""
        limit = self.limit
        return (
            limit.measure is Measure.TRES
            and self.resource == _NODE
            and limit.scope is not Scope.JOB
        )

    def __str__(self) -> str:
        amounts = {TRES_NAMES[self.resource] if self.limit.is_by_resource else "": self.most}
        return f"{self.owner} has {self.limit.name}={format_amounts(self.limit, amounts)}"


Bounds = tuple[Bound, ...]


class _Tally(Struct):
    submitted: int = 0
    running: int = 0
    tres: list[float] = field(default_factory=lambda: [0.0] * len(TRES_NAMES))
    tres_by_due: list[float] = field(default_factory=lambda: [0.0] * len(TRES_NAMES))

    def count(self, stake: "_Stake", sign: int) -> None:
        self.submitted += sign * stake.submitted
        if stake.tres:
            self.running += sign
            tres, by_due, due_at = self.tres, self.tres_by_due, sign * stake.due_at
            for at, amount in enumerate(stake.tres):
                tres[at] += sign * amount
                by_due[at] += due_at * amount

    def add(self, other: "_Tally", sign: int) -> None:
        self.submitted += sign * other.submitted
        if other.running:
            self.running += sign * other.running
            for at, amount in enumerate(other.tres):
                self.tres[at] += sign * amount
                self.tres_by_due[at] += sign * other.tres_by_due[at]


class Cohort(Struct, eq=False):
    """Unfinished jobs that every policy treats alike, so that a change need not visit each."""

    key: tuple[object, ...]
    spec: JobSpec  # Of any one of them.
    partitions: tuple[str, ...]
    jobs: dict[int, Job] = {}
    running: set[int] = set()
    tally: _Tally = field(default_factory=_Tally)
    counted: set[Counted] = set()
    accounts: set[str] = set()  # Its own, and those above.
    treatment: object = None  # All that the policy has to say of them.


class _Stake(Struct, gc=False):
    cohort: Cohort
    submitted: int
    tres: Tres | None
    due_at: float


class Quotas:
    def __init__(self, state: State) -> None:
        self._state = state
        self.version = 0  # Changes with what is running.
        self._cohorts: dict[tuple[object, ...], Cohort] = {}
        self._stakes: dict[int, _Stake] = {}
        self.footprints: dict[Counted, Footprint] = {}  # The holdings fill these.
        self.unnoticed: Collection[Job] = ()  # They have changed in bulk, and are noticed in turn.
        self._tallies: dict[Counted, _Tally] = defaultdict(_Tally)
        self._members: dict[Counted, set[Cohort]] = defaultdict(set)
        self.unrevised: list[Cohort] = []
        self._changed: list[Entity] | None = None  # What they are to be revised for, or anything.
        self.treated_anew: list[Cohort] = []  # For the caller to empty.
        self.in_force = False
        self.revise()
        for job in state.jobs.values():
            self.notice(job)

    def revise(self, changed: Sequence[Entity] | None = None) -> None:
        """After a change to these, or to anything. `catch_up` does the work on each cohort."""
        register = self._state.register
        owners = chain[Association | Qos](register.qos.values(), register.associations.values())
        was_in_force, self.in_force = self.in_force, any(each.limits for each in owners)
        self._bounds: dict[Subject, Bounds] = {}
        self._spent: dict[Counted, tuple[float, list[float]]] = {}
        # Changes that come before the last has been followed up are taken together.
        so_far = self._changed if self.unrevised else []
        is_narrow = changed and so_far is not None and self.in_force == was_in_force
        self._changed = [*(so_far or ()), *(changed or ())] if is_narrow else None
        self._concerns = _concern_test(self._changed)
        self.unrevised = list(self._cohorts.values())

    def catch_up(self) -> Iterator[int]:
        """Each step is a small piece of work, and yields its cost."""
        while self.unrevised:
            if not self._concerns(cohort := self.unrevised.pop()):
                yield PER_ENTRY
                continue
            self._revise(cohort)
            if not cohort.jobs:
                del self._cohorts[cohort.key]
                self._count_under(cohort, set())
            yield PER_COHORT

    def _revise(self, cohort: Cohort) -> None:
        before = cohort.treatment, cohort.counted
        self._classify(cohort)
        if cohort.jobs and (cohort.treatment, cohort.counted) != before:
            self.treated_anew.append(cohort)

    def _count_under(self, cohort: Cohort, counted: set[Counted]) -> None:
        for each in cohort.counted - counted:
            self._tallies[each].add(cohort.tally, -1)
            self._members[each].remove(cohort)
            if not self._members[each]:
                del self._members[each], self._tallies[each]
        for each in counted - cohort.counted:
            self._tallies[each].add(cohort.tally, +1)
            self._members[each].add(cohort)
        cohort.counted = counted

    def _classify(self, cohort: Cohort) -> None:
        register, spec = self._state.register, cohort.spec
        subjects = [self.subject(spec, partition) for partition in cohort.partitions]
        owners = (owner for each in subjects if self.in_force for owner in self._owners(each))
        self._count_under(cohort, {each for _, _, counted in owners for each in counted.values()})
        qos, cohort.accounts = register.qos_of(spec), register.accounts_above(register.payer(spec))
        cohort.treatment = (
            [(subject, self.bounds(subject)) for subject in subjects],
            cohort.accounts,
            priority.qos_factor(register, qos),
            len(register.preemptors_of(qos.name)),
            spec.reservation in register.reservations,
        )

    def _cohort_of(self, job: Job) -> Cohort:
        spec, partitions = job.spec, job.partitions
        key = spec.user.uid, spec.user.name, spec.account, spec.qos, spec.reservation, partitions
        if not (cohort := self._cohorts.get(key)):
            cohort = self._cohorts[key] = Cohort(key, spec, partitions)
            self._classify(cohort)
        return cohort

    def _notice_all(self) -> None:
        """For an answer that cannot be put off."""
        for job in chain(self._state.changes.jobs.values(), self.unnoticed):
            self.notice(job)
        self.unnoticed = ()

    def jobs_where(self, test: Callable[[JobSpec], bool]) -> Iterator[Job]:
        """The unfinished jobs that pass a test of their user, account, QOS or reservation."""
        self._notice_all()
        cohorts = (each for each in self._cohorts.values() if each.jobs and test(each.spec))
        return (job for cohort in cohorts for job in cohort.jobs.values())

    def last_due(self, counted: Counted) -> float:
        running = chain.from_iterable(self.running_under(counted))
        return max((self._stakes[job].due_at for job in running), default=0)

    def running_under(self, counted: Counted) -> Iterator[set[int]]:
        return (each.running for each in self._members.get(counted, ()))

    def subject(self, spec: JobSpec, partition: str) -> Subject:
        register = self._state.register
        return Subject(register.payer(spec), register.qos_of(spec).name, partition)

    def _qos(self, subject: Subject) -> list[Qos]:
        partition, known = self._state.config.partition(subject.partition), self._state.register.qos
        names = dict.fromkeys((partition.qos if partition else "", subject.qos))
        return [known[name] for name in names if name in known]

    def _owners(self, subject: Subject) -> Iterator[tuple[str, Limits, dict[Scope, Counted]]]:
        """In order of precedence."""
        account, user = subject.payer
        for qos in self._qos(subject):
            own = QOS, qos.name
            counted = {Scope.USER: (*own, "user", user), Scope.ACCOUNT: (*own, "account", account)}
            yield f"QOS {qos.name}", qos.limits, counted | {Scope.GROUP: own}
        for each in self._state.register.lineage(subject.payer):
            owner = f"user {each.user} in " * bool(each.user) + f"account {each.account}"
            yield owner, each.limits, {Scope.USER: subject.payer, Scope.GROUP: each.key}

    def bounds(self, subject: Subject) -> Bounds:
        """Every group's limit holds. Of any other limit, only the first that is set does."""
        if not self.in_force:
            return ()
        if subject not in self._bounds:
            found: dict[tuple[str, str, str], Bound] = {}
            for owner, limits, counted in self._owners(subject):
                for name, amounts in limits.items():
                    limit = LIMITS[name]
                    is_qos = Scope.ACCOUNT in counted
                    codes = (limit.qos_codes if is_qos else limit.association_codes).split()
                    for resource, most in amounts.items():
                        at = TRES_NAMES.index(resource) if resource else 0
                        bound = Bound(
                            limit, at, most, counted.get(limit.scope, ()), codes[at], owner
                        )
                        found.setdefault(
                            (name, resource, owner * (limit.scope is Scope.GROUP)), bound
                        )
            # A spent budget is told of first, since no job's end will lift it.
            self._bounds[subject] = tuple(
                sorted(found.values(), key=lambda bound: not bound.is_on_minutes)
            )
        return self._bounds[subject]

    def counted_for(self, job: Job) -> set[Counted]:
        return self._cohort_of(job).counted

    def notice(self, job: Job) -> None:
        """Call when a job has changed."""
        job = self._state.jobs.get(job.id, job)  # Its latest attempt.
        before, after, run = self._stakes.get(job.id), None, job.run
        if not job.finished:
            cohort, submitted = self._cohort_of(job), len(job.tasks) if job.tasks else 1
            after = _Stake(cohort, submitted, run.tres if run else None, run.due_at if run else 0)
        if before and before != after:
            self._count(before, -1)
            del before.cohort.jobs[job.id], self._stakes[job.id]
            before.cohort.running.discard(job.id)
        if after:
            after.cohort.jobs[job.id] = job
            if before != after:
                self._stakes[job.id] = after
                self._count(after, +1)
            if run:
                after.cohort.running.add(job.id)

    def _count(self, stake: _Stake, sign: int) -> None:
        cohort = stake.cohort
        cohort.tally.count(stake, sign)
        for counted in cohort.counted:
            self._tallies[counted].count(stake, sign)
        self.version += self.in_force and stake.tres is not None

    def against_submitting(self, subject: Subject, count: int) -> Bound | None:
        counting = [b for b in self.bounds(subject) if b.limit.measure is Measure.SUBMITTED]
        if counting and self.unrevised:
            self._revise_for(subject, counting)

        def passed() -> Bound | None:
            over = (b for b in counting if self._tallies[b.counted].submitted + count > b.most)
            return next(over, None)

        if self.unnoticed and passed():  # Some of the jobs in its way may have been cancelled.
            self._notice_all()
        return passed()

    def _revise_for(self, subject: Subject, bounds: list[Bound]) -> None:
        """A user's own limits need not wait for other users' jobs to be counted afresh."""
        _, user = subject.payer
        if any(bound.limit.scope is not Scope.USER for bound in bounds):
            deque(self.catch_up(), maxlen=0)
        for cohort in [each for each in self.unrevised if each.spec.user.name == user]:
            self._revise(cohort)

    def footprint(self, bound: Bound) -> Footprint | None:
        return self.footprints.get(bound.counted) if self.footprints and bound.is_on_nodes else None

    def against_starting(
        self, bounds: Bounds, tres: Tres, minutes: int, now: float, nodes: NodeSet = 0
    ) -> Bound | None:
        """`nodes` are those that it would have, where that is known."""
        for bound in bounds:
            wanted, footprint = demand(bound, tres, minutes), self.footprint(bound)
            if nodes and footprint:
                wanted = (nodes & ~footprint.nodes).bit_count()
            if self.in_use(bound, now) + wanted > bound.most + ROUNDING:
                return bound
        return None

    def set_aside(
        self,
        taken: dict[Bound, float],
        bounds: Iterable[Bound],
        tres: Tres,
        minutes: int,
        now: float,
    ) -> bool:
        """Adds a job to those in `taken`, unless they could not all run at once."""
        shared = [bound for bound in bounds if bound.limit.scope is not Scope.JOB]
        after = {bound: taken.get(bound, 0) + demand(bound, tres, minutes) for bound in shared}
        fits = all(
            self.in_use(bound, now) + amount <= bound.most + ROUNDING
            for bound, amount in after.items()
        )
        taken |= after if fits else {}
        return fits

    def in_use(self, bound: Bound, now: float) -> float:
        """Minutes include all that running jobs may yet take, so that none need be cut short."""
        tally, at = self._tallies[bound.counted], bound.resource
        match bound.limit.measure:
            case Measure.RUNNING:
                return tally.running
            case Measure.TRES:
                footprint = self.footprint(bound)
                return footprint.nodes.bit_count() if footprint else tally.tres[at]
            case Measure.TRES_MINUTES:
                promised = tally.running and max(tally.tres_by_due[at] - tally.tres[at] * now, 0)
                return self.minutes_spent(bound, now) + promised / 60
        return 0

    def minutes_spent(self, bound: Bound, now: float) -> float:
        state, counted = self._state, bound.counted
        if self._spent.get(counted, (None,))[0] != now:
            readings = [
                meter.read(now, state.config)
                for key, meter in state.meters.items()
                if key == counted
                or (key[0] != QOS and any(e.key == counted for e in state.register.lineage(key)))
            ]
            self._spent[counted] = now, list(map(sum, zip(Tres(), *readings, strict=True)))
        return self._spent[counted][1][bound.resource] / 60


def _concern_test(changed: Sequence[Entity] | None) -> Callable[[Cohort], bool]:
    """Whether a change to these could alter a cohort's treatment. Any QOS could, by its rank."""
    if changed is None or any(isinstance(each, Qos) for each in changed):
        return lambda _cohort: True
    keys = [each.key for each in changed if isinstance(each, Association)]
    names = {each.name for each in changed if not isinstance(each, Association)}
    names |= {user for _, user in keys if user}
    accounts = {account for account, user in keys if not user}
    return lambda cohort: (
        cohort.spec.user.name in names
        or cohort.spec.reservation in names
        or not accounts.isdisjoint(cohort.accounts)
    )


def against_ever(bounds: Bounds, tres: Tres, minutes: int) -> Bound | None:
    """A limit that the job would pass even if it were alone."""
    sized = (bound for bound in bounds if bound.limit.measure is not Measure.RUNNING)
    return next((bound for bound in sized if demand(bound, tres, minutes) > bound.most), None)


def demand(bound: Bound, tres: Tres, minutes: int) -> float:
    match bound.limit.measure:
        case Measure.RUNNING:
            return 1
        case Measure.WALL:
            return minutes
        case Measure.TRES:
            return tres[bound.resource]
        case Measure.TRES_MINUTES:
            return tres[bound.resource] * minutes
    return 0
