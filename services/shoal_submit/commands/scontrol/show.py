"""scontrol show."""

from collections.abc import Awaitable, Callable

from shoal_messages.answers import Error
from shoal_messages.queries import JobFilter
from shoal_messages.requests import Selection
from shoal_submit import filters
from shoal_submit.commands import squeue
from shoal_submit.commands.scontrol import records, reservations
from shoal_submit.commands.scontrol.words import Context, keyword
from shoal_submit.failures import ERROR, Failure, error
from shoal_submit.fields.model import Style, decode_spec
from shoal_syntax import hostlist
from shoal_syntax.jobids import JobRef
from shoal_syntax.text import from_bytes, printable

_MAX_HOST_FILE_BYTES = 8 << 20
_JOB_ORDER = ("array_id", "-tasks", "task")


async def show(context: Context, words: list[str]) -> int:
    if not words:
        raise Failure("too few arguments for keyword:show")
    word, equals, attached = words[0].partition("=")
    subject = attached if equals else ",".join(words[1:])
    entity = (
        keyword(word.lower().removesuffix("name") or word, _ENTITIES)
        if equals
        else keyword(word, _ENTITIES)
    )
    if not subject and entity != word.lower() and (guess := await _entity_named(context, word)):
        entity, subject = guess, word
    if not entity:
        raise Failure(
            f"invalid entity:{word} for keyword:show", hint=f"show one of: {', '.join(_ENTITIES)}"
        )
    if "json" in context.options and _ENTITIES[entity] is not show_jobs:
        raise error(f"--json is not supported for {entity}", hint="only jobs are shown as JSON")
    return await _ENTITIES[entity](context, subject)


async def _entity_named(context: Context, word: str) -> str | None:
    """People leave out the kind: `scontrol show hydra`."""
    if word[:1].isdigit() and not word.strip("0123456789_"):
        return "jobs"
    config = await context.cluster.config()
    if word.partition("[")[0] != word or word in config.groups_by_node:
        return "nodes"
    return "partitions" if config.partition(word) and not keyword(word, _ENTITIES) else None


def _print(context: Context, record: list[str], indent: str = "   ") -> None:
    lines = map(printable, record)
    if "oneliner" in context.options:
        context.call.print(" ".join(lines))
    else:
        context.call.print(f"\n{indent}".join(lines), "")


def _expand(text: str) -> list[str]:
    try:
        return hostlist.expand(text)
    except ValueError as problem:
        raise Failure(f"Invalid hostlist: {text[:200]}", hint=str(problem)) from None


def _refs(subject: str, complaint: str) -> tuple[JobRef, ...]:
    try:
        return filters.parse_refs(subject)
    except ValueError as problem:
        raise Failure(complaint, hint=str(problem)) from None


def _visible(context: Context, refs: tuple[JobRef, ...], history: bool = False) -> JobFilter:
    return JobFilter(
        Selection(refs=refs, states=() if history else filters.parse_states("all")),
        history=history,
        visible_to=None if refs or "all" in context.options else context.call.caller,
    )


async def show_jobs(context: Context, subject: str, history: bool = False) -> int:
    call, cluster = context.call, context.cluster
    refs = _refs(subject, f"scontrol_print_job error: {Error.JOB_ID.value}")
    wanted = _visible(context, refs, history)
    if "json" in context.options:
        await squeue.print_as_json(call, cluster, wanted, _JOB_ORDER)
        return 0
    style, found = Style.of(call), False
    async for job in cluster.jobs(wanted, *_JOB_ORDER):
        if named := filters.named_part(job, refs):
            # Each is a separate fetch, too slow for a listing of the whole queue.
            line = await cluster.submit_line(decode_spec(job.spec)) if refs else ""
            _print(context, records.job_record(named, line, style))
            found = True
            await call.keep_pace()
    if refs and not found:
        hint = (
            "" if history else f"if it ended a while ago, see sshow {subject} or sacct -j {subject}"
        )
        raise Failure(f"slurm_load_jobs error: {Error.JOB_ID.value}", hint=hint)
    if not found:
        call.print("No jobs in the system")
    return 0


