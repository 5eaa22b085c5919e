"""From the scheduler's assignments to what a supervisor needs in order to start them. No I/O."""

import posixpath
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from shoal_agent import environments
from shoal_agent.gpus import Gpu
from shoal_agent.wire import Account, LaunchStep, Script, Setting, StepSetting, Task
from shoal_config.model import NodeRules
from shoal_messages import variables as slurm
from shoal_messages.events import Checkpoint
from shoal_messages.jobs import Payload
from shoal_messages.orders import Assignment, StepAssignment
from shoal_messages.steps import names_a_file
from shoal_syntax import hostlist
from shoal_syntax.filenames import InStep, fill_pattern
from shoal_syntax.layout import gpus_of_task, ranks_by_node
from shoal_syntax.tasks import TaskSet
from shoal_syntax.text import to_bytes

_NOWHERE = b"/dev/null"


class Site(Struct, frozen=True):
    """What the agent adds to every job."""

    socket: str
    commands_folder: str
    cgroup_root: str


class Devices(Struct, frozen=True):
    gpus: list[Gpu]  # The node's, by index.
    host_files: list[str]

    def variables(self, indexes: Sequence[int]) -> slurm.Variables:
        if not (self.gpus or self.host_files):
            return {}
        return slurm.of_gpus([gpu.name for gpu in self._given(indexes)])

    def hidden(self, indexes: Sequence[int]) -> list[str]:
        files = {*self.host_files, *(gpu.file for gpu in self.gpus)}
        return sorted(files - {"", *(gpu.file for gpu in self._given(indexes))})

    def _given(self, indexes: Sequence[int]) -> list[Gpu]:
        return [self.gpus[index] for index in indexes if index < len(self.gpus)]


class Material(Struct, frozen=True):
    """What had to be fetched or looked up."""

    site: Site
    payload: Payload
    account: Account
    devices: Devices


def _setting(job: Assignment, given: Material, workdir: str) -> Setting:
    return Setting(
        account=given.account,
        login_environment=given.payload.login_environment,
        commands_folder=given.site.commands_folder,
        workdir=to_bytes(workdir),
        umask=given.payload.umask,
        limits=_propagated(given.payload, job.rules),
    )


def _environment(given: Material) -> slurm.Variables:
    environment = {b"TMPDIR": b"/tmp", **given.payload.environment}
    if given.site.socket:
        environment[b"SHOAL_SOCKET"] = given.site.socket.encode()
    return environment


def _propagated(payload: Payload, rules: NodeRules) -> dict[str, int]:
    wanted = payload.propagate or rules.propagated_limits
    unwanted = () if payload.propagate else rules.unpropagated_limits
    return {
        name: limit
        for name, limit in payload.limits.items()
        if ("ALL" in wanted or name in wanted) and name not in unwanted and "ALL" not in unwanted
    }


def _place_in_array(job: Assignment) -> tuple[int, int | None]:
    return (job.task.array, job.task.index) if job.task else (0, None)


def script(job: Assignment, given: Material) -> Script:
    spec = job.spec
    stdin, stdout, stderr = map(
        to_bytes, spec.files(job.job, *_place_in_array(job), job.share.node)
    )
    environment = _environment(given)
    environment |= slurm.of_script(job)
    environment |= given.devices.variables(job.share.gpu_indexes)
    return Script(
        setting=_setting(job, given, spec.workdir),
        environment=environments.pack(environment),
        content=given.payload.script,
        arguments=given.payload.arguments,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        append=job.rules.append_to_files if spec.append is None else spec.append,
    )


def step(job: Assignment, step: StepAssignment, given: Material, seen: Checkpoint) -> LaunchStep:
    spec, share = step.spec, step.share
    counts = hostlist.from_run_lengths(step.tasks_per_node)
    ranks = ranks_by_node(counts, spec.resources.distribution or job.spec.resources.distribution)
    of_step, tasks = slurm.of_step(job, step, ranks, given.payload.umask), []
    for local, rank in enumerate(ranks[step.node_index]):
        gpus = _gpus_of_task(job, step, local)
        variables = slurm.of_task(rank, local, gpus) | given.devices.variables(gpus)
        files = _files(job, step, rank, sum(counts))
        tasks.append(Task(rank, _argv(given.payload, rank), variables, files))
    has_own_limit = job.rules.enforce_memory and share.memory_mb != job.share.memory_mb
    setting = asdict(_setting(job, given, spec.workdir))
    return LaunchStep(
        key=step.key,
        checkpoint=seen,
        control=step.control,
        spec=spec,
        setting=StepSetting(**setting, environment=_environment(given), variables=of_step),
        tasks=tasks,
        nodes=hostlist.expand(step.nodelist),
        ranks=ranks,
        node_index=step.node_index,
        cpu_count=job.share.cpus if spec.cpu_bind == "none" else share.cpus,
        memory_mb=share.memory_mb if has_own_limit else 0,
        hidden_devices=given.devices.hidden(share.gpu_indexes),
        x11_cookie=given.payload.x11_cookie,
    )


def _gpus_of_task(job: Assignment, step: StepAssignment, local: int) -> Sequence[int]:
    indexes, asked = step.share.gpu_indexes, step.spec.resources
    asked = asked if asked.all_gres or asked.tasks_per_gpu else job.spec.resources
    binding = step.spec.resources.gpu_bind or job.spec.resources.gpu_bind
    if not binding and asked.gpus_per_task:
        binding = f"per_task:{asked.gpus_per_task.count}"
    elif not binding and asked.tasks_per_gpu:
        binding = f"single:{asked.tasks_per_gpu}"
    return indexes if step.spec.external_launcher else gpus_of_task(binding, indexes, local)


def _argv(payload: Payload, rank: int) -> tuple[bytes, ...]:
    """With --multi-prog, %t is the rank and %o its place among the ranks of its line."""
    for ranks, argv in payload.programs:
        if ranks == "*" or rank in (named := TaskSet.parse(ranks)):
            offset = rank if ranks == "*" else len(named & TaskSet((range(rank + 1),))) - 1
            words = (
                word.replace(b"%t", b"%d" % rank).replace(b"%o", b"%d" % offset) for word in argv
            )
            return (*words, *payload.arguments)
    if payload.programs:
        raise LookupError(f"the --multi-prog file has no line for task {rank}")
    return payload.arguments


def _files(
    job: Assignment, step: StepAssignment, rank: int, tasks: int
) -> tuple[bytes | None, ...]:
    streams = step.spec.streams

    def destination(pattern: str) -> bytes | None:
        if pattern in ("all", str(rank)) and not streams.terminal:
            return None
        if not names_a_file(pattern, tasks):
            return _NOWHERE
        array, index = _place_in_array(job)
        name = fill_pattern(
            pattern,
            job=job.job,
            array=array,
            task=index,
            name=job.spec.name,
            user=job.spec.user.name,
            node=step.share.node,
            step=InStep(step.step, step.node_index, rank),
        )
        return to_bytes(posixpath.join(step.spec.workdir, name))

    return tuple(map(destination, (streams.stdin, streams.stdout, streams.stderr)))
