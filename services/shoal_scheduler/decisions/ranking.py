"""What goes before priority: a partition's tier, and the right to preempt."""

from shoal_config.model import Preemption
from shoal_messages.jobs import Terms
from shoal_state import Job, State


def _tier(state: State, partition: str) -> int:
    return found.priority_tier if (found := state.config.partition(partition)) else 0


def standing(state: State, job: Job, terms: Terms) -> int:
    """A job stands below any that may preempt it, or it would take its nodes straight back."""
    by_qos, register = state.config.preempt_type == "preempt/qos", state.register
    above = len(register.preemptors_of(register.qos_of(job.spec).name)) if by_qos else 0
    return _tier(state, terms.partition) - (above << 32)


def may_preempt(state: State, job: Job, partition: str) -> bool:
    """Whether any job could stand below it."""
    if state.config.preempt_type == "preempt/qos":
        return bool(state.register.qos_of(job.spec).preempts)
    if state.config.preempt_type == "preempt/none":
        return False
    return any(each.priority_tier < _tier(state, partition) for each in state.config.partitions)


def preemption(state: State, job: Job, partition: str, victim: Job) -> tuple[Preemption, int]:
    """What the job may do to a running one, and after how much grace, if preemption is on."""
    config, lower = state.config, state.config.partition(victim.partitions[0])
    how, grace_s = Preemption.OFF, 0
    if config.preempt_type == "preempt/qos":
        own, other = state.register.qos_of(job.spec), state.register.qos_of(victim.spec)
        if other.name in own.preempts:
            how, grace_s = other.preemption or config.preemption, other.grace_s
    elif lower and lower.priority_tier < _tier(state, partition):
        how, grace_s = lower.preemption or config.preemption, lower.grace_s
    return how, grace_s
