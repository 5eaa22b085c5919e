"""One turn of the scheduler: begin it, hand it what has arrived, and finish it."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from shoal_config.model import Config
from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Answer, Error, Refusal, Refused
from shoal_scheduler.decisions import (
    administering,
    controlling,
    explaining,
    registering,
    reports,
    stepping,
    submitting,
    updating,
)
from shoal_scheduler.decisions.admission import is_operator
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.leases import Leases
from shoal_scheduler.decisions.pacing import USUAL, Pace
from shoal_scheduler.decisions.undertaking import Undertakings
from shoal_scheduler.decisions.waiting import Waiting
from shoal_state import State, forget_old
from shoal_syntax.tasks import TaskSet

_MAX_ESTIMATES = 400_000  # Keeps the answer inside a message.


class Scheduler:
    def __init__(
        self, state: State, host: str, read_config: Callable[[], Config], pace: Pace = USUAL
    ) -> None:
        self.state = state
        self._read_config = read_config
        self._books = Books(state)
        self._waiting = Waiting(self._books, pace)
        self._leases = Leases(self._books)
        self._undertakings = Undertakings(self._books, self._act, pace.request_work)
        self._sequels: deque[r.Request] = deque()
        self._deciders: dict[type, Callable[[Books, r.Caller, Any], Answer]] = {
            r.Submit: partial(submitting.submit, self._waiting.planner),
            r.SubmitMany: partial(submitting.submit_many, self._waiting.planner),
            r.Cancel: controlling.cancel,
            r.Signal: controlling.signal,
            r.Hold: controlling.hold,
            r.Release: controlling.release,
            r.Requeue: controlling.requeue,
            r.Suspend: controlling.suspend,
            r.Resume: controlling.resume,
            r.UpdateJobs: updating.update,
            r.StartStep: stepping.start,
            r.StopStep: stepping.stop,
            r.SignalStep: stepping.signal,
            r.Relinquish: stepping.relinquish,
            r.Renew: self._leases.renew,
            r.UpdateNodes: administering.update_nodes,
            r.UpdatePartition: administering.update_partition,
            r.Administer: registering.administer,
            r.Estimate: self._estimate,
            r.Explain: self._explain,
            r.Reconfigure: self._reconfigure,
            r.SettleMail: _settle_mail,
            r.Ping: lambda *_: Answer(host=host),
        }

    @property
    def next_due(self) -> float | None:
        """When a turn is needed even if nothing arrives."""
        return min(filter(None, (self._waiting.next_due, self._leases.next_due)), default=None)

    @property
    def request_has_effects(self) -> bool:
        return bool(self._books.groups and self._books.groups[-1])

    def begin_turn(self, now: float) -> None:
        self._books.now = now
        forget_old(self.state, now)

    def finish_turn(self) -> list[list[e.Event]]:
        """The turn's events, in groups that must each be stored whole."""
        self._undertakings.carry_on()
        self._leases.expire()
        self._waiting.advance()
        while self._sequels:
            self.decide(self._sequels.popleft())
        groups, self._books.groups = self._books.groups, []
        self._leases.grant_for(chain.from_iterable(groups))
        return [group for group in groups if group]

    def take_office(self, config: Config) -> None:
        self._books.begin()
        self.forgive_silence()
        if config != self.state.loaded:
            administering.configure(self._books, config)

    def forgive_silence(self) -> None:
        """The scheduler has been out of reach, so every lease starts afresh."""
        self._leases.grant_all()

    def decide(self, request: r.Request) -> Answer:
        """One that stays among the state's undertakings has its answer in a later turn."""
        books = self._books
        if request.id in self.state.undertakings:
            return Answer(pending=True)
        if earlier := self.state.answers.get(request.id):
            return earlier
        if books.now > request.deadline:
            certain = books.now < request.deadline + r.MEMORY_S
            hint = "it changed nothing" if certain else "it may have taken effect earlier"
            return Answer(refusals=(Refusal(Error.EXPIRED, f"the request came too late; {hint}"),))
        is_submission = isinstance(request.action, r.Submit | r.SubmitMany)
        if is_submission and not books.quotas.can_count_submissions:
            return Answer(pending=True)
        is_mail = isinstance(request.action, r.SettleMail)
        books.begin("accounting" if is_mail else f"user:{request.caller.uid}", request.trace)
        try:
            if self._undertakings.takes_on(request):
                return Answer(pending=True)
            answer = self._with_first_step(request, self._act(request))
        except Refused as refused:
            answer = Answer(refusals=(refused.refusal,))
        # A refusal is stored too: a copy of the request that is still on its way must not succeed.
        if self.request_has_effects or answer.refusals:
            books.emit(e.RequestAnswered(request.id, request.deadline, answer))
        return answer

    def _with_first_step(self, request: r.Request, answer: Answer) -> Answer:
        """That is asked for once the turn's jobs have started."""
        if not (isinstance(request.action, r.Submit) and (step := request.action.first_step)):
            return answer
        start = r.StartStep(answer.job, step)
        self._sequels.append(replace(request, id=step.request_id, action=start))
        return replace(answer, sequel=step.request_id)

    def completed(self, answer: Answer) -> Answer:
        """Call once the turn has finished."""
        sequel = self.state.answers.get(answer.sequel)
        return replace(answer, layout=sequel.layout) if sequel else answer

    def _act(self, request: r.Request) -> Answer:
        return self._deciders[type(request.action)](self._books, request.caller, request.action)

    def register(self, names: list[str], host: e.Host) -> None:
        self._books.begin(f"node:{host.name}")
        reports.register(self._books, names, host)

    def hear(self, news: r.Progress) -> None:
        self._books.begin(f"node:{news.node}")
        reports.hear(self._books, news)

    def lose(self, names: list[str]) -> None:
        self._books.begin()
        reports.lose(self._books, names)

    def _has_estimates(self, as_of: float) -> bool:
        self._waiting.absorb()
        has_them = self._waiting.planner.has_estimates(min(as_of, self._books.now))
        return has_them and not self._books.is_catching_up

    def _estimate(self, books: Books, _caller: r.Caller, action: r.Estimate) -> Answer:
        if not self._has_estimates(action.as_of):
            return Answer(pending=True)
        known, now = self._waiting.planner.estimates, int(books.now)
        arrays = (self.state.arrays[job] for job in action.jobs if job in self.state.arrays)
        named = {*action.jobs, *chain.from_iterable(array.unfinished for array in arrays)}
        if not named and action.uids:
            named = {job.id for job in books.quotas.jobs_of(action.uids)}
        is_narrow = action.jobs or action.uids
        listed = filter(None, map(known.of, named)) if is_narrow else known.in_line
        estimates = list(islice(listed, _MAX_ESTIMATES))
        if known.first_start < now:
            estimates = [each if each[1] >= now else (each[0], now, each[2]) for each in estimates]
        return Answer(estimates=estimates)

    def _explain(self, books: Books, caller: r.Caller, action: r.Explain) -> Answer:
        barred = () if is_operator(caller, self.state) else self.state.config.private
        job = self.state.jobs.get(action.job)
        if not job or ("jobs" in barred and job.spec.user.uid != caller.uid):
            return Answer(over=True)
        may_be_queued = books.is_catching_up or self._waiting.planner.queue.entries_of(job.id)
        if may_be_queued and not job.run and not self._has_estimates(action.as_of):
            return Answer(pending=True)
        tasks = TaskSet.parse(action.tasks) if action.tasks else TaskSet()
        lines, estimate = explaining.explain(books, self._waiting.planner, job, tasks, barred)
        estimates = [estimate] if estimate else []
        return Answer(over=bool(job.run or job.ending), lines=tuple(lines), estimates=estimates)

    def _reconfigure(self, books: Books, caller: r.Caller, _action: r.Reconfigure) -> Answer:
        controlling.require_admin(books, caller)
        try:
            config = self._read_config()
        except ValueError as error:
            raise Refused(Error.CONFIGURATION, str(error)) from None
        administering.configure(books, config)
        return Answer()


def _settle_mail(books: Books, _caller: r.Caller, action: r.SettleMail) -> Answer:
    if action.id in books.state.outbox:
        books.emit(e.MailSettled(action.id, action.error))
    return Answer()
