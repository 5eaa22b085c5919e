"""The limits that bind a job, and what is counted against them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from operator import add, sub
from typing import Any, NamedTuple

from msgspec import Struct, field

from shoal_messages.jobs import JobSpec
from shoal_messages.limits import LIMITS, Limit, Measure, Scope, format_amounts
from shoal_messages.policy import TRES_NAMES, Association, Entity, Limits, Member, Payer, Qos, Tres
from shoal_placement import NodeSet
from shoal_scheduler.decisions.footprints import Footprint
from shoal_scheduler.decisions.pacing import PER_COHORT, Discards
from shoal_state import Job, State, priority
from shoal_state.metering import QOS

ROUNDING = 1e-6
_NODE = TRES_NAMES.index("node")
_NOTHING = Tres()
_FEW_COHORTS = 100  # So many can be counted afresh for one submission.

Counted = tuple[str, ...]  # An account or QOS, and perhaps a user or an account within it.
# What a cohort's jobs name, whatever the policy. No account has a colon.
_UID, _USER, _ASKED_QOS, _RESERVATION, _PARTITION = "uid:", "user:", "-q:", "reservation:", "-p:"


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


class _Binding(NamedTuple):
    """Apart, so that a limit on submissions neither divides the queue's lanes nor disturbs them."""

    submitting: Bounds
    starting: Bounds


class _Tally(Struct, gc=False):
    submitted: int = 0
    running: int = 0
    tres: Sequence[float] = _NOTHING
    tres_by_due: Sequence[float] = _NOTHING

    def count(self, other: "_Tally", by: Callable[[Any, Any], Any]) -> None:
        """`by` is `add` or `sub`."""
        self.submitted = by(self.submitted, other.submitted)
        if other.tres is not _NOTHING:
            self.running = by(self.running, other.running)
            self.tres = tuple(map(by, self.tres, other.tres))
            self.tres_by_due = tuple(map(by, self.tres_by_due, other.tres_by_due))


class Cohort(Struct, eq=False):
    """Unfinished jobs that every policy treats alike, so that a change need not visit each."""

    key: tuple[object, ...]
    spec: JobSpec  # Of any one of them.
    partitions: tuple[str, ...]
    jobs: dict[int, Job] = {}
    running: set[int] = set()
    tally: _Tally = field(default_factory=_Tally)
    counted: dict[Counted, _Tally] = {}  # The tallies that include its own, limited or not.
    treatment: object = None  # All that the policy has to say of them.

    @property
    def labels(self) -> list[Counted]:
        spec = self.spec
        return [
            (_UID, str(spec.user.uid)),
            (_USER, spec.user.name),
            (_ASKED_QOS, spec.qos),
            (_RESERVATION, spec.reservation),
            *((_PARTITION, name) for name in self.partitions),
        ]


Cohorts = dict[Cohort, None]


class _Stake(_Tally, kw_only=True):
    """One job's tally."""

    cohort: Cohort
    due_at: float = 0


