import posixpath
import time
from contextlib import suppress
from itertools import pairwise
from signal import SIGINT

import msgspec
from msgspec.structs import replace

import shoal_client as wire
from shoal_messages.answers import Answer, Error, Layout, Refusal
from shoal_messages.jobs import JobSpec, JobState, Payload
from shoal_messages.queries import Await
from shoal_messages.requests import StartStep, Submit
from shoal_messages.steps import StepSpec, Streams
from shoal_messages.usage import Exit
from shoal_submit import gathering, job_spec, xauthority
from shoal_submit.attachment import Attachment
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import Failure, error
from shoal_submit.options import Command, Values
from shoal_submit.step_options import SRUN_OPTIONS
from shoal_submit.tenancy import PATIENCE_S, Tenancy
from shoal_syntax.layout import first_without_program, parse_programs
from shoal_syntax.quantities import parse_positive
from shoal_syntax.text import from_bytes, to_bytes

_NOT_ALLOCATED = "Unable to allocate resources: "
_QUIET_WAIT_S = 1  # A step often waits a moment for the one before it to be recorded.
# Inside a job these variables describe the job, and the step inherits what they say anyway.
_DESCRIBE_THE_JOB = [
    "SLURM_JOB_NAME",
    "SLURM_MEM_PER_NODE",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_OVERCOMMIT",
    "SLURM_DISTRIBUTION",
    "SLURM_EXCLUSIVE",
]
_STREAM_WORDS = {"all": "all", "-": "all", "none": "none", "/dev/null": "none"}


async def run(call: Call, cluster: Cluster, given: Values, operands: list[str]) -> int:
    if given.get("mpi") == "list":
        call.print("MPI plugin types are...", "\tnone", "\tpmi2", "\tpmix")
        return 0
    if not operands:
        raise Failure("srun: fatal: No command given to execute.")
    if any(word == ":" and after.startswith("-") for word, after in pairwise(operands)):
        raise error("heterogeneous jobs are not supported")
    job = given.get("jobid") or _enclosing_job(call)
    values = _values(call, given, job)
    await cluster.confirm_name(values.get("clusters", ()))
    spec = await gathering.spec(call, values, posixpath.basename(operands[0]), operands[0])
    async with Tenancy(call, cluster, _NOT_ALLOCATED, "quiet" in values) as tenancy:
        if "test_only" in values:
            answer = await cluster.ask(Submit(spec, test_only=True))
            if answer.refusals:
                raise tenancy.refused(answer.refusals[0])
            gathering.print_forecast(call, answer)
            return 0
        held, streams = call.resume, await _streams(call, values, spec.workdir)
        was_attached = bool(held.layout)
        step = _step_spec(call, values, spec, streams, whole_job=not job)
        payload = msgspec.msgpack.encode(await _payload(call, values, operands))
        async with cluster.hearing_nodes(payload):
            if job:
                held.job = job
            else:
                if not held.job:  # Or it has been resumed, and has its allocation.
                    await cluster.enclose(payload)
                await tenancy.allocate(replace(spec, leased=True), "hold" in values, step)
            layout = held.layout or await _start(
                call, cluster, tenancy, step, payload, values.get("immediate")
            )
            if not was_attached:
                call.give_advice()
            await Attachment(call, cluster, layout, step.streams, values).run()
        return await _finish(call, tenancy)


def _enclosing_job(call: Call) -> int:
    text = call.variable("SLURM_JOB_ID") or call.variable("SLURM_JOBID")
    try:
        return parse_positive(text) if text else 0
    except ValueError as problem:
        raise error("Invalid SLURM_JOB_ID", hint=str(problem)) from None


