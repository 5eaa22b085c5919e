"""`shoal simulate`: reads a workload, replays it under each configuration, and reports."""

import gc
import gzip
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec
import typer

from shoal_config import reader
from shoal_messages.policy import Entity
from shoal_scheduler.simulation import workload
from shoal_scheduler.simulation.replay import Replay
from shoal_scheduler.simulation.summary import Summary, summarise
from shoal_syntax.durations import short
from shoal_syntax.text import printable

_BARS = " ▁▂▃▄▅▆▇█"
_CHART_ROWS, _TOP_SHARES = 5, 5
_FIGURES: dict[str, Callable[[Summary], object]] = {
    "Jobs run": lambda s: f"{s.jobs:,}",
    "Refused": lambda s: f"{sum(s.refused.values()):,}",
    "Never started": lambda s: f"{s.never_started:,}",
    "Mean wait": lambda s: short(round(s.mean_wait_s)),
    "Median wait": lambda s: short(round(s.median_wait_s)),
    "Longest wait": lambda s: short(round(s.max_wait_s)),
    "Mean bounded slowdown": lambda s: f"{s.mean_bounded_slowdown:,.1f}",
    "Utilisation": lambda s: f"{s.utilisation:.1%}",
}


def simulate(confs: list[Path], swf: Path | None, since: str, as_json: bool, socket: str) -> None:
    configs = list(map(reader.load, confs))
    configs = list(map(workload.without_accounts, configs)) if swf else configs
    arrivals, policy = (_trace(swf), []) if swf else _history(since, socket)
    gc.disable()  # What a replay makes is either kept to the end or freed at once.
    summaries = []
    for conf, config in zip(confs, configs, strict=True):
        with typer.progressbar(
            length=len(arrivals),
            label=str(conf),
            file=sys.stderr,
            hidden=not sys.stderr.isatty(),
            update_min_steps=200,
        ) as bar:
            outcome = Replay(config, policy).run(arrivals, partial(bar.update, 1))
        if not outcome.served:
            raise ValueError(
                f"{conf}: no job could run: {', '.join(outcome.refused) or 'there were none'}"
            )
        summaries.append(summarise(outcome))
    if as_json:
        typer.echo(msgspec.json.encode(summaries if confs[1:] else summaries[0]))
    else:
        typer.echo("\n".join(map(printable, _report([conf.name for conf in confs], summaries))))


def _trace(path: Path) -> list[workload.Arrival]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
        try:
            return list(workload.from_swf(lines))
        except (ValueError, EOFError) as problem:
            raise ValueError(f"{path}: {problem}") from None


def _history(since: str, socket: str) -> tuple[list[workload.Arrival], list[Entity]]:
    jobs = _ask(socket, "sacct", "-aXnP", "--noconvert", f"-S{since}", f"-o{workload.SACCT_FIELDS}")
    policy = msgspec.json.decode(_ask(socket, "sacctmgr", "dump"), type=list[Entity])
    return list(workload.from_sacct(jobs.splitlines())), policy


def _ask(socket: str, command: str, *arguments: str) -> str:
    client = f"import shoal_client; shoal_client.main({command!r}, {socket!r})"
    done = subprocess.run(
        [sys.executable, "-I", "-c", client, *arguments],
        env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if done.returncode:
        raise ValueError("cannot read the cluster's history; for a trace, use --swf")
    return done.stdout


def _report(names: list[str], summaries: list[Summary]) -> Iterator[str]:
    def row(title: str, cells: Iterator[object]) -> str:
        return f"{title:<24}" + "".join(f"{cell!s:>20}" for cell in cells)

    yield row("", iter(names))
    for title, figure in _FIGURES.items():
        yield row(title, map(figure, summaries))
    for user in list(summaries[0].shares)[:_TOP_SHARES]:
        yield row(f"Share of {user}", (f"{s.shares.get(user, 0):.1%}" for s in summaries))
    for name, summary in zip(names, summaries, strict=True):
        yield from (f"{name} refused {n:,}: {cause}" for cause, n in summary.refused.items())
        yield from ("", f"Mean wait by time of submission, with {name}")
        yield from _chart(summary.mean_wait_by_period_s)


def _chart(values: list[float]) -> Iterator[str]:
    top, steps = max(values) or 1, len(_BARS) - 1
    heights = [round(value / top * _CHART_ROWS * steps) for value in values]
    for row in reversed(range(_CHART_ROWS)):
        bars = (_BARS[min(max(height - row * steps, 0), steps)] for height in heights)
        yield f"{short(round(top * (row + 1) / _CHART_ROWS)):>12} │{''.join(bars)}"
