"""The state, as rows."""

from collections import defaultdict
from collections.abc import Iterable
from signal import strsignal

import msgspec

from shoal_messages.events import Event, PolicyChanged
from shoal_messages.jobs import STATE_CODES, JobSpec, JobState, Reason, Sizing
from shoal_messages.policy import ROOT, Association, Member, Payer
from shoal_messages.queries import JobRow, Json, NodeRow, RunFacts, Timing
from shoal_messages.steps import NO_STEP
from shoal_messages.usage import Exit
from shoal_state import Job, Node, State, Step, priority
from shoal_syntax.durations import UNLIMITED
from shoal_syntax.gres import GPU, Gres

_LARGEST = 2**63 - 1
_NO_EXIT, _NO_STINTS = Exit(), Json("[]")
_encode = msgspec.json.Encoder().encode


def as_json(value: object) -> Json:
    return Json(_encode(value).decode())


class Footing:
    """What waiting jobs' rows take from the configuration and the policy, to tell when it moves."""

    def __init__(self, state: State) -> None:
        self._state, self._basis, register = state, priority.basis(state), state.register
        self._payers = set(register.associations)
        self._defaults = {name: each.default_account for name, each in register.members.items()}
        self._all_moved, self._users_moved = False, set[str]()

    def look_again(self, events: list[Event]) -> None:
        """After each change, even one that is undone: another instance may have written it."""
        before, self._basis = self._basis, priority.basis(self._state)
        self._all_moved |= before != self._basis
        for event in events:
            for entity in (*event.put, *event.removed) if isinstance(event, PolicyChanged) else ():
                if isinstance(entity, Member):
                    self._look_at_default(entity.name)
                elif isinstance(entity, Association) and entity.user:
                    self._look_at_payer(entity.key)

    def _look_at_default(self, user: str) -> None:
        member = self._state.register.members.get(user)
        if (account := member.default_account if member else ROOT) != self._defaults.get(
            user, ROOT
        ):
            self._defaults[user] = account
            self._users_moved.add(user)

    def _look_at_payer(self, payer: Payer) -> None:
        if (payer in self._payers) != (payer in self._state.register.associations):
            self._payers ^= {payer}
            self._users_moved.add(payer[1])

    def take_outdated(self) -> list[Job]:
        everyone, users = self._all_moved, self._users_moved
        self._all_moved, self._users_moved = False, set()
        return [
            job
            for job in (self._state.jobs.values() if everyone or users else ())
            if (everyone or job.spec.user.name in users) and not (job.run or job.finished)
        ]


def job_rows(state: State, jobs: Iterable[Job], now: float) -> list[JobRow]:
    specs: dict[int, Json] = {}  # An array's tasks share one.
    rows = []
    for job in jobs:
        if id(job.spec) not in specs:
            specs[id(job.spec)] = as_json(job.spec)
        rows.append(_job_row(state, job, specs[id(job.spec)], now))
    return rows


def _job_row(state: State, job: Job, spec_json: Json, now: float) -> JobRow:
    spec, run, ending = job.spec, job.run, job.ending
    terms = run.terms if run else job.terms[0]
    size, shares = terms.size, run.shares if run else ()
    exit_status, job_state = (run and run.exit) or _NO_EXIT, STATE_CODES[job.state]
    hosts, by_node, tasks, gpus = [], [], 0, 0
    for share in shares:
        hosts.append(share.node)
        by_node.append((share.cpus, share.memory_mb))
        tasks += share.tasks
        gpus += sum(gres.count for gres in share.gres if gres.name == GPU) if share.gres else 0
    cpus, memory_mb = map(int, run.tres[:2]) if run else (size.cpus, size.memory_mb)
    ended_at = int(ending.at) if ending else 0
    facts = RunFacts(
        size=size,
        tasks=tasks or size.tasks,
        head=shares[0] if shares else None,
        by_node=tuple(by_node),
        exit=run.exit if run else None,
        derived=run.derived if run else None,
        detail=ending.detail if ending else "",
        files=run.spec.files(job.id, job.array_id, job.task, shares[0].node)
        if run and run.spec is not spec
        else None,
    )
    timing = Timing(
        job.trace,
        job.submitted_at,
        started=run.started_at if run else 0,
        launched=run.launched_at if run else 0,
        ended=ending.at if ending else 0,
        recorded=now if job.finished else 0,
    )
    return JobRow(
        id=job.id,
        attempt=job.attempt,
        step=NO_STEP,
        latest=not (job.requeued and job.finished),
        array_id=job.array_id or job.id,
        task=job.task,
        tasks=str(job.tasks) if job.tasks else "",
        throttle=state.arrays[job.array_id].throttle if job.array_id else 0,
        uid=spec.user.uid,
        gid=spec.user.gid,
        username=spec.user.name,
        name=spec.name,
        partition=",".join(job.partitions),
        account=spec.account,
        state=job_state,
        outcome=STATE_CODES[ending.outcome] if ending else job_state,
        reason=_reason(job, exit_status),
        dependency=_dependency(job, spec) if job.unmet else "",
        priority=run.priority if run else priority.fixed_part(state, job, terms),
        payer="/".join(state.register.payer(spec)) if priority.accrues(job) else "",
        planned_at=0,
        planned_nodes="",
        minutes=terms.minutes,
        submitted_at=int(job.submitted_at),
        eligible_at=int(job.eligible_at),
        started_at=int(run.started_at) if run else 0,
        stopped_at=ended_at or (int(run.suspended_at) if run else 0),
        ended_at=ended_at,
        paused_s=int(run.paused_s) if run else 0,
        nodes=len(shares) or size.nodes,
        cpus=min(cpus or size.cpus, _LARGEST),
        memory_mb=min(memory_mb, _LARGEST),
        head_cpus=shares[0].cpus if shares and spec.payload else 0,
        steps=run.steps_started if run else 0,
        gpus=gpus if run else min(size.gpus, _LARGEST),
        nodelist=run.nodelist if run else "",
        hosts=hosts,
        exit_code=exit_status.code,
        exit_signal=exit_status.signal,
        cancelled_by=ending.cancelled_by if ending else None,
        spec=spec_json,
        facts=as_json(facts),
        timing=as_json(timing),
        stints=as_json(run.stints) if run and run.stints else _NO_STINTS,
    )


