"""What events do to steps."""

from shoal_messages import events as e
from shoal_messages.jobs import JobState, SignalScope
from shoal_messages.usage import worst
from shoal_state.model import Run, State, Step
from shoal_state.rules import Rules, touch_run, with_signal
from shoal_syntax import hostlist

# Where a step's nodes end differently, the one furthest along this list tells most.
_STEP_OUTCOMES = (
    JobState.COMPLETED,
    JobState.FAILED,
    JobState.CANCELLED,
    JobState.NODE_FAIL,
    JobState.TIMEOUT,
    JobState.OUT_OF_MEMORY,
)

rule = Rules()


def _touch_step(state: State, job_id: int, step_id: int) -> tuple[Run, Step]:
    job, run = touch_run(state, job_id)
    state.changes.steps[job.id, job.attempt, step_id] = run.steps[step_id]
    return run, run.steps[step_id]


@rule
def _step_started(state: State, event: e.StepStarted, at: float) -> None:
    _, run = touch_run(state, event.job)
    running = {share.node: share for share in event.shares}
    nodelist = hostlist.compress(running)
    run.steps[event.step] = Step(
        event.step, event.spec, at, event.shares, nodelist, running, set(running)
    )
    run.steps_started = event.step + 1
    _touch_step(state, event.job, event.step)


@rule
def _step_signalled(state: State, event: e.StepSignalled, at: float) -> None:
    _, step = _touch_step(state, event.job, event.step)
    step.signals = with_signal(step.signals, event.signal, SignalScope.STEPS)


@rule
def _step_stopping(state: State, event: e.StepStopping, at: float) -> None:
    _, step = _touch_step(state, event.job, event.step)
    step.cancelled_by = step.cancelled_by if step.stopping else event.cancelled_by
    step.stopping = True
    step.at_once |= event.at_once
    step.abandoned |= event.abandoned


@rule
def _step_exited(state: State, event: e.StepExited, at: float) -> None:
    run, step = _touch_step(state, event.job, event.step)
    del step.running[event.node]
    step.outcome = max(step.outcome, event.outcome, key=_STEP_OUTCOMES.index)
    step.ended_at = max(step.ended_at, event.ended_at, step.started_at)
    step.exit, step.detail = worst((step.exit, event.exit)), step.detail or event.detail
    if event.exit and event.exit.usage:
        step.node_rss_kb = max(step.node_rss_kb, event.exit.usage.rss_kb)
    run.derived = worst((run.derived, event.exit))
    run.steps_ended += 1


@rule
def step_vacated(state: State, event: e.StepVacated, at: float) -> None:
    run, step = _touch_step(state, event.job, event.step)
    if event.node in step.running:  # It never started there, or the node has been given up on.
        _step_exited(
            state, e.StepExited(event.job, step.id, event.node, JobState.CANCELLED, at), at
        )
    step.occupied.remove(event.node)
    if not step.occupied:
        del run.steps[step.id]
