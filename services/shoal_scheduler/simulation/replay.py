"""Plays the nodes' part: each job runs for as long as it did."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from itertools import chain
from math import inf
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from shoal_config.model import Config
from shoal_messages import events as e
from shoal_messages.jobs import JobSpec, JobState, PayloadRef, User
from shoal_messages.policy import Entity
from shoal_messages.requests import Caller, Progress, Request, Submit
from shoal_messages.usage import Exit
from shoal_scheduler.decisions.core import Scheduler
from shoal_scheduler.simulation.workload import Arrival
from shoal_state import State, evolve

_HOST = e.Host("", "simulation", "", "", "", 0, 0)
_SCRIPT, _SUCCESS = PayloadRef(0, ""), Exit()
_FIRST_MOMENT = 1000  # Zero means "no time".


class Served(NamedTuple):
    arrival: Arrival
    started_at: float
    cpus: int


class Outcome(Struct):
    cpus: int
    served: list[Served] = []
    refused: Counter[str] = field(default_factory=Counter)  # By cause.
    never_started: int = 0


class Replay:
    def __init__(self, config: Config, policy: Iterable[Entity] = ()) -> None:
        rules = replace(config.rules, prolog="")
        config = replace(config, rules=rules, min_job_age_s=0, max_job_count=2**31)
        self._state, self._now = State(), float(_FIRST_MOMENT)
        evolve(self._state, e.PolicyChanged(put=tuple(policy)), self._now)
        self._scheduler = Scheduler(self._state, _HOST.name, lambda: config)
        self._scheduler.begin_turn(self._now)
        self._scheduler.take_office(config)
        self._scheduler.register(list(self._state.nodes), _HOST)
        self._outcome = Outcome(config.totals.cpus)
        self._arrivals: dict[int, Arrival] = {}
        self._endings: list[tuple[float, int, int]] = []
        self._groups = tuple({name for p in config.partitions for name in p.allow_groups})
        self._shift = 0.0

    def run(self, arrivals: Iterable[Arrival], on_arrival: Callable[[], object]) -> Outcome:
        coming, scheduler = deque(sorted(arrivals, key=lambda each: each.at)), self._scheduler
        self._shift = _FIRST_MOMENT - coming[0].at if coming else 0
        endings = self._endings
        while coming or endings or scheduler.next_due == self._now:
            next_arrival = coming[0].at + self._shift if coming else inf
            soonest = min(
                next_arrival, endings[0][0] if endings else inf, scheduler.next_due or inf
            )
            self._now = max(soonest, self._now)
            scheduler.begin_turn(self._now)
            while endings and endings[0][0] <= self._now:
                self._end(*heappop(endings)[1:])
            while coming and coming[0].at + self._shift <= self._now:
                self._submit(coming.popleft(), len(coming))
                on_arrival()
            for event in chain.from_iterable(scheduler.finish_turn()):
                self._follow(event)
        self._outcome.never_started = len(self._arrivals)
        return self._outcome

    def _submit(self, arrival: Arrival, number: int) -> None:
        known = self._state.config.partition(arrival.partition)
        spec = JobSpec(
            name="job",
            user=User(1, 1, arrival.user, ""),
            workdir="/",
            payload=_SCRIPT,
            resources=arrival.resources,
            partitions=(arrival.partition,) if known else (),
            minutes=arrival.minutes,
            account=arrival.account,
            qos=arrival.qos,
        )
        caller = Caller(1, arrival.user, self._groups)
        answer = self._scheduler.decide(Request(str(number), self._now, caller, Submit(spec)))
        if answer.refusals:
            self._outcome.refused[answer.refusals[0].error.value] += 1
        else:
            self._arrivals[answer.job] = arrival

    def _follow(self, event: e.Event) -> None:
        if isinstance(event, e.JobStarted):
            self._set_ending(event.job)
        elif isinstance(event, e.JobsResumed | e.JobsEnding):
            for job_id in event.jobs:
                self._set_ending(job_id)

    def _ends_at(self, job_id: int) -> float:
        job = self._state.jobs.get(job_id)
        if not (job and job.run and job.run.occupied) or job.state is JobState.SUSPENDED:
            return inf
        natural = job.run.started_at + job.run.paused_s + self._arrivals[job_id].runs_s
        return self._now if job.ending else min(natural, job.run.due_at)

    def _set_ending(self, job_id: int) -> None:
        if (at := self._ends_at(job_id)) != inf:
            heappush(self._endings, (at, job_id, self._state.jobs[job_id].attempt))

    def _end(self, job_id: int, attempt: int) -> None:
        if (
            self._ends_at(job_id) > self._now
            or (job := self._state.jobs[job_id]).attempt != attempt
        ):
            return
        assert job.run, f"job {job_id} has not started"
        for node in list(job.run.occupied):
            self._scheduler.hear(
                Progress(job_id, attempt, node, ended_at=self._now, exit=_SUCCESS, vacated=True)
            )
        if not job.requeued:
            started_at, cpus = job.run.started_at - self._shift, int(job.run.tres.cpus)
            self._outcome.served.append(Served(self._arrivals.pop(job_id), started_at, cpus))