def step_row(row: JobRow, job: Job, step: Step) -> JobRow:
    """Its job's row, with all that differs for the step."""
    shares, ending = step.shares, None if step.running else step.exit or _NO_EXIT
    code = STATE_CODES[step.outcome if ending else JobState.RUNNING]
    started_at, ended_at = int(step.started_at), int(step.ended_at) if ending else 0
    tasks = sum(share.tasks for share in shares)
    return row._replace(
        step=step.id,
        name=step.spec.name,
        state=code,
        outcome=code,
        minutes=step.spec.minutes or UNLIMITED,
        started_at=started_at,
        stopped_at=ended_at,
        ended_at=ended_at,
        paused_s=0,
        nodes=len(shares),
        cpus=sum(share.cpus for share in shares),
        memory_mb=sum(share.memory_mb for share in shares),
        gpus=sum(len(share.gpu_indexes) for share in shares),
        nodelist=step.nodelist,
        hosts=[share.node for share in shares],
        exit_code=ending.code if ending else 0,
        exit_signal=ending.signal if ending else 0,
        cancelled_by=step.cancelled_by if step.outcome is JobState.CANCELLED else None,
        facts=as_json(
            RunFacts(Sizing(), tasks, exit=ending, node_rss_kb=step.node_rss_kb, detail=step.detail)
        ),
        timing=as_json(
            Timing(job.trace, started=step.started_at, ended=ended_at and step.ended_at)
        ),
        stints=_NO_STINTS,
    )


def _reason(job: Job, exit_status: Exit) -> str:
    if job.state is JobState.RUNNING and job.hold:
        return job.hold.value
    if job.reason is Reason.NON_ZERO_EXIT and exit_status.signal:
        return f"RaisedSignal:{exit_status.signal}({strsignal(exit_status.signal)})".replace(
            " ", "_"
        )
    return job.reason_code


def _dependency(job: Job, spec: JobSpec) -> str:
    conditions = spec.dependency.conditions
    return spec.dependency.separator.join(
        f"{conditions[index]}({'failed' if failed else 'unfulfilled'})"
        for index, failed in (job.unmet or {}).items()
    )


def node_row(state: State, name: str, node: Node) -> NodeRow:
    gres: dict[tuple[str, str], int] = defaultdict(int)
    cpus, memory_mb, gpu_indexes, completing = 0, 0, list[int](), False
    for job_id, share in node.shares.items():
        job = state.jobs[job_id]
        assert job.run
        completing = completing or bool(job.ending) or name in job.run.given_up
        cpus += 0 if job.run.lends_cpus else share.cpus
        memory_mb += share.memory_mb
        gpu_indexes += share.gpu_indexes
        for held in share.gres:
            gres[held.name, held.model] += held.count
    return NodeRow(
        name=name,
        status=node.status,
        reason=node.reason,
        reason_by=node.reason_by,
        reason_at=int(node.reason_at),
        responding=node.responding,
        host=node.host,
        jobs=len(node.shares),
        completing=completing,
        cpus=cpus,
        memory_mb=memory_mb,
        gres=tuple(Gres(*kind, count) for kind, count in gres.items()) if gres else (),
        gpu_indexes=tuple(sorted(gpu_indexes)),
        busy_at=int(node.busy_at),
    )