def _values(call: Call, given: Values, job: int) -> Values:
    ambient = SRUN.from_environment(call, ignoring=_DESCRIBE_THE_JOB if job else ())
    counts = {"--cpus-per-task": ["SRUN_CPUS_PER_TASK"]}
    if job == _enclosing_job(call) and "external_launcher" not in ambient | given:
        counts["--cpus-per-task"].append("SLURM_CPUS_PER_TASK")
        by_node = "tasks_per_node" in given or (
            "nodes" in given and call.variable("SLURM_NTASKS_PER_NODE")
        )
        counts["--ntasks"] = [] if by_node or "tasks_per_gpu" in given else ["SLURM_NTASKS"]
    if "cpus_per_gpu" in given or "tres_per_task" in given:
        del counts["--cpus-per-task"]
    for option, names in counts.items():
        for name in reversed(names):
            if text := call.variable(name):
                ambient |= SRUN.parse([f"{option}={text}"], f"from the variable {name}")[0]
    if export := call.variable("SRUN_EXPORT_ENV"):
        ambient["export"] = export
    return job_spec.merged([ambient, given]) | {"within_job": bool(job)}


async def _streams(call: Call, values: Values, workdir: str) -> Streams:
    async def route(descriptor: int, name: str) -> str:
        if word := _STREAM_WORDS.get(name.lower()):
            return word
        if name.isdigit() or "%" in name:
            return name
        try:
            return "all" if await call.redirect(descriptor, posixpath.join(workdir, name)) else name
        except OSError as problem:
            raise error(f"Could not open {name}: {problem}") from None

    stdout: str = values.get("stdout", "all")
    return Streams(
        stdin=await route(0, values.get("stdin", "all")),
        stdout=await route(1, stdout),
        stderr=await route(2, values.get("stderr", stdout)),
        append=values.get("append", False),
        label="label" in values,
        unbuffered="unbuffered" in values,
        terminal=call.terminal_size if "pty" in values else None,
        x11="x11" in values,
    )


def _step_spec(
    call: Call, values: Values, job: JobSpec, streams: Streams, whole_job: bool
) -> StepSpec:
    return StepSpec(
        name=job.name,
        channel=call.id,
        workdir=job.workdir,
        resources=replace(job.resources, exclusive=False, no_gres=values.get("gres") == ()),
        whole_job=whole_job,
        exact="exact" in values or job.resources.exclusive,
        overlap="overlap" in values or "pty" in values,
        external_launcher="external_launcher" in values,
        relative=values.get("relative"),
        minutes=0 if whole_job else job.minutes,
        streams=streams,
        mpi=values.get("mpi") != "none",
        kill_on_bad_exit=values.get("kill_on_bad_exit", False),
        no_kill=job.no_kill,
        cpu_bind=values.get("cpu_bind", ""),
        task_prolog=values.get("task_prolog", ""),
        task_epilog=values.get("task_epilog", ""),
        preserve_env="preserve_env" in values,
    )


async def _payload(call: Call, values: Values, operands: list[str]) -> Payload:
    programs = []
    if "multi_prog" in values:
        try:
            programs = parse_programs(from_bytes(await gathering.read(call, operands[0], 1 << 20)))
        except ValueError as problem:
            raise error(f"Invalid --multi-prog file {operands[0]}", hint=str(problem)) from None
        if (rank := first_without_program(programs, values.get("tasks", 1))) is not None:
            raise error(f"Configuration file {operands[0]} invalid, no record for task id {rank}")
    payload = await gathering.payload(call, values, b"", operands[bool(programs) :])
    return replace(
        payload,
        login_environment=False,
        programs=tuple((ranks, tuple(map(to_bytes, argv))) for ranks, argv in programs),
        x11_cookie=await _x11_cookie(call) if "x11" in values else b"",
    )


async def _x11_cookie(call: Call) -> bytes:
    try:
        display = xauthority.parse_display(call.variable("DISPLAY") or "")
    except ValueError as problem:
        raise error(
            "No DISPLAY variable set, cannot setup x11 forwarding.", hint=str(problem)
        ) from None
    call.send(wire.DISPLAY, display.encode())
    with suppress(OSError):
        path = call.variable("XAUTHORITY") or f"{call.variable('HOME')}/.Xauthority"
        return xauthority.cookie_for(display, await call.read(path, 1 << 20))
    return b""


def _is_on_a_node(call: Call) -> bool:
    """There srun waits out an outage, which would otherwise fail the job's script."""
    return call.variable("SLURMD_NODENAME") is not None


