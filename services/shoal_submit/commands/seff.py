"""seff: how much of what a job asked for it used, and what to ask for next time."""

from collections import Counter
from math import ceil, inf, nextafter
from operator import itemgetter
from typing import NamedTuple

import msgspec

from shoal_messages.answers import Error
from shoal_messages.queries import JobFilter, JobRow, ListSteps, RunFacts, Timing
from shoal_messages.requests import Selection
from shoal_messages.usage import Usage
from shoal_submit import filters, stints
from shoal_submit.call import Call
from shoal_submit.cluster import Cluster
from shoal_submit.failures import error
from shoal_submit.fields import texts
from shoal_submit.fields.model import Style, decode_facts, decode_spec
from shoal_submit.options import HELP_WITH_H, Command, Values
from shoal_syntax.durations import padded
from shoal_syntax.quantities import format_size
from shoal_syntax.text import printable

_HEADROOM = 1.25
_LEAST_MB, _LEAST_MINUTES = 100, 5
_decode_timing = msgspec.json.Decoder(Timing).decode


class _Step(NamedTuple):
    started: float
    ended: float
    hosts: list[str]
    usage: Usage
    node_rss_kb: int


async def run(call: Call, cluster: Cluster, _values: Values, operands: list[str]) -> int:
    try:
        refs = filters.parse_refs(",".join(operands))
    except ValueError as problem:
        raise error(Error.JOB_ID.value, hint=str(problem)) from None
    if not refs:
        raise error("a job id is needed")
    name, reports = (await cluster.config()).rules.cluster, 0
    async for job in cluster.jobs(
        JobFilter(Selection(refs=refs), history=True), "array_id", "task"
    ):
        if filters.named_part(job, refs):
            question = ListSteps([(job.id, job.attempt)], ("facts", "timing", "hosts"))
            pages = cluster.pages(question)
            steps = [_step(*row) async for rows in pages for row in rows] if job.steps else []
            lines = _report(job, steps, name, Style.of(call))
            call.print(*[""] * bool(reports), *map(printable, lines))
            reports += 1
            await call.keep_pace()
    if not reports:
        raise error(Error.JOB_ID.value)
    return 0


def _step(facts_text: str, timing_text: str, hosts: list[str]) -> _Step:
    facts, timing = decode_facts(facts_text), _decode_timing(timing_text)
    return _Step(timing.started, timing.ended, hosts, _usage(facts), facts.node_rss_kb)


def _usage(facts: RunFacts) -> Usage:
    return (facts.exit and facts.exit.usage) or Usage()


def _peaks_kb(steps: list[_Step]) -> tuple[int, int]:
    """Of the steps that ran at the same time: in all, and at most on one node."""
    changes = [(step.started, +1, step) for step in steps if step.ended]
    changes += [(max(step.ended, nextafter(step.started, inf)), -1, step) for *_, step in changes]
    in_all = peak = node_peak = 0
    by_node: Counter[str] = Counter()
    for _, sign, step in sorted(changes, key=itemgetter(0, 1)):
        peak = max(peak, in_all := in_all + sign * step.usage.rss_kb)
        for host in step.hosts:
            by_node[host] += sign * step.node_rss_kb
            node_peak = max(node_peak, by_node[host])
    return peak, node_peak


def _report(job: JobRow, steps: list[_Step], cluster: str, style: Style) -> list[str]:
    state = texts.STATE_NAMES[job.outcome]
    lines = [
        f"Job ID: {texts.job_label(job.array_id, job.task, job.tasks, 0, style)}",
        f"Cluster: {cluster}",
        f"User/Group: {job.username}/{decode_spec(job.spec).user.group}",
        f"State: {state}" + (f" (exit code {job.exit_code})" if job.ended_at else ""),
        f"Nodes: {job.nodes}",
        f"Cores: {job.cpus}",
    ]
    if not (job.started_at and job.ended_at):
        return [
            *lines,
            "Efficiency is known once a job has run and ended. For a running one, see sstat.",
        ]
    script, (steps_kb, on_a_node_kb) = _usage(decode_facts(job.facts)), _peaks_kb(steps)
    cpu_s = script.cpu_s + sum(step.usage.cpu_s for step in steps)
    peak_mb = max(script.rss_kb, steps_kb) / 1024
    node_peak_mb = (script.rss_kb + on_a_node_kb) / 1024  # The script may have held its own then.
    wall_s = style.elapsed(job.started_at, job.stopped_at, job.paused_s)
    spans = (
        each["cpus"] * style.elapsed(each["started_at"], each["stopped_at"], each["paused_s"])
        for each in stints.records(job._asdict())
    )
    core_s = max(sum(spans), job.cpus)
    memory_share = (
        f"{peak_mb / job.memory_mb:.2%} of {_size(job.memory_mb)}" if job.memory_mb else "N/A"
    )
    return [
        *lines,
        f"CPU Utilized: {padded(round(cpu_s))}",
        f"CPU Efficiency: {cpu_s / core_s:.2%} of {padded(core_s)} core-walltime",
        f"Job Wall-clock time: {padded(wall_s)}",
        f"Memory Utilized: {_size(peak_mb)}",
        f"Memory Efficiency: {memory_share}",
        f"Next time: {_advice(job, cpu_s / max(wall_s, 1), node_peak_mb, wall_s)}",
    ]


def _size(megabytes: float) -> str:
    return f"{megabytes / 1024:.2f} GB" if megabytes >= 1024 else f"{megabytes:.2f} MB"


def _advice(job: JobRow, busy_cpus: float, node_peak_mb: float, wall_s: int) -> str:
    """A job that was cut short never showed its whole need, so that limit is doubled."""
    given_mb, facts = job.memory_mb // job.nodes, decode_facts(job.facts)
    memory_mb = max(ceil(node_peak_mb * _HEADROOM / _LEAST_MB), 1) * _LEAST_MB
    minutes = max(ceil(wall_s * _HEADROOM / 60), _LEAST_MINUTES)
    memory_option = f"--mem={format_size(max(2 * given_mb, memory_mb))}"
    if job.outcome == "OOM":
        return f"{memory_option}, a guess: it ran out of memory, so its true need is unknown"
    options = [f"--mem={format_size(memory_mb)}"]
    if (cpus_per_task := ceil(busy_cpus * _HEADROOM / facts.tasks) or 1) < facts.size.cpus_per_task:
        options.append(f"--cpus-per-task={cpus_per_task}")
    if job.outcome == "TO":
        return (
            f"{' '.join(options)} --time={padded(2 * 60 * job.minutes)}, since it ran out of time"
        )
    if job.outcome != "CD":
        return "it did not complete, so these figures may be less than it needs"
    return " ".join([*options, f"--time={padded(60 * minutes)}"])


SEFF = Command(
    "seff",
    "JOB_ID...",
    "Show a job's CPU and memory efficiency, and what to ask for next time.",
    (HELP_WITH_H,),
    run,
    examples={
        "42": "how much of its request job 42 used",
    },
)
