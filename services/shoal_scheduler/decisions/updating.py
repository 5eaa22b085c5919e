"""scontrol update, on jobs."""

from math import ceil
from typing import Any

import msgspec
from msgspec.structs import replace

from shoal_messages import events as e
from shoal_messages.answers import Answer, Error, Refused
from shoal_messages.jobs import JobSpec, Resources, Terms
from shoal_messages.requests import Caller, UpdateJobs
from shoal_scheduler.decisions import admission, dependencies, shrinking
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.controlling import ON_NODES, unfinished
from shoal_scheduler.decisions.selecting import pick
from shoal_state import Job
from shoal_syntax.durations import MAX_MINUTES, UNLIMITED

_RESOURCE_FIELDS = frozenset(Resources.__struct_fields__)
_NEED_NEW_TERMS = _RESOURCE_FIELDS | {
    "partitions",
    "minutes",
    "min_minutes",
    "reservation",
    "account",
    "qos",
}
_ADMIN_ONLY = frozenset({"priority", "admin_comment"})
_WHILE_RUNNING = _ADMIN_ONLY | {
    "name",
    "comment",
    "extra",
    "minutes",
    "mail_types",
    "mail_user",
    "requeue",
    "wckey",
    "nice",
}


def update(books: Books, caller: Caller, action: UpdateJobs) -> Answer:
    revise = _Revision(books, caller, action).of
    picked = pick(books, caller, action.jobs, revise, not_yours=Error.USER_ID)
    for job in picked.jobs:
        spec, terms, unwanted = revise(job)
        if unwanted:
            shrinking.shrink(books, job, unwanted)
        if (spec, terms) != (job.spec, job.terms):
            books.emit(e.JobUpdated(job.id, spec, terms), job)
    if action.throttle is not None:
        for array in sorted({job.array_id for job in picked.jobs} - {0}):
            if books.state.arrays[array].throttle != action.throttle:
                books.emit(e.ArrayThrottled(array, action.throttle))
    return picked.answer()


class _Revision(msgspec.Struct):
    books: Books
    caller: Caller
    action: UpdateJobs

    def of(self, job: Job) -> tuple[JobSpec, tuple[Terms, ...], list[str]]:
        """The job's new spec and terms, and the nodes that it gives up. Raises Refused."""
        unfinished(job)
        state, changes = self.books.state, dict(self.action.changes)
        minutes = job.run.terms.minutes if job.run else job.terms[0].minutes
        if self.action.add_minutes and minutes != UNLIMITED:
            changes["minutes"] = min(max(minutes + self.action.add_minutes, 1), MAX_MINUTES)
        changes |= self._derived(job, changes.pop("end", 0), changes.pop("cpus", 0))
        if changes.get("min_nodes") == 0:
            raise Refused(Error.NODE_COUNT, "a job needs a node; scancel gives up all of them")
        unwanted = []
        if job.run and job.state in ON_NODES and (asked := shrinking.FIELDS & changes.keys()):
            # The spec stays as it is, so another attempt has the size that was asked for.
            unwanted = shrinking.unwanted_nodes(job.run, {key: changes.pop(key) for key in asked})
        if job.run and not job.requeued and (fixed := sorted(changes.keys() - _WHILE_RUNNING)):
            raise Refused(Error.NOT_PENDING, f"its {fixed[0]} cannot change once it has started")
        spec = admission.with_defaults(_with_changes(job.spec, changes), state)
        admin = admission.is_operator(self.caller, state)
        if not admin:
            if _ADMIN_ONLY & changes.keys() or spec.nice < min(job.spec.nice, 0):
                raise Refused(Error.ACCESS_DENIED, "only an administrator may set that")
            if changes.get("minutes", 0) > minutes:
                raise Refused(Error.ACCESS_DENIED, "only an administrator may extend a time limit")
        if "dependency" in changes:
            spec = replace(spec, dependency=dependencies.checked(state, spec.dependency, job))
        terms = job.terms
        if job.run and "minutes" in changes:
            terms = tuple(replace(each, minutes=spec.minutes) for each in terms)
        elif _NEED_NEW_TERMS & changes.keys():
            # A job that took its limit from a partition keeps it, where the new one allows.
            partitions = map(state.config.partition, spec.partitions)
            if not spec.minutes and all(
                each and minutes <= each.max_minutes for each in partitions
            ):
                spec = replace(spec, minutes=minutes)
            terms = admission.terms_for(self.books, spec, self.caller)
        if not job.run:
            admission.check_times(spec, terms, self.books.now)
        return spec, terms, unwanted

    def _derived(self, job: Job, end: int, cpus: int) -> dict[str, int]:
        """An end time and a total of CPUs, as the fields that they come to."""
        changes, size = {}, job.terms[0].size
        if end:
            if not job.run:
                raise Refused(Error.PENDING, "it has no end yet; set TimeLimit or Deadline")
            seconds = end - job.run.started_at - job.run.paused_s
            changes["minutes"] = min(max(ceil(seconds / 60), 1), MAX_MINUTES)
        if cpus and size.tasks > 1:
            changes["tasks"] = ceil(cpus / size.cpus_per_task)
        elif cpus:
            changes["cpus_per_task"] = cpus
        return changes


def _with_changes(spec: JobSpec, changes: dict[str, Any]) -> JobSpec:
    fields = msgspec.to_builtins(spec)
    for name, value in changes.items():
        (fields.setdefault("resources", {}) if name in _RESOURCE_FIELDS else fields)[name] = value
    return msgspec.convert(fields, JobSpec)
