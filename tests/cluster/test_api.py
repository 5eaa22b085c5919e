"""The Python API, on a real cluster."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import REPOSITORY, SHOAL, UNTIL_GO
from shoal import Batch, Cluster, JobState, ShoalError


@pytest.fixture
def api(lab, monkeypatch):
    monkeypatch.chdir(lab.workdir)
    return Cluster(lab.root / "submit.sock")


def test_each_kind_of_batch_runs_with_its_options_and_the_programs_environment(
    api, lab, monkeypatch
):
    monkeypatch.setenv("SET_LATE", "seen")
    (script := lab.workdir / "fit.sh").write_text(
        '#!/bin/sh\r\n#SBATCH -c3\r\necho "$1" $SLURM_CPUS_ON_NODE\r\n'
    )
    ids = api.submit_many(
        [
            Batch("echo $SET_LATE; exit 3", output="0"),
            Batch(["echo", "$HOME; two  words"], output="1", name="é"),
            Batch(script, arguments=["a b"], output="2"),
            Batch(script, cpus=2, output="3"),
            Batch("#!/bin/sh\necho ${SET_LATE:-unset}", output="4", options=["--export=NIL"]),
        ]
    )
    jobs = api.wait(*ids)
    assert [lab.read(name) for name in "01234"] == [
        "seen",
        "$HOME; two  words",
        "a b 3",
        " 2",
        "unset",
    ]
    assert [job.name for job in jobs] == ["wrap", "é", "fit.sh", "fit.sh", "sbatch"]
    assert (jobs[0].state, jobs[0].exit_code, jobs[0].succeeded) == (JobState.FAILED, 3, False)
    assert jobs[1].submitted_at <= jobs[1].started_at <= jobs[1].ended_at
    assert "exit 3" in lab.run(f"scontrol write batch_script {ids[0]} -")


def test_many_jobs_each_run_their_own_command(api, lab):
    ids = api.submit_many(
        Batch(f"echo {n} $SLURM_JOB_ID >> ran", output=os.devnull) for n in range(230)
    )
    assert all(job.succeeded for job in api.wait(*ids))
    assert sorted(lab.read("ran").splitlines()) == sorted(f"{n} {job}" for n, job in enumerate(ids))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (Batch("true", partition="nowhere"), "Invalid partition name"),
        (Batch("true", options=["--time=soon"]), "Invalid --time"),
        (Batch("true", options=["--wait"]), "not an option that the API can pass on"),
        (Batch("#!/bin/sh\n#SBATCH --nonsense\n"), "nonsense"),
        (Batch(["echo", "x\0y"]), "NUL"),
        (Batch("true", output="a\0b"), "NUL"),
    ],
)
def test_submission_stops_at_the_first_refusal_and_says_what_was_taken(api, bad, cause):
    held = Batch("true", options=["--hold"])
    with pytest.raises(ShoalError, match=cause) as refusal:
        api.submit_many([*[held] * 120, bad, *[held] * 120])
    assert list(refusal.value.submitted) == [job.id for job in api.queue()]
    assert len(refusal.value.submitted) == 120


def test_tasks_are_awaited_and_cancelled_one_by_one(api):
    array = api.submit(Batch(f"test $SLURM_ARRAY_TASK_ID = 1 || {{ {UNTIL_GO}; }}", array="1-9%2"))
    assert [(job.task, job.succeeded) for job in api.wait(f"{array}_1")] == [(1, True)]
    with pytest.raises(TimeoutError):
        api.wait(array, timeout_s=0.05)
    api.cancel(f"{array}_9")
    assert [job.state for job in api.wait(f"{array}_9")] == [JobState.CANCELLED]
    api.cancel(array)
    assert all(job.finished for job in api.wait(array))
    assert api.queue() == []
    with pytest.raises(ShoalError, match="there is no job 999999"):
        api.wait(array, 999999)


def test_following_and_waiting_go_on_through_restarts(start, monkeypatch):
    cluster = start()
    monkeypatch.chdir(cluster.workdir)
    api = Cluster(cluster.root / "submit.sock")
    following = api.follow(job := api.submit(Batch(UNTIL_GO)))
    assert [next(following).type for _ in range(2)] == ["job.submitted", "job.started"]
    with ThreadPoolExecutor() as pool:
        rest, waiting = pool.submit(list, following), pool.submit(api.wait, job)
        for part in ("accounting", "submit"):
            cluster.run("squeue")
            cluster.kill(part)
        cluster.go()
    assert [event.type for event in rest.result()] == [
        "job.script_exited",
        "jobs.ending",
        "job.node_vacated",
    ]
    assert waiting.result()[0].succeeded


def test_with_no_cluster_there_is_an_error_and_no_empty_list(tmp_path):
    with pytest.raises(ShoalError, match=f"no cluster is running here.*{tmp_path}/submit.sock"):
        Cluster(tmp_path / "submit.sock").queue()


def test_a_job_names_just_itself_though_it_has_its_arrays_id(api):
    array = api.submit(Batch(UNTIL_GO, array="0-2"))
    last = api.jobs(array)[-1]
    assert (last.id, last.label) == (array, f"{array}_2")
    api.cancel(last)
    assert [job.state for job in api.wait(last)] == [JobState.CANCELLED]
    assert [job.task for job in api.queue()] == [0, 1]


def test_a_dependency_may_be_one_id_or_waiting_tasks(api, lab):
    array = api.submit(Batch("true", array="1-2", options=["--hold"]))
    [waiting] = api.jobs(array)
    assert waiting.label == f"{array}_[1-2]"
    for after, named in [(array, [""]), (str(array), [""]), (waiting, ["1", "2"])]:
        job = api.submit(Batch(["cat", lab.workdir], after_ok=after))
        assert re.findall(rf"{array}_?(\d*)", lab.run(f"squeue -h -o %E -j {job}")) == named


@pytest.mark.parametrize("task", [1, 2])
def test_following_a_task_gives_only_its_own_events(api, lab, task):
    script = f"test $SLURM_ARRAY_TASK_ID != 0 || {{ {UNTIL_GO}; }}; exit $SLURM_ARRAY_TASK_ID"
    array = api.submit(Batch(script, array="0-2%2"))
    events = list(api.follow(f"{array}_{task}"))
    assert (events[0].type, events[-1].type) == ("job.submitted", "job.node_vacated")
    assert [each.fields["exit"]["code"] for each in events if "exit" in each.fields] == [task]


@pytest.mark.parametrize("nothing", ["", " ", []])
def test_a_batch_with_nothing_to_run_is_refused(nothing):
    with pytest.raises(ValueError, match="something to run"):
        Batch(nothing)


def test_the_manuals_example_runs_on_a_default_cluster(folder):
    example = (REPOSITORY / "docs/python.md").read_text().split("```")[1].removeprefix("python")
    argv = [SHOAL, "run", sys.executable, "-c", example]
    assert "failed: ['4_1', '4_2']" in subprocess.check_output(argv, cwd=folder, text=True)