async def _steps(context: Context, subject: str) -> int:
    call, cluster = context.call, context.cluster
    unknown = (
        f"{ERROR}scontrol_print_step: slurm_get_job_steps({subject[:200]}) failed: "
        f"{Error.JOB_ID.value}"
    )
    refs, style = _refs(subject, unknown), Style.of(call)
    if steps := await filters.running_steps(cluster, _visible(context, refs)):
        for step in steps:
            _print(context, records.step_record(step, style))
            await call.keep_pace()
        return 0
    if not refs:
        call.print("No job steps in the system")
        return 0
    if not await filters.is_in_queue(cluster, refs[0]):
        raise Failure(unknown, hint=f"for steps that have ended, see sacct -j {refs[0]}")
    call.print(f"Job step {refs[0]}.{refs[0].step} not found")
    return 1


async def _nodes(context: Context, subject: str) -> int:
    named = _expand(subject)
    config, nodes = await filters.current_nodes(context.call, context.cluster, named)
    style = Style.of(context.call)
    partitions = filters.partitions_by_node(config.partitions, nodes)
    for name in named or nodes:
        if name not in nodes:
            context.call.print(printable(f"Node {name} not found"))
            return 1
        _print(context, records.node_record(nodes[name], partitions[name], style))
        await context.call.keep_pace()
    return 0


async def _partitions(context: Context, subject: str) -> int:
    call = context.call
    config = (await filters.view_of(call, context.cluster, with_nodes=False)).config
    if subject and not config.partition(subject):
        call.print(printable(f"Partition {subject} not found"))
        return 1
    for partition in config.partitions:
        visible = "all" in context.options or partition.shown_to(call.user.uid, call.caller.groups)
        if partition.name == subject or (visible and not subject):
            _print(context, records.partition_record(partition, config, Style.of(call)))
    return 0


async def _config(context: Context, _subject: str) -> int:
    style, config = Style.of(context.call), await context.cluster.config()
    context.call.print(
        f"Configuration data as of {style.moment(style.now)}", *records.config_lines(config)
    )
    return 0


async def _licenses(context: Context, subject: str) -> int:
    view = await context.cluster.view()
    for licence in view.config.licenses:
        if subject in ("", licence.name):
            used = view.licenses_used.get(licence.name, 0)
            counts = f"Total={licence.count} Used={used} Free={max(licence.count - used, 0)}"
            separator = " " if "oneliner" in context.options else "\n    "
            context.call.print(
                f"LicenseName={licence.name}{separator}{counts} Reserved=0 Remote=no"
            )
    if not view.config.licenses:
        context.call.print("No licenses configured in Slurm.")
    return 0


async def _reservations(context: Context, subject: str) -> int:
    view = await context.cluster.view()
    known, config = view.access.reservations, view.config
    if not (found := [each for each in known if subject in ("", each.name)]):
        missing = f"Reservation {subject} not found" if subject else "No reservations in the system"
        context.call.print(printable(missing))
        return 1 if subject else 0
    for each in found:
        _print(context, reservations.record(each, config, Style.of(context.call)))
    return 0


async def _hostnames(context: Context, subject: str) -> int:
    call = context.call
    if not (
        text := subject or call.variable("SLURM_JOB_NODELIST") or call.variable("SLURM_NODELIST")
    ):
        raise error("host list is empty", hint="give one, or run this inside a job")
    call.print(*_expand(text))
    return 0


async def _hostlist(context: Context, subject: str, sort: bool = False) -> int:
    if subject.startswith("/"):
        try:
            subject = from_bytes(await context.call.read(subject, _MAX_HOST_FILE_BYTES))
        except OSError as problem:
            raise error(f"Can not open {subject}", hint=str(problem)) from None
    if not (names := _expand(subject)):
        raise error("host list is empty")
    context.call.print(
        hostlist.compress(sorted(names, key=hostlist.natural_order) if sort else names)
    )
    return 0


_ENTITIES: dict[str, Callable[[Context, str], Awaitable[int]]] = {
    "jobs": show_jobs,
    "jobid": show_jobs,
    "steps": _steps,
    "stepid": _steps,
    "nodes": _nodes,
    "partitions": _partitions,
    "config": _config,
    "hostnames": _hostnames,
    "hostlist": _hostlist,
    "hostlistsorted": lambda context, subject: _hostlist(context, subject, sort=True),
    "licenses": _licenses,
    "reservations": _reservations,
}
