"""Requests that name too many jobs for one turn. Each turn deals with some, the highest ids first.

The request and its progress are in the log, so another scheduler carries on with it. No job starts
until it has been answered: one that it has yet to reach must not take the room that it has freed.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from shoal_messages import events as e
from shoal_messages import requests as r
from shoal_messages.answers import Answer, Error, Refusal, Refused
from shoal_scheduler.decisions import selecting
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.pacing import JOBS_LISTED_PER_UNIT
from shoal_state.model import Undertaking

# Costs, in about microseconds.
_PER_REFERENCE, _PER_JOB, _PER_UPDATE, _PER_ORDER = 1, 6, 100, 25
_MOST_BYTES = 7 << 20  # It must fit in one message of the log.
_MOST_TAKEOVERS = 3  # With no progress. It may be the request that stops the schedulers.


class _Part(NamedTuple):
    request: r.Request
    below: int  # The jobs that remain have lower ids. Zero if there are none.


class Undertakings:
    def __init__(self, books: Books, act: Callable[[r.Request], Answer], work: int) -> None:
        self._books, self._state, self._act, self._work = books, books.state, act, work
        self._parts: dict[str, Iterator[_Part | None]] = {}

    def takes_on(self, request: r.Request) -> bool:
        """Unless the request can be decided at once. Raises Refused."""
        if not isinstance(action := request.action, r.OnJobs):
            return False
        # Tasks that were split off now would get ids that an earlier request has gone past.
        must_wait = self._state.undertakings and any(ref.tasks for ref in action.jobs.refs)
        parts = self._in_parts(request, below=inf)
        if (first := next(parts)) and not first.below and not must_wait:
            return False
        if len(msgspec.json.encode(request)) > _MOST_BYTES:
            raise Refused(Error.JOB_ID, "the request is too long; name fewer jobs at once")
        if not self._state.undertakings:  # Otherwise its jobs are listed when its turn comes.
            self._parts[request.id] = chain([first], parts)
        self._books.emit(e.RequestBegun(request.id, msgspec.to_builtins(request)))
        return True

    def carry_on(self) -> None:
        """Decides the next part of the oldest."""
        if not (undertaking := next(iter(self._state.undertakings.values()), None)):
            return
        books, begun = self._books, undertaking.begun
        books.begin(begun.actor, begun.trace)
        try:
            if not (answer := self._advance(undertaking)):
                return
        except Exception as error:
            if books.groups[-1]:  # Only a replay can be trusted now.
                raise
            refusal = Refusal(Error.INTERNAL, f"it was done for only some of the jobs: {error}")
            answer = Answer(refusals=(refusal,))
        self._parts.pop(begun.request, None)
        deadline = max(begun.asked["deadline"], books.now)
        books.emit(e.RequestAnswered(begun.request, deadline, answer))

    def _advance(self, undertaking: Undertaking) -> Answer | None:
        """Returns the answer, after the last part."""
        if undertaking.takeovers > _MOST_TAKEOVERS:
            raise RuntimeError("several schedulers in turn have stopped")
        if (name := undertaking.begun.request) not in self._parts:
            request = msgspec.convert(undertaking.begun.asked, r.Request)
            self._parts[name] = self._in_parts(request, undertaking.below or inf)
        if not (part := next(self._parts[name])):
            return None
        answer = selecting.combined(undertaking.answer, self._act(part.request))
        if not part.below:
            return replace(answer, jobs=())
        news = None if answer == undertaking.answer else answer
        if news or self._books.groups[-1]:  # A part that came to nothing may be done again.
            self._books.emit(e.RequestAdvanced(name, part.below, news))
        return None

    def _in_parts(self, request: r.Request, below: float) -> Iterator[_Part | None]:
        """Each job is in just one, with all that name it. None stands for a turn of listing."""
        action, jobs = request.action, self._state.jobs
        assert isinstance(action, r.OnJobs)
        refs, naming = action.jobs.refs, defaultdict(list)
        for place, ref in enumerate(refs):
            for job_id in selecting.ids_named(self._state, ref):
                naming[job_id].append(place)
            if (place + 1) % (self._work // _PER_REFERENCE) == 0:
                yield None
        ids = sorted(naming or selecting.ids_in_view(self._books, request.caller, action.jobs))
        del ids[bisect_left(ids, below) :]
        if len(ids) // JOBS_LISTED_PER_UNIT > self._work // 4:
            yield None
        each = _PER_UPDATE if isinstance(action, r.UpdateJobs) else _PER_JOB
        while True:
            count = spent = 0
            for job in map(jobs.get, reversed(ids)):
                spent += each + (_PER_ORDER * len(job.run.occupied) if job and job.run else 0)
                count += 1
                if spent >= self._work:
                    break
            among = tuple(ids[len(ids) - count :])
            del ids[len(ids) - count :]
            places = sorted({place for job_id in among for place in naming[job_id]}) if refs else ()
            part = replace(action.jobs, refs=tuple(refs[place] for place in places), among=among)
            yield _Part(replace(request, action=replace(action, jobs=part)), among[0] if ids else 0)
