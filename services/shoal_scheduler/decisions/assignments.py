"""What each node should be doing, worked out from the state alone."""

from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from shoal_messages import events as e
from shoal_messages.jobs import JobState, Share
from shoal_messages.mentions import of_kinds
from shoal_messages.orders import ArrayTask, Assignment, Control, StepAssignment
from shoal_state import Job, Run, State
from shoal_syntax.dependencies import Dependency
from shoal_syntax.durations import UNLIMITED
from shoal_syntax.hostlist import run_lengths

_LONGEST_DEPENDENCY = 1000  # A longer one would not fit in SLURM_JOB_DEPENDENCY.


class Affected(Struct):
    """What some events mean for the nodes."""

    jobs: dict[int, Job] = {}
    steps: dict[tuple[int, int], Job] = {}

    def add_all_of(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.steps |= {(job.id, step): job for step in (job.run.steps if job.run else ())}


def affected(state: State, events: Collection[e.Event]) -> Affected:
    """Jobs that give up CPUs come before those that take them."""
    found, jobs = Affected(), state.jobs
    for kinds in ((e.JobsEnding, e.JobsSuspended, e.JobsSignalled), (e.JobsResumed,)):
        for event in of_kinds(events, *kinds):
            for job in event.jobs:
                found.jobs[job] = jobs[job]
    for event in of_kinds(events, e.JobStarted, e.JobUpdated, e.JobShrunk, e.NodePrepared):
        if type(event) is not e.NodePrepared or jobs[event.job].ready:
            found.jobs[event.job] = jobs[event.job]
    for event in of_kinds(events, e.StepStarted, e.StepStopping, e.StepSignalled):
        found.steps[event.job, event.step] = jobs[event.job]
    return found


def step_assignments(job: Job, step_id: int) -> Iterator[StepAssignment]:
    if not job.run or not (step := job.run.steps.get(step_id)):
        return
    control = Control(
        limit_s=None if step.spec.minutes in (0, UNLIMITED) else step.spec.minutes * 60,
        stop=JobState.CANCELLED if step.stopping else None,
        at_once=step.at_once,
        abandoned=step.abandoned,
        signals=step.signals,
    )
    counts = run_lengths(share.tasks for share in step.shares)
    for index, share in enumerate(step.shares):
        if share.node in step.occupied:
            yield StepAssignment(
                job.id,
                job.attempt,
                step.id,
                share,
                control,
                step.spec,
                step.nodelist,
                counts,
                index,
            )


def assignments(state: State, job: Job) -> Iterator[Assignment]:
    """One for each node that the job occupies."""
    if not (run := job.run) or not run.occupied:
        return
    control = Control(
        limit_s=None if run.terms.minutes == UNLIMITED else run.terms.minutes * 60,
        suspended=job.state is JobState.SUSPENDED,
        stop=job.ending.outcome if job.ending else None,
        signals=run.signals,
    )
    spec, task = run.spec, None
    if len(spec.dependency.conditions) > _LONGEST_DEPENDENCY:
        spec = replace(spec, dependency=Dependency())
    if job.task is not None:
        tasks = state.arrays[job.array_id].tasks
        task = ArrayTask(job.array_id, job.task, len(tasks), tasks.first, tasks.last, tasks.step)
    groups, task_count = state.config.groups_by_node, sum(share.tasks for share in run.shares)
    tasks_per_node = run_lengths(_slots(run, share) for share in run.shares)
    cpus_per_node = run_lengths(share.cpus for share in run.shares)
    for share in run.occupied.values():
        runs_script = share.node == run.script_node
        if runs_script and run.unprepared and not control.stop:
            continue
        yield Assignment(
            job=job.id,
            attempt=job.attempt,
            share=share,
            built=groups[share.node],
            runs_script=runs_script,
            control=_killing(control) if share.node in run.given_up else control,
            spec=spec,
            size=run.terms.size,
            partition=run.terms.partition,
            started_at=run.started_at,
            nodelist=run.nodelist,
            node_count=len(run.shares),
            tasks=task_count,
            tasks_per_node=tasks_per_node,
            cpus_per_node=cpus_per_node,
            report_prepared=share.node in run.unprepared,
            rules=state.config.rules,
            trace=job.trace,
            task=task,
        )


def _killing(control: Control) -> Control:
    return Control(control.limit_s, stop=JobState.CANCELLED, at_once=True)


def _slots(run: Run, share: Share) -> int:
    """As in Slurm, a job that counts no tasks has room for as many as its CPUs allow."""
    asked = run.spec.resources
    counted = asked.tasks or asked.tasks_per_node or asked.tasks_per_gpu
    return share.tasks if counted else max(share.cpus // run.terms.size.cpus_per_task, 1)
