"""The limits that bind a job, and what is counted against them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec import Struct, field

from shoal_messages.jobs import JobSpec
from shoal_messages.limits import LIMITS, Limit, Measure, Scope, format_amounts
from shoal_messages.policy import TRES_NAMES, Limits, Payer, Qos, Tres
from shoal_state import Job, State
from shoal_state.metering import QOS

_ROUNDING = 1e-6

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

    def __str__(self) -> str:
        amounts = {TRES_NAMES[self.resource] if self.limit.is_by_resource else "": self.most}
        return f"{self.owner} has {self.limit.name}={format_amounts(self.limit, amounts)}"


class _Tally(Struct):
    submitted: int = 0
    running: int = 0
    tres: list[float] = field(default_factory=lambda: [0.0] * len(TRES_NAMES))
    tres_by_due: list[float] = field(default_factory=lambda: [0.0] * len(TRES_NAMES))


class _Stake(NamedTuple):
    counted: set[Counted]
    submitted: int
    tres: Tres | None
    due_at: float


class Quotas:
    def __init__(self, state: State) -> None:
        self._state, register = state, state.register
        self.in_force = any(each.limits for each in register.associations.values())
        self.in_force |= any(each.limits for each in register.qos.values())
        self.version = 0  # Changes with what is running.
        self._tallies: dict[Counted, _Tally] = defaultdict(_Tally)
        self._stakes: dict[int, _Stake] = {}
        self._bounds: dict[Subject, tuple[Bound, ...]] = {}
        self._spent: dict[Counted, tuple[float, list[float]]] = {}
        for job in state.jobs.values() if self.in_force else ():
            self.notice(job)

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

    def bounds(self, subject: Subject) -> tuple[Bound, ...]:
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
            self._bounds[subject] = tuple(
                sorted(found.values(), key=lambda b: b.limit.measure is not Measure.TRES_MINUTES)
            )
        return self._bounds[subject]

    def counted_for(self, job: Job) -> set[Counted]:
        subjects = (self.subject(job.spec, partition) for partition in job.partitions)
        owners = chain.from_iterable(map(self._owners, subjects))
        return {each for _, _, counted in owners for each in counted.values()}

    def notice(self, job: Job) -> None:
        if not self.in_force:
            return
        before, after = self._stakes.pop(job.id, None), None
        if not job.finished:
            after = self._stakes[job.id] = _Stake(
                self.counted_for(job),
                len(job.tasks) if job.tasks else 1,
                job.run.tres if job.run else None,
                job.run.due_at if job.run else 0,
            )
        for stake, sign in ((before, -1), (after, +1)) if before != after else ():
            if stake:
                self._count(stake, sign)

    def _count(self, stake: _Stake, sign: int) -> None:
        self.version += stake.tres is not None
        for tally in map(self._tallies.__getitem__, stake.counted):
            tally.submitted += sign * stake.submitted
            tally.running += sign * (stake.tres is not None)
            for at, amount in enumerate(stake.tres or ()):
                tally.tres[at] += sign * amount
                tally.tres_by_due[at] += sign * amount * stake.due_at

    def against_submitting(self, subject: Subject, count: int) -> Bound | None:
        counting = (b for b in self.bounds(subject) if b.limit.measure is Measure.SUBMITTED)
        passed = (b for b in counting if self._tallies[b.counted].submitted + count > b.most)
        return next(passed, None)

    def against_ever(self, subject: Subject, tres: Tres, minutes: int) -> Bound | None:
        """A limit that the job would pass even if it were alone."""
        bounds = (b for b in self.bounds(subject) if b.limit.measure is not Measure.RUNNING)
        return next((b for b in bounds if _demand(b, tres, minutes) > b.most), None)

    def against_starting(
        self, subject: Subject, tres: Tres, minutes: int, now: float
    ) -> Bound | None:
        for bound in self.bounds(subject):
            if self.in_use(bound, now) + _demand(bound, tres, minutes) > bound.most + _ROUNDING:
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
        after = {bound: taken.get(bound, 0) + _demand(bound, tres, minutes) for bound in shared}
        fits = all(
            self.in_use(bound, now) + amount <= bound.most + _ROUNDING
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
                return tally.tres[at]
            case Measure.TRES_MINUTES:
                promised = tally.running and max(tally.tres_by_due[at] - tally.tres[at] * now, 0)
                return (self._spent_by(bound.counted, now)[at] + promised) / 60
        return 0

    def _spent_by(self, counted: Counted, now: float) -> list[float]:
        state = self._state
        if self._spent.get(counted, (None,))[0] != now:
            readings = [
                meter.read(now, state.config)
                for key, meter in state.meters.items()
                if key == counted
                or (key[0] != QOS and any(e.key == counted for e in state.register.lineage(key)))
            ]
            self._spent[counted] = now, list(map(sum, zip(Tres(), *readings, strict=True)))
        return self._spent[counted][1]


def _demand(bound: Bound, tres: Tres, minutes: int) -> float:
    return {
        Measure.RUNNING: 1,
        Measure.SUBMITTED: 0,
        Measure.WALL: minutes,
        Measure.TRES: tres[bound.resource],
        Measure.TRES_MINUTES: tres[bound.resource] * minutes,
    }[bound.limit.measure]
