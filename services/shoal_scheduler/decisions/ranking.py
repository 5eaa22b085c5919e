"""What goes before priority: a partition's tier, and the right to preempt."""

from shoal_config.model import Preemption
from shoal_messages.jobs import Terms
from shoal_state import Job, State


def _tier(state: State, partition: str) -> int:
    return found.priority_tier if (found := state.config.partition(partition)) else 0


def standing(state: State, job: Job, terms: Terms) -> int:
    """A job stands above any that it may preempt, or they would take their nodes straight back."""
    by_qos = state.config.preempt_type == "preempt/qos"
    preempts = len(state.register.qos_of(job.spec).preempts) if by_qos else 0
    return preempts << 32 | _tier(state, terms.partition)


def preemption(state: State, job: Job, partition: str, victim: Job) -> tuple[Preemption, int]:
    """What the job may do to a running one, and after how many seconds of grace."""
    config, [theirs] = state.config, victim.partitions
    how, grace_s = Preemption.OFF, 0
    if config.preempt_type == "preempt/qos":
        own, other = state.register.qos_of(job.spec), state.register.qos_of(victim.spec)
        if other.name in own.preempts and len(other.preempts) < len(own.preempts):
            how, grace_s = other.preemption or config.preemption, other.grace_s
    elif config.preempt_type == "preempt/partition_prio":
        if (lower := config.partition(theirs)) and lower.priority_tier < _tier(state, partition):
            how, grace_s = lower.preemption or config.preemption, lower.grace_s
    return how, grace_s
