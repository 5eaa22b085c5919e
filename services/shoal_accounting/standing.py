"""Accounts, shares and priorities, from the folded state, as far as a caller may see them."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from shoal_messages.jobs import JobState
from shoal_messages.policy import Factors, Level, Payer, PriorityRow, Reservation
from shoal_messages.queries import Access, DescribePolicy, PolicyView
from shoal_messages.requests import Caller
from shoal_state import Job, State, priority
from shoal_state.fair_tree import share_rows


def hides(state: State, caller: Caller, kind: str) -> bool:
    """`kind` is a value of PrivateData."""
    config = state.config
    return kind in config.private and state.register.level(caller, config) < Level.OPERATOR


def _barred(state: State, caller: Caller) -> tuple[str, ...]:
    return tuple(kind for kind in state.config.private if hides(state, caller, kind))


def _accounts_of(state: State, caller: Caller) -> set[str]:
    own = (key for key in state.register.associations if key[1] == caller.name)
    return {account for key in own for account in state.register.accounts_above(key)}


def access(state: State, caller: Caller, reservations: Iterable[Reservation]) -> Access:
    barred = _barred(state, caller)
    if "reservations" in barred:
        own = _accounts_of(state, caller)
        reservations = (r for r in reservations if caller.name in r.users or own & {*r.accounts})
    return Access(tuple(reservations), barred)


def policy_view(state: State, question: DescribePolicy, caller: Caller, now: float) -> PolicyView:
    """All but the priorities."""
    register, barred = state.register, _barred(state, caller)
    own_accounts = _accounts_of(state, caller) if barred else set()

    def shows(kind: str, user: str, account: str = "") -> bool:
        return kind not in barred or (user == caller.name if user else account in own_accounts)

    associations = register.associations.values() if question.register else ()
    members = register.members.values() if question.register else ()
    shares = share_rows(state, now) if question.shares else ()
    return PolicyView(
        weights=priority.weights(state.config),
        founded_at=state.founded_at,
        shows_usage="usage" not in barred,
        associations=[
            replace(each, qos=register.allowed_qos(each.key))
            for each in associations
            if shows("accounts", "", each.account) and (not each.user or shows("users", each.user))
        ],
        members=[each for each in members if shows("users", each.name)],
        qos=list(register.qos.values()) if question.register else [],
        shares=[row for row in shares if shows("usage", row.user, row.account)],
        outages=_outages(state, now) if question.outages else [],
    )


def _outages(state: State, now: float) -> list[tuple[int, int, int]]:
    groups = state.config.groups_by_node
    down = ((name, node.down_since) for name, node in state.nodes.items() if node.down_since)
    return [*state.outages, *((groups[name].cpus, since, int(now)) for name, since in down)]


def _in_line(state: State, question: DescribePolicy, caller: Caller) -> Iterable[Job]:
    ids = sorted(question.jobs) or list(state.jobs)
    jobs: Iterable[Job] = filter(None, map(state.jobs.get, ids))
    if users := question.users:
        jobs = (job for job in jobs if job.spec.user.name in users)
    if hides(state, caller, "jobs"):
        jobs = (job for job in jobs if job.spec.user.name == caller.name)
    return (job for job in jobs if job.state is JobState.PENDING and not (job.hold or job.unmet))


def priority_rows(
    state: State, question: DescribePolicy, caller: Caller, now: float, shares: dict[Payer, float]
) -> Iterator[PriorityRow]:
    """The state may change between one job's and the next's."""
    config, register = state.config, state.register
    weights = priority.weights(config)
    fixed: dict[object, tuple[int, Factors]] = {}  # Many jobs are alike in all that decides it.
    for job in _in_line(state, question, caller):
        spec = job.spec
        (account, user), qos = register.payer(spec), register.qos_of(spec).name
        age, share = (
            priority.age_factor(config, job.eligible_at, now),
            shares.get((account, user), 0),
        )
        moving = priority.moving_part(config, weights, share, job.eligible_at, now)
        rows = []
        for terms in job.terms:
            if (kind := (terms.partition, terms.size, qos, spec.nice, spec.priority)) not in fixed:
                fixed[kind] = (
                    priority.fixed_part(state, job, terms),
                    priority.fixed_factors(state, job, terms),
                )
            points, others = fixed[kind]
            total = max(points + moving * priority.accrues(job), 1)
            factors = Factors(age, share, others.size, others.partition, others.qos)
            rows.append(
                PriorityRow(job.id, terms.partition, user, account, qos, spec.nice, total, factors)
            )
        yield from rows
