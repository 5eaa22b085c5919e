import json

import pytest
from typer.testing import CliRunner

from shoal_cli.main import app

CONF = "NodeName=n[1-4]\nPartitionName=all Nodes=ALL Default=YES\nPriorityType=priority/basic\n"


def job(submit, run, cpus, limit, user):
    return f"1 {submit} -1 {run} -1 -1 -1 {cpus} {limit} -1 1 {user} -1 -1 -1 -1 -1 -1\r\n"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "backfill.conf").write_text(CONF)
    (tmp_path / "plain.conf").write_text(f"{CONF}SchedulerType=sched/builtin")
    lines = [
        job(0, 600, 3, 600, 1),
        job(0, 60, 4, 60, 2),
        job(0, 300, 1, 300, 2),
        job(0, 1, 9, 1, 3),
    ]
    (tmp_path / "trace.swf").write_text("\ufeff; A comment\n\n" + "".join(lines))
    return lambda words: CliRunner().invoke(app, ["simulate", *words.split()])


def test_two_configurations_are_compared(simulate):
    words = "--conf backfill.conf --conf plain.conf --swf trace.swf"
    backfill, plain = json.loads(simulate(f"{words} --json").stdout)
    assert (backfill["mean_wait_s"], backfill["max_wait_s"]) == (200, 600)
    assert (plain["mean_wait_s"], plain["max_wait_s"]) == (420, 660)
    assert backfill["utilisation"] == pytest.approx(2340 / (4 * 660), abs=1e-4)
    assert backfill["shares"]["user1"] == pytest.approx(1800 / 2340, abs=1e-4)
    report = simulate(words).stdout
    assert "Mean wait 3:20 7:00" in " ".join(report.split())
    assert "refused 1: More processors" in report
    assert "█" in report


def test_a_trace_needs_no_accounts(simulate, tmp_path):
    strict = (
        CONF.replace("YES", "YES AllowAccounts=physics") + "AccountingStorageEnforce=limits,qos"
    )
    (tmp_path / "strict.conf").write_text(strict)
    assert json.loads(simulate("--conf strict.conf --swf trace.swf --json").stdout)["jobs"] == 3


def test_a_bad_line_is_named(simulate, tmp_path):
    (tmp_path / "bad.swf").write_text(f"{job(0, 1, 1, 1, 1)}1 2 3\n")
    done = simulate("--conf plain.conf --swf bad.swf")
    assert done.exit_code == 1
    assert "bad.swf: line 2: it has 3 fields" in done.output
