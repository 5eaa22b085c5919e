"""A job's priority: a fixed part, plus its fair share and its age, which move."""

from shoal_config.model import Config
from shoal_messages.jobs import Terms
from shoal_messages.policy import Factors, Qos
from shoal_state.model import Job, State
from shoal_state.register import Register

_IN_ORDER_OF_SUBMISSION = 2**31  # Leaves room for any --nice.
_UNLESS_SET = Factors(age=1000, fair_share=10_000, size=0, partition=0, qos=0)
_BASIC = "priority/basic"
_NO_WEIGHTS = Factors(0, 0, 0, 0, 0)


def weights(config: Config) -> Factors:
    if config.priority_type == _BASIC:
        return _NO_WEIGHTS
    chosen = Factors(
        config.age_weight,
        config.fair_share_weight,
        config.size_weight,
        config.partition_weight,
        config.qos_weight,
    )
    return chosen if any(chosen) else _UNLESS_SET


def accrues(job: Job) -> bool:
    """Whether the moving parts count."""
    return not (job.hold or job.spec.priority or job.run or job.ending)


def age_factor(config: Config, eligible_at: float, now: float) -> float:
    return min(max(now - eligible_at, 0) / (config.max_age_s or 1), 1) if eligible_at else 0


def moving_part(
    config: Config, weight: Factors, share: float, eligible_at: float, now: float
) -> int:
    return int(weight.fair_share * share) + int(weight.age * age_factor(config, eligible_at, now))


def qos_factor(register: Register, qos: Qos) -> float:
    return qos.priority / (max(each.priority for each in register.qos.values()) or 1)


def fixed_factors(state: State, job: Job, terms: Terms) -> Factors:
    config, register = state.config, state.register
    nodes, cpus = config.totals
    size = min((terms.size.nodes / nodes + terms.size.cpus / cpus) / 2, 1)
    partition = config.partition(terms.partition)
    best_partition = config.best_job_factor or 1
    return Factors(
        age=0,
        fair_share=0,
        size=1 - size if config.favor_small else size,
        partition=partition.job_factor / best_partition if partition else 0,
        qos=qos_factor(register, register.qos_of(job.spec)),
    )


def fixed_part(state: State, job: Job, terms: Terms) -> int:
    if job.hold or job.spec.priority:
        return 0 if job.hold else job.spec.priority
    config = state.config
    if config.priority_type == _BASIC:
        return _IN_ORDER_OF_SUBMISSION - job.spec.nice
    if not (config.size_weight or config.partition_weight or config.qos_weight):
        return -job.spec.nice
    weight, factors = weights(config), fixed_factors(state, job, terms)
    return sum(int(w * f) for w, f in zip(weight, factors, strict=True)) - job.spec.nice


def basis(state: State) -> object:
    """All that `fixed_part` reads besides the job. While this stays equal, no fixed part moves."""
    config, weight = state.config, weights(state.config)
    return (
        weight,
        weight.size and (config.favor_small, config.totals),
        weight.partition and {each.name: each.job_factor for each in config.partitions},
        weight.qos and {each.name: each.priority for each in state.register.qos.values()},
    )