class Quotas:
    def __init__(self, state: State, discards: Discards) -> None:
        self._state, self._discards = state, discards
        self._bounds: dict[Subject, _Binding] = {}
        self.version = 0  # Changes with what is running.
        self._cohorts: dict[tuple[object, ...], Cohort] = {}
        self._stakes: dict[int, _Stake] = {}
        self.footprints: dict[Counted, Footprint] = {}  # The holdings fill these.
        self._tallies: dict[Counted, _Tally] = defaultdict(_Tally)
        # What has yet to be added to each cohort's tallies. Mostly nobody asks for a long time.
        self._unposted: dict[Cohort, _Tally] = defaultdict(_Tally)
        self._members: dict[Counted, Cohorts] = defaultdict(dict)  # And by label.
        self.unrevised: Cohorts = {}
        self._miscounted: Cohorts = {}  # Those of them that may belong in other tallies.
        self._outline: set[tuple[Counted, str]] = set()
        self.treated_anew: list[Cohort] = []  # For the caller to empty.
        self.revise()
        for job in state.jobs.values():
            self.notice(job)

    def revise(self, changed: Sequence[Entity] | None = None) -> None:
        """After a change to these, or to anything. `catch_up` does the work on each cohort."""
        register = self._state.register
        owners = chain[Association | Qos](register.qos.values(), register.associations.values())
        limits = {name for each in owners for name in each.limits}
        self.in_force = bool(limits)
        self._shares_submissions = any(_is_on_all_submissions(LIMITS[name]) for name in limits)
        self._discards.add(self._bounds, len(self._bounds))
        self._bounds = {}
        self._spent: dict[Counted, tuple[float, list[float]]] = {}
        self._metered: dict[Counted, list[Payer]] = defaultdict(list)
        self._meters_filed = 0
        outline, self._outline = self._outline, _outline_of(self._state)
        named = dict.fromkeys(map(_label_of, changed or ()))
        moved = [label for label, _ in sorted(outline ^ self._outline)]
        self._miscounted |= self._under([*moved, *(each for each in named if each[0] == _USER)])
        # Any QOS may change another's rank.
        is_narrow = changed and not any(isinstance(each, Qos) for each in changed)
        self.unrevised |= self._under(named) if is_narrow else dict.fromkeys(self._cohorts.values())

    def _under(self, labels: Iterable[Counted]) -> Cohorts:
        return dict.fromkeys(chain.from_iterable(self._members.get(each, ()) for each in labels))

    def catch_up(self) -> Iterator[int]:
        """Each step is a small piece of work, and yields its cost."""
        while self.unrevised:
            self._revise((self._miscounted or self.unrevised).popitem()[0])
            yield PER_COHORT

    def _revise(self, cohort: Cohort) -> None:
        self._post()
        self.unrevised.pop(cohort, None)
        self._miscounted.pop(cohort, None)
        if not cohort.jobs:
            del self._cohorts[cohort.key]
            self._remove(cohort, [*cohort.labels, *cohort.counted])
            return
        before = cohort.treatment
        self._classify(cohort)
        if cohort.treatment != before:
            self.treated_anew.append(cohort)

    def _remove(self, cohort: Cohort, labels: Iterable[Counted]) -> None:
        for each in labels:
            del self._members[each][cohort]
            if tally := cohort.counted.pop(each, None):
                tally.count(cohort.tally, sub)
            if not self._members[each]:
                del self._members[each]
                self._tallies.pop(each, None)

    def _classify(self, cohort: Cohort) -> None:
        register, spec = self._state.register, cohort.spec
        subjects = [self.subject(spec, partition) for partition in cohort.partitions]
        owners = chain.from_iterable(map(self._owners, subjects))
        counted = {each for _, _, by_scope in owners for each in by_scope.values()}
        self._remove(cohort, cohort.counted.keys() - counted)
        for each in counted - cohort.counted.keys():
            self._members[each][cohort] = None
            cohort.counted[each] = self._tallies[each]
            cohort.counted[each].count(cohort.tally, add)
        qos = register.qos_of(spec)
        cohort.treatment = (
            [(subject, self.bounds(subject)) for subject in subjects],
            counted,
            priority.qos_factor(register, qos),
            len(register.preemptors_of(qos.name)),
            spec.reservation in register.reservations,
        )

    def _cohort_of(self, job: Job) -> Cohort:
        spec, partitions = job.spec, job.partitions
        key = spec.user.uid, spec.user.name, spec.account, spec.qos, spec.reservation, partitions
        if not (cohort := self._cohorts.get(key)):
            cohort = self._cohorts[key] = Cohort(key, spec, partitions)
            for label in cohort.labels:
                self._members[label][cohort] = None
            self._classify(cohort)
        return cohort

    def jobs_of(self, uids: Iterable[int]) -> Iterator[Job]:
        return self._unfinished((_UID, str(uid)) for uid in uids)

    def jobs_concerning(self, entities: Iterable[Entity]) -> Iterator[Job]:
        """Those of the users or under the accounts, or that name the QOS or reservations."""
        return self._unfinished(map(_label_of, entities))

    def _unfinished(self, labels: Iterable[Counted]) -> Iterator[Job]:
        for job in self._state.changes.jobs.values():
            self.notice(job)
        return chain.from_iterable(cohort.jobs.values() for cohort in self._under(labels))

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
        """Those on starting a job."""
        return self._binding(subject).starting if self.in_force else ()

    def _binding(self, subject: Subject) -> _Binding:
        """Every group's limit holds. Of any other limit, only the first that is set does."""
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
            bounds = sorted(found.values(), key=lambda bound: not bound.is_on_minutes)
            self._bounds[subject] = _Binding(
                tuple(each for each in bounds if each.limit.measure is Measure.SUBMITTED),
                tuple(each for each in bounds if each.limit.measure is not Measure.SUBMITTED),
            )
        return self._bounds[subject]

    def counted_for(self, job: Job) -> Iterable[Counted]:
        return self._cohort_of(job).counted

    def notice(self, job: Job) -> None:
        """Call when a job has changed."""
        job = self._state.jobs.get(job.id, job)  # Its latest attempt.
        before, after, run = self._stakes.get(job.id), None, job.run
        if not job.finished:
            after = _Stake(len(job.tasks) if job.tasks else 1, cohort=self._cohort_of(job))
            if run:
                after.running, after.tres, after.due_at = 1, run.tres, run.due_at
                after.tres_by_due = tuple([after.due_at * amount for amount in run.tres])
        if before and before != after:
            self._count(before, sub)
            del before.cohort.jobs[job.id], self._stakes[job.id]
            before.cohort.running.discard(job.id)
        if after:
            after.cohort.jobs[job.id] = job
            if before != after:
                self._stakes[job.id] = after
                self._count(after, add)
            if run:
                after.cohort.running.add(job.id)

    def _count(self, stake: _Stake, by: Callable[[Any, Any], Any]) -> None:
        self._unposted[stake.cohort].count(stake, by)
        self.version += self.in_force and stake.running
        if len(self._unposted) > _FEW_COHORTS:
            self._post()

    def _post(self) -> None:
        while self._unposted:
            cohort, change = self._unposted.popitem()
            for tally in (cohort.tally, *cohort.counted.values()):
                tally.count(change, add)

    def _tally(self, counted: Counted) -> _Tally:
        self._post()
        return self._tallies[counted]

    @property
    def can_count_submissions(self) -> bool:
        """Not for some turns, if a limit on them is shared and many users' jobs have moved."""
        return not self._shares_submissions or len(self._miscounted) <= _FEW_COHORTS

    def against_submitting(self, subject: Subject, count: int) -> Bound | None:
        counting = self._binding(subject).submitting
        if counting and self._miscounted:
            is_shared = any(_is_on_all_submissions(bound.limit) for bound in counting)
            involved = self._miscounted if is_shared else self._under([(_USER, subject.payer[1])])
            for cohort in [each for each in involved if each in self._miscounted]:
                self._revise(cohort)
        over = (b for b in counting if self._tally(b.counted).submitted + count > b.most)
        return next(over, None)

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
        tally, at = self._tally(bound.counted), bound.resource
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
            meters = map(state.meters.__getitem__, self._metered_under(counted))
            readings = [meter.read(now, state.config) for meter in meters]
            self._spent[counted] = now, list(map(sum, zip(Tres(), *readings, strict=True)))
        return self._spent[counted][1][bound.resource] / 60

    def _metered_under(self, counted: Counted) -> Collection[Payer]:
        meters, register = self._state.meters, self._state.register
        for key in islice(reversed(meters), len(meters) - self._meters_filed):  # None is removed.
            above = () if key[0] == QOS else register.lineage(key)
            for owner in {key, *(each.key for each in above)}:
                self._metered[owner].append(key)
        self._meters_filed = len(meters)
        return self._metered.get(counted, ())


def _is_on_all_submissions(limit: Limit) -> bool:
    """Rather than on each user's."""
    return limit.measure is Measure.SUBMITTED and limit.scope is not Scope.USER


def _label_of(entity: Entity) -> Counted:
    """That of the cohorts which it concerns."""
    match entity:
        case Association():
            return (_USER, entity.user) if entity.user else entity.key
        case Member():
            return _USER, entity.name
        case Qos():
            return _ASKED_QOS, entity.name
    return _RESERVATION, entity.name


def _outline_of(state: State) -> set[tuple[Counted, str]]:
    """What decides the tallies that a payer's jobs are in, by the label of those jobs."""
    register, partitions = state.register, state.config.partitions
    return {
        *((each.key, each.parent) for each in register.associations.values() if not each.user),
        *(((_ASKED_QOS, name), "") for name in register.qos),
        *(((_PARTITION, each.name), each.qos) for each in partitions if each.qos in register.qos),
    }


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
