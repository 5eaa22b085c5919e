"""What each node should be doing, worked out from the state alone."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from shoal_messages import events as e
from shoal_messages.jobs import JobState, Share
from shoal_messages.orders import ArrayTask, Assignment, Control, SignalOrder
from shoal_state import Job, Run, State
from shoal_syntax.dependencies import Dependency
from shoal_syntax.durations import UNLIMITED
from shoal_syntax.hostlist import run_lengths

_LONGEST_DEPENDENCY = 1000  # A longer one would not fit in SLURM_JOB_DEPENDENCY.


def affected(state: State, events: Iterable[e.Event]) -> tuple[list[Job], list[SignalOrder]]:
    """The jobs whose nodes need new orders after these events, and the signals to pass on."""
    ids: dict[int, None] = {}
    signals = []
    for event in events:
        match event:
            case e.JobStarted() | e.JobUpdated():
                ids[event.job] = None
            case e.NodePrepared() if (run := state.jobs[event.job].run) and not run.unprepared:
                ids[event.job] = None
            case e.JobsEnding() | e.JobsSuspended() | e.JobsResumed():
                ids.update(dict.fromkeys(event.jobs))
            case e.JobsSignalled():
                signals += [
                    SignalOrder((job.id, job.attempt, node), event.signal, event.scope)
                    for job in map(state.jobs.__getitem__, event.jobs)
                    for node in (job.run.occupied if job.run else ())
                ]
    return [job for job_id in ids if (job := state.jobs[job_id]).run], signals


def assignments(state: State, job: Job) -> Iterator[Assignment]:
    """One for each node that the job occupies."""
    if not (run := job.run) or not run.occupied:
        return
    control = Control(
        limit_s=None if run.terms.minutes == UNLIMITED else run.terms.minutes * 60,
        suspended=job.state is JobState.SUSPENDED,
        stop=job.ending.outcome if job.ending else None,
    )
    spec, task = run.spec, None
    if len(spec.dependency.conditions) > _LONGEST_DEPENDENCY:
        spec = replace(spec, dependency=Dependency())
    if job.task is not None:
        tasks = state.arrays[job.array_id].tasks
        task = ArrayTask(job.array_id, job.task, len(tasks), tasks.first, tasks.last, tasks.step)
    tasks_per_node = run_lengths(_slots(run, share) for share in run.shares)
    cpus_per_node = run_lengths(share.cpus for share in run.shares)
    for share in run.occupied.values():
        runs_script = share is run.shares[0]
        if runs_script and run.unprepared and not control.stop:
            continue
        yield Assignment(
            job=job.id,
            attempt=job.attempt,
            share=share,
            runs_script=runs_script,
            control=control,
            spec=spec,
            size=run.terms.size,
            partition=run.terms.partition,
            started_at=run.started_at,
            nodelist=run.nodelist,
            node_count=len(run.shares),
            tasks=sum(each.tasks for each in run.shares) if runs_script else 0,
            tasks_per_node=tasks_per_node,
            cpus_per_node=cpus_per_node,
            report_prepared=share.node in run.unprepared,
            rules=state.config.rules,
            trace=job.trace,
            task=task,
        )


def _slots(run: Run, share: Share) -> int:
    """As in Slurm, a job that counts no tasks has room for as many as its CPUs allow."""
    asked = run.spec.resources
    counted = asked.tasks or asked.tasks_per_node or asked.tasks_per_gpu
    return share.tasks if counted else max(share.cpus // run.terms.size.cpus_per_task, 1)