async def _start(
    call: Call,
    cluster: Cluster,
    tenancy: Tenancy,
    step: StepSpec,
    payload: bytes,
    immediate: int | None,
) -> Layout:
    held, began = call.resume, time.monotonic()
    give_up = None if immediate is None else began + immediate
    prefix = f"Unable to create step for job {held.job}: "
    call.checkpoint(PATIENCE_S)

    async def ask() -> Answer:
        await cluster.enclose(payload)
        patient = held.owns_job or _is_on_a_node(call)
        return await cluster.insist(StartStep(held.job, step), step.request_id, patient=patient)

    while not (answer := await tenancy.acquire(ask())).layout:
        if answer.refusals:
            raise _not_started(answer.refusals[0], held.job, held.owns_job)
        if answer.busy != -1 and give_up is not None and time.monotonic() >= give_up:
            raise tenancy.busy() if answer.pending else error(prefix + Error.BUSY.value)
        limit = _announce_wait(call, tenancy, answer, began)
        question = (
            Await(held.job, start=True)
            if answer.pending
            else Await(held.job, steps_ended=answer.busy)
        )
        await tenancy.wait(
            question,
            min(filter(None, (limit, give_up if answer.busy != -1 else None)), default=None),
        )
    if held.queued and not held.owns_job:
        held.queued = False
        tenancy.say(f"Step created for StepId={held.job}.{answer.layout.step}")
    tenancy.say_started()
    return answer.layout


def _announce_wait(call: Call, tenancy: Tenancy, answer: Answer, began: float) -> float | None:
    """Returns when to look again, if the wait is still too short to mention."""
    held = call.resume
    if answer.pending:
        tenancy.say_queued()
    elif not (held.owns_job or held.queued):
        if time.monotonic() < began + _QUIET_WAIT_S:
            return began + _QUIET_WAIT_S
        held.queued = True
        tenancy.say(
            f"Job {held.job} step creation temporarily disabled, retrying ({Error.BUSY.value})"
        )
    return None


def _not_started(refusal: Refusal, job: int, owns_job: bool) -> Failure:
    check = f"srun: Check SLURM_JOB_ID environment variable. Expired or invalid job {job}"
    if owns_job:
        return Failure(f"srun: Job allocation {job} has been revoked", hint=refusal.hint)
    if refusal.error is Error.ALREADY_DONE:
        return Failure(f"srun: error: Slurm job {job} has expired", check, hint=refusal.hint)
    if refusal.error is Error.JOB_ID:
        unconfirmed = f"Unable to confirm allocation for job {job}: {refusal.error.value}"
        return Failure(f"srun: error: {unconfirmed}", check)
    words = refusal.detail or f"Unable to create step for job {job}: {refusal.error.value}"
    return error(words, hint=refusal.hint)


async def _finish(call: Call, tenancy: Tenancy) -> int:
    held = call.resume
    outcomes = set(held.outcomes.values())
    ending = (
        Exit(held.abort_code)
        if held.abort_code
        else Exit(0 if held.signal else held.code, held.signal)
    )
    if not ending.failed and outcomes != {JobState.COMPLETED}:
        ending = Exit(1)
    out_of_memory = JobState.OUT_OF_MEMORY in outcomes
    outcome = (
        JobState.OUT_OF_MEMORY
        if out_of_memory
        else JobState.CANCELLED
        if held.interrupted
        else None
    )
    await tenancy.relinquish(ending, outcome)
    if held.interrupted:
        return 128 + SIGINT
    return 1 if out_of_memory else 128 + ending.signal if ending.signal else ending.code


SRUN = Command(
    "srun",
    "PROGRAM [ARGUMENTS]",
    "Run a program's tasks, as a step of the job that srun is in, or else in a job of their own.",
    SRUN_OPTIONS,
    run,
    usage_status=255,
    stop_at_operand=True,
    examples={
        "--pty bash": "a shell on a node",
        "-N 2 -n 8 ./mpi-program": "8 ranks on 2 nodes",
        "--jobid=42 --overlap nvidia-smi": "look inside a running job",
    },
)
