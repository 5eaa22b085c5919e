"""What accounts, qualities of service and reservations let a new job have."""

from shoal_config.model import Partition
from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import DEFAULT_QOS, JobSpec, Sizing, Terms
from shoal_messages.limits import Measure
from shoal_placement import NodeSet
from shoal_scheduler.decisions import reserving
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.quotas import Bounds, against_ever
from shoal_scheduler.decisions.shapes import Shape, fits_when_idle
from shoal_state import State, metering
from shoal_syntax.durations import UNLIMITED


def check_membership(state: State, spec: JobSpec) -> None:
    register, enforced, user = state.register, set(state.config.enforced), spec.user.name
    if enforced - {"nojobs", "nosteps"} and (spec.account, user) not in register.associations:
        own = ", ".join(account for account, name in register.associations if name == user)
        raise Refused(Error.ACCOUNT, f"{user} is in {own or 'no account'}")
    if enforced & {"qos", "all"}:
        allowed = register.allowed_qos(register.payer(spec))
        if (spec.qos or DEFAULT_QOS) not in allowed:
            raise Refused(Error.QOS, f"{user} may use {', '.join(allowed) or 'no QOS'}")
    if spec.reservation:
        reserving.check_access(state, spec)


def check_partition(state: State, spec: JobSpec, partition: Partition) -> None:
    register, p = state.register, partition
    if spec.user.uid == 0 or not (p.allow_accounts or p.deny_accounts or p.allow_qos or p.deny_qos):
        return
    for error, own, allowed, denied in (
        (
            Error.ACCOUNT,
            register.accounts_above(register.payer(spec)),
            p.allow_accounts,
            p.deny_accounts,
        ),
        (Error.QOS, {register.qos_of(spec).name}, p.allow_qos, p.deny_qos),
    ):
        if allowed and own.isdisjoint(allowed):
            raise Refused(error, f"{p.name} is open to these only: {', '.join(allowed)}")
        if not (allowed or own.isdisjoint(denied)):
            raise Refused(error, f"{p.name} is closed to these: {', '.join(denied)}")


def longest_minutes(books: Books, spec: JobSpec, partition: str) -> int:
    quotas = books.quotas
    bounds = quotas.bounds(quotas.subject(spec, partition))
    return next((b.most for b in bounds if b.limit.measure is Measure.WALL), UNLIMITED)


def check_quotas(books: Books, spec: JobSpec, terms: Terms, jobs: int) -> None:
    quotas, inventory = books.quotas, books.inventory

    def fits_on(nodes: NodeSet) -> bool:
        shape = Shape(terms.partition, spec.resources, terms.size)
        return fits_when_idle(inventory, shape, nodes)

    if spec.reservation and not fits_on(reserving.access(books, spec.reservation)[0]):
        hint = f"it does not fit on the nodes that {spec.reservation} has in {terms.partition}"
        raise Refused(Error.NODE_CONFIG, hint)
    if quotas.in_force:
        subject = quotas.subject(spec, terms.partition)
        tres = metering.asked_for(terms.size, terms.partition, inventory.config)
        bounds = quotas.bounds(subject)
        too_many = quotas.against_submitting(subject, jobs) if jobs else None
        if bound := too_many or against_ever(bounds, tres, terms.minutes):
            raise Refused(Error.LIMIT, str(bound), bound.code)
        if spec.resources.exclusive and not fits_on(
            small_enough(books, bounds, terms.partition, terms.minutes)
        ):
            raise Refused(
                Error.LIMIT, "with --exclusive, a whole node is more than its limits allow"
            )


def small_enough(books: Books, bounds: Bounds, partition: str, minutes: int) -> NodeSet:
    """The nodes that a job could have to itself."""

    def is_allowed(cpus: int, gpus: int) -> bool:
        tres = metering.asked_for(Sizing(cpus=cpus, gpus=gpus), partition, books.state.config)
        return not against_ever(bounds, tres, minutes)

    return books.inventory.where(("cpus", "gpus"), is_allowed)
