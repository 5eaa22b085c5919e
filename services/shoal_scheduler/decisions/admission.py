"""Whether a job may enter the queue, and on what terms."""

from difflib import get_close_matches

from msgspec.structs import replace

from shoal_config.model import Config, Enforcement, Partition, PartitionState
from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import JobSpec, Reason, Resources, Terms
from shoal_messages.policy import Level
from shoal_messages.requests import Caller
from shoal_scheduler.decisions import entitlements
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.inventory import Inventory
from shoal_scheduler.decisions.sizing import size_in
from shoal_state import State
from shoal_syntax.durations import UNLIMITED, short_limit
from shoal_syntax.gres import GPU


def is_operator(caller: Caller, state: State) -> bool:
    """Whether the caller may act on anyone's jobs."""
    return state.register.level(caller, state.config) >= Level.OPERATOR


def with_defaults(spec: JobSpec, state: State) -> JobSpec:
    config, register = state.config, state.register
    spec = replace(spec, account=spec.account.lower(), qos=spec.qos.lower())
    payer = register.payer(spec)
    default = next((partition.name for partition in config.partitions if partition.default), None)
    if not (spec.partitions or default):
        raise Refused(Error.NO_PARTITION, f"choose one with -p: {_partition_names(config)}")
    return replace(
        spec,
        account=spec.account or payer[0] * (payer in register.associations),
        qos=spec.qos or register.default_qos(payer),
        partitions=tuple(dict.fromkeys(spec.partitions)) or (str(default),),
        requeue=bool(spec.payload)
        and (config.requeue_jobs if spec.requeue is None else spec.requeue),
    )


def terms_for(books: Books, spec: JobSpec, caller: Caller, jobs: int = 0) -> tuple[Terms, ...]:
    """The job's terms in each of its partitions that can run it. Raises Refused if none can.

    `jobs` is how many it adds to the queue.
    """
    inventory, config = books.inventory, books.state.config
    _check_names(inventory, spec)
    entitlements.check_membership(books.state, spec)
    granted, refusals = [], []
    for name in spec.partitions:
        partition = inventory.config.partitions_by_name[name]
        minutes = spec.minutes or partition.default_minutes or partition.max_minutes
        longest = entitlements.longest_minutes(books, spec, name)
        minutes = minutes if spec.minutes else min(minutes, longest)
        if spec.min_minutes and spec.min_minutes <= minutes:
            minutes = max(min(minutes, partition.max_minutes, longest), spec.min_minutes)
        try:
            _check_access(partition, config, caller)
            entitlements.check_partition(books.state, spec, partition)
            _check_limits(partition, config, spec, minutes)
        except Refused as refusal:
            if config.enforce_limits is Enforcement.ALL:
                raise
            refusals.append(refusal)
            continue
        try:
            terms = Terms(name, minutes, size_in(inventory, name, spec.resources))
            entitlements.check_quotas(books, spec, terms, jobs)
            granted.append(terms)
        except Refused as refusal:
            refusals.append(refusal)
    if not granted:
        raise refusals[0]
    return tuple(granted)


def check_times(spec: JobSpec, terms: tuple[Terms, ...], now: float) -> None:
    if spec.min_minutes > max(each.minutes for each in terms):
        raise Refused(Error.TIME_MIN, "--time-min is longer than the job's time limit")
    if spec.deadline and latest_start(spec, terms) < max(now, spec.begin):
        raise Refused(Error.TIME_LIMIT, "the job's time limit would take it past its --deadline")


def latest_start(spec: JobSpec, terms: tuple[Terms, ...]) -> int:
    """When it becomes too late to finish by the deadline."""
    minutes = spec.min_minutes or min(each.minutes for each in terms)
    return spec.deadline - 60 * (1 if minutes == UNLIMITED else minutes)


def limit_passed(partition: Partition, asked: Resources, minutes: int) -> Reason | None:
    if minutes > partition.max_minutes:
        return Reason.PARTITION_TIME_LIMIT
    if 0 < partition.max_nodes < asked.min_nodes or 0 < asked.max_nodes < partition.min_nodes:
        return Reason.PARTITION_NODE_LIMIT
    return None


def _check_limits(partition: Partition, config: Config, spec: JobSpec, minutes: int) -> None:
    passed = limit_passed(partition, spec.resources, minutes)
    if passed and config.enforce_limits is not Enforcement.NO:
        error = Error.TIME_LIMIT if passed is Reason.PARTITION_TIME_LIMIT else Error.NODE_COUNT
        raise Refused(error, describe_limit(partition, passed, minutes))


def describe_limit(partition: Partition, passed: Reason, minutes: int) -> str:
    if passed is Reason.PARTITION_TIME_LIMIT:
        asked, limit = short_limit(minutes), short_limit(partition.max_minutes)
        return f"asked for {asked}; {partition.name} allows {limit}"
    allowed = f"{max(partition.min_nodes, 1)} to {partition.max_nodes or 'any number of'} nodes"
    return f"a job in {partition.name} may have {allowed}"


def _check_access(partition: Partition, config: Config, caller: Caller) -> None:
    if partition.state in (PartitionState.DRAIN, PartitionState.INACTIVE):
        raise Refused(Error.PARTITION_CLOSED, f"{partition.name} is {partition.state}")
    if not partition.admits(caller.uid, caller.groups):
        groups = ", ".join(partition.allow_groups)
        raise Refused(Error.GROUP, f"{partition.name} is open to these groups only: {groups}")
    if partition.root_only and caller.uid != 0:
        raise Refused(Error.ACCESS_DENIED, f"only root may submit to {partition.name}")
    if caller.uid == 0 and (partition.no_root_jobs or config.no_root_jobs):
        raise Refused(Error.USER_ID, "DisableRootJobs is set; submit as an ordinary user")


def _check_names(inventory: Inventory, spec: JobSpec) -> None:
    config = inventory.config
    for name in spec.partitions:
        if not config.partition(name):
            close = get_close_matches(name, [each.name for each in config.partitions], n=1)
            guess = f"did you mean {close[0]}? " if close else ""
            hint = f"{guess}the partitions are: {_partition_names(config)}"
            raise Refused(Error.PARTITION, hint, f"invalid partition specified: {name}")
    if spec.resources.all_gres:
        known = {GPU, *config.gres_types, *(name for name, _ in inventory.kinds)}
        if unknown := [gres.name for gres in spec.resources.all_gres if gres.name not in known]:
            hint = f"no node has {unknown[0]}; the resources are: {', '.join(sorted(known))}"
            raise Refused(Error.GRES, hint, "Invalid generic resource (gres) specification")
    totals = {licence.name: licence.count for licence in config.licenses}
    for licence in spec.resources.licenses:
        wanted = sum(each.count for each in spec.resources.licenses if each.name == licence.name)
        if wanted > (total := totals.get(licence.name, 0)):
            raise Refused(
                Error.LICENSES, f"asked for {wanted} of {licence.name}; there are {total}"
            )


def _partition_names(config: Config) -> str:
    return ", ".join(partition.name for partition in config.partitions if not partition.hidden)
