"""What events do to a job from its start to its end."""

from msgspec.structs import replace

from shoal_messages import events as e
from shoal_messages.jobs import JobState, Reason, Stint
from shoal_messages.policy import Payer
from shoal_state import metering
from shoal_state.charging import charge
from shoal_state.model import Ending, Job, Preempted, Run, State
from shoal_state.on_queue import admit
from shoal_state.on_steps import step_vacated
from shoal_state.rules import Rules, touch, touch_run, with_signal
from shoal_syntax import hostlist

rule = Rules()


def _count_licenses(state: State, run: Run, sign: int) -> None:
    for licence in run.spec.resources.licenses:
        used = state.licenses_used.get(licence.name, 0)
        state.licenses_used[licence.name] = used + sign * licence.count


@rule
def _started(state: State, event: e.JobStarted, at: float) -> None:
    job = touch(state, event.job)
    occupied = {share.node: share for share in event.shares}
    terms = next(terms for terms in job.terms if terms.partition == event.partition)
    job.state, job.reason, job.eligible_at = JobState.RUNNING, Reason.NONE, job.eligible_at or at
    register, partition = state.register, state.config.partition(event.partition)
    qos = register.qos_of(job.spec)
    meters: tuple[Payer, ...] = (register.payer(job.spec),)
    for name in dict.fromkeys((qos.name, partition.qos if partition else "")):
        if name in register.qos and register.qos[name].limits:
            meters += ((metering.QOS, name),)
    job.run = Run(
        spec=job.spec,
        terms=terms if terms.minutes == event.minutes else replace(terms, minutes=event.minutes),
        started_at=at,
        shares=event.shares,
        nodelist=hostlist.compress(occupied) if len(occupied) > 1 else event.shares[0].node,
        occupied=occupied,
        # A script's own node runs its prolog last, and then the script.
        unprepared=set(list(occupied)[bool(job.spec.payload) :] if event.await_prologs else ()),
        priority=event.priority,
        tres=metering.given(event.shares, event.partition, state.config),
        meters=meters,
        usage_factor=qos.usage_factor,
    )
    charge(state, job.run, at, +1)
    state.changes.nodes.update(occupied)
    for share in event.shares:
        state.nodes[share.node].shares[job.id] = share
    _count_licenses(state, job.run, +1)
    if array := state.arrays.get(job.array_id):
        array.waiting, array.running, array.last_start = (
            array.waiting - 1,
            array.running + 1,
            int(at),
        )
    state.changes.started.append(job)


@rule
def _preempted(state: State, event: e.JobPreempted, at: float) -> None:
    _, run = touch_run(state, event.job)
    run.preempted = Preempted(event.by, event.how, at + event.grace_s)
    run.borrowers += (event.by,) * run.lends_cpus


@rule
def _prepared(state: State, event: e.NodePrepared, at: float) -> None:
    touch_run(state, event.job)[1].unprepared.remove(event.node)


@rule
def _signalled(state: State, event: e.JobsSignalled, at: float) -> None:
    for run in filter(None, (state.jobs[job_id].run for job_id in event.jobs)):
        run.signals = with_signal(run.signals, event.signal, event.scope)


@rule
def _suspended(state: State, event: e.JobsSuspended, at: float) -> None:
    for job_id in event.jobs:
        job, run = touch_run(state, job_id)
        job.state, run.suspended_at = JobState.SUSPENDED, at
        charge(state, run, at, -1)


def _unpause(run: Run, at: float) -> None:
    if run.suspended_at:
        run.paused_s, run.suspended_at = run.paused_s + max(at - run.suspended_at, 0), 0


@rule
def _resumed(state: State, event: e.JobsResumed, at: float) -> None:
    for job_id in event.jobs:
        job, run = touch_run(state, job_id)
        job.state, run.preempted, run.borrowers = JobState.RUNNING, run.doomed, ()
        _unpause(run, at)
        charge(state, run, at, +1)
        state.changes.nodes.update(run.occupied)


def _stint(run: Run, ended_at: float, given_up: tuple[str, ...]) -> Stint:
    cpus, memory_mb, nodes, gpus, _ = map(int, run.tres)
    paused_s = int(run.paused_s)
    return Stint(run.nodelist, nodes, cpus, memory_mb, gpus, int(ended_at), paused_s, given_up)


@rule
def _shrunk(state: State, event: e.JobShrunk, at: float) -> None:
    job, run = touch_run(state, event.job)
    names = tuple(hostlist.expand(event.nodes))
    if job.state is JobState.RUNNING:
        charge(state, run, at, -1)
    else:  # Each size has its own part of the suspension.
        _unpause(run, at)
        run.suspended_at = at
    run.stints += (_stint(run, at, names),)
    run.given_up = run.given_up.union(names)
    run.unprepared -= run.given_up
    run.shares = tuple(share for share in run.shares if share.node not in run.given_up)
    run.nodelist = hostlist.compress(run.nodes)
    run.tres = metering.given(run.shares, run.terms.partition, state.config)
    # As in Slurm, later steps take no count of tasks from it.
    run.spec = replace(run.spec, resources=replace(run.spec.resources, tasks=0))
    if job.state is JobState.RUNNING:
        charge(state, run, at, +1)
    state.changes.nodes.update(names)


@rule
def _exited(state: State, event: e.ScriptExited, at: float) -> None:
    _, run = touch_run(state, event.job)
    run.exit, run.launched_at = event.exit, event.launched_at


@rule
def _ending(state: State, event: e.JobsEnding, at: float) -> None:
    for job_id in event.jobs:
        job = touch(state, job_id)
        ended_at = max(event.ended_at or at, job.run.started_at if job.run else 0)
        job.ending = Ending(event.outcome, ended_at, event.detail, event.cancelled_by)
        job.reason, job.requeued = event.reason, False
        if job.run:
            if job.state is JobState.RUNNING:
                charge(state, job.run, at, -1)
            job.state = JobState.COMPLETING
            _unpause(job.run, ended_at)
            state.changes.nodes.update(job.run.occupied)
        else:
            _finish(state, job, at)


@rule
def _vacated(state: State, event: e.NodeVacated, at: float) -> None:
    job, run = touch_run(state, event.job)
    state.changes.nodes.add(event.node)
    node = state.nodes[event.node]
    del run.occupied[event.node], node.shares[job.id]
    for step in [step for step in run.steps.values() if event.node in step.occupied]:
        step_vacated(state, e.StepVacated(job.id, step.id, event.node), at)
    node.busy_at = at
    if not run.occupied:
        _count_licenses(state, run, -1)
        _finish(state, job, at)


def _finish(state: State, job: Job, at: float) -> None:
    assert job.ending, f"job {job.id} has no outcome"
    job.state = job.ending.outcome
    state.changes.finished.append(job)
    if array := state.arrays.get(job.array_id):
        array.unfinished.remove(job.id)
        array.running -= job.run is not None
        array.waiting -= job.run is None
    if job.requeued:
        _next_attempt(state, job, at)
        return
    state.outcomes.record(job.id, standing := job.standing)
    state.recently_finished.append((at, job))
    if array:
        array.failed += not standing.succeeded
        array.last_start = max(array.last_start, standing.started_at)
        array.last_end = max(array.last_end, standing.ended_at)
        codes = (job.run.exit.code if job.run and job.run.exit else 0, *(array.exit_codes or ()))
        array.exit_codes = min(codes), max(codes)


@rule
def _requeued(state: State, event: e.JobsRequeued, at: float) -> None:
    for job_id in event.jobs:
        job = touch(state, job_id)
        job.requeued = True
        if not job.finished:
            continue
        if array := state.arrays.get(job.array_id):
            array.failed -= job.state is not JobState.COMPLETED
        _next_attempt(state, job, at)


def _next_attempt(state: State, job: Job, at: float) -> None:
    attempt = Job(job.id, job.spec, job.terms, job.trace, at, job.array_id, job.task, job.tasks)
    attempt.attempt, attempt.hold = job.attempt + 1, job.hold
    attempt.unmet = job.unmet and dict.fromkeys(job.unmet, False)
    admit(state, attempt)
