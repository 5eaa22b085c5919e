"""What the transcripts do not reach: hints, limits, hostile text and the site commands."""

import json
import shlex

import pytest

from harness.cluster import LAB, UNTIL_GO, eventually, needs_root
from shoal_submit.catalogue import COMMANDS
from shoal_submit.fields import nodes, queue


def on_a_terminal(lab, command):
    return lab.run(f'script -qec "{command}" /dev/null')


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (
            "sbatch -c9 --wrap true",
            "hint: asked for 9 CPUs per task; the largest node in normal has 8",
        ),
        ("sbatch --reboot --wrap true", "--reboot is not supported"),
        ("srun --no-allocate true", "--no-allocate is not supported"),
        ("salloc --reboot true", "--reboot is not supported"),
        ("SBATCH_TIMELIMIT=soon sbatch --wrap true", "from the variable SBATCH_TIMELIMIT"),
        ("printf '#!/bin/sh\\n#SBATCH --mem = 4G\\n' | sbatch", "on line 2 of the script"),
        ("sbatch -w 'n[1-999999999]' --wrap true", "at most 262,144 hosts"),
        ("scontrol show hostnames 'n[1-999999999]'", "at most 262,144 hosts"),
        ("sbatch -a 1-999999999 --wrap true", "at most 4,000,000"),
        ("scontrol show job 999 --json", "Invalid job id specified"),
        ("scontrol --json show nodes", "only jobs are shown as JSON"),
        ("sbatch /dev/zero", "the limit is 4 MiB"),
        ("sbatch --mail-user='-oQ/tmp' --wrap true", "not a user name or a mail address"),
        ("sbatch -M elsewhere --wrap true", "this cluster is lab"),
        ("scancel -u $(id -un) ''", "an empty word"),
        ("squeue -o %999999999i", "the widest is 4096"),
        ("sacct -u $(id -un) '|' tail -1", "invalid option"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(lab, command, words):
    done = lab.attempt(command)
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert words in done.stderr
    assert lab.run("squeue -h") == ""


def test_advice_on_success_is_for_terminals_only(lab):
    job = lab.submit(f"--wrap '{UNTIL_GO}'")
    lab.await_state(job, "RUNNING")
    assert lab.attempt(f"scontrol hold {job}").stderr == ""
    assert "scontrol suspend" in on_a_terminal(lab, f"scontrol hold {job}")
    assert "afterany" in on_a_terminal(lab, f"sbatch -d after:{job}:+5 --wrap true")


def test_a_jobs_text_stays_text(lab):
    name = "x'); DROP TABLE shoal.jobs; --\x1b[2J\n%s{command}"
    job = lab.submit('-H -J "$NAME" --comment="$NAME" --wrap true', env={"NAME": name})
    views = f'squeue -o "%j %k" -n "$NAME"; sq; sacct -P -o JobName -j {job}; sshow {job}'
    shown = lab.run(views, env={"NAME": name})
    assert "\x1b" not in shown
    assert shown.count(r"--\x1b[2J\n%s{command}") == 7


def test_every_field_shows_and_sorts_jobs_in_every_state(lab):
    failed = lab.submit("-p ialab -G1 --mem-per-gpu=1G -L matlab --wrap false")
    lab.await_state(failed, "FAILED")
    array = lab.submit(f"-a 1-9%2 --wrap '{UNTIL_GO}'")
    lab.run(f"scancel {(cancelled := lab.submit('-H --wrap true'))}")
    ours = f"-j {failed},{array},{cancelled}"  # Other tests' jobs may have a bar in their text.
    for command, fields in ((f"squeue -t all {ours}", queue.FIELDS), ("sinfo", nodes.FIELDS)):
        names = [field.names[-1] for field in fields]
        lines = lab.run(f"{command} -O '{':|,'.join(names)}:' -S {','.join(names)}").splitlines()
        assert {line.count("|") for line in lines} == {len(names) - 1}
    lines = lab.run(f"sacct {ours} -p -o $(sacct -e | xargs | tr ' ' ,),").splitlines()
    assert len({line.count("|") for line in lines}) == 1


def test_filters(lab):
    running = lab.submit(f"-J f1 -w n02 -A acct -L matlab -C 'amd&ib' -t 5 --wrap '{UNTIL_GO}'")
    waiting = lab.submit("-J f2 -p Llong,normal -q low -b now+1day -n2 -t 9 --wrap true")
    lab.await_state(running, "RUNNING")
    for options, expected in (
        ("-w n02", running),
        ("-A acct", running),
        ("-L matlab", running),
        ("-p Llong", waiting),
        ("-q low", waiting),
        ("--start", waiting),
        ("--notme", ""),
    ):
        assert lab.run(f"squeue -h -o %i {options}") == expected, options
    for options, expected in (
        ("", running),
        ("-s R", running),
        ("-s PD -S now -E now+2days -I 2", waiting),
        ("-E now+2days -N n02 -C ib -k 5", running),
        ("-S now-2days -E now-1day", ""),
    ):
        assert lab.run(f"sacct -nPX -o JobID --name f1,f2 {options}") == expected, options


def test_a_long_listing_is_whole_and_in_order(lab):
    array = lab.submit("-H -a 1-30000 --wrap true")
    assert lab.run("squeue -hr -o %K").split() == [str(task) for task in range(1, 30001)]
    assert lab.run(f"squeue -h -o %i -j {array}_7,{array}_[9-11]") == f"{array}_[7,9-11]"
    assert lab.run("squeue -hr | head -1 | wc -l") == "1"


def test_iterate_repeats(lab):
    assert lab.run("sinfo -h -i 1 -p debug -o %P | head -3").split() == ["debug", "debug"]


def test_times_follow_the_callers_zone(lab):
    job = lab.submit("--begin=2099-01-01T10:00 --wrap true", env={"TZ": "Asia/Tokyo"})
    assert lab.run(f"TZ=UTC0 squeue -h -o %S -j {job}") == "2099-01-01T01:00:00"


def test_stail_follows_a_job_from_before_it_starts_to_its_end(lab):
    job = lab.submit(f"-H --wrap 'echo one; {UNTIL_GO}; echo two; echo three'")
    with lab.spawn(f"stail -f {job}", text=True) as follower:
        lab.run(f"scontrol release {job}")
        assert follower.stdout.readline() == "one\n"
        lab.go()
        assert (follower.stdout.read(), follower.wait()) == ("two\nthree\n", 0)
    assert lab.run(f"serror -n 2 {job}") == "two\nthree"


@pytest.mark.parametrize("command", ["sq", "sfree"])
def test_colour_is_for_terminals_only(lab, command):
    assert "\x1b[" in on_a_terminal(lab, command)
    assert "\x1b" not in lab.run(command)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(lab, command):
    usage, *lines = lab.run(f"{command} --help").splitlines()
    assert usage.startswith(f"Usage: {command}")
    assert max(map(len, lines)) <= 100
    assert all(
        f"  {command} {example}" in "\n".join(lines) for example in COMMANDS[command].examples
    )


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_examples_in_help_can_be_parsed(command):
    for example in command.examples:
        assert any(command.parse(shlex.split(example))), example


@pytest.fixture
def stepping(lab):
    """A job on two nodes that runs a limited step on both, and then another on the second."""
    steps = (
        f"srun -J both -t 5 --exact -n2 sh -c 'touch up; {UNTIL_GO}' & "
        "until [ -e up ]; do sleep 0.05; done; "
        f"srun -J also --exact -n1 -w n02 sh -c '{UNTIL_GO}'"
    )
    job = lab.submit(f"-N2 --ntasks-per-node=2 -t 30 --wrap {shlex.quote(steps)}")
    eventually(lambda: len(lab.run("squeue -hs").splitlines()) == 3)
    return job


def test_squeue_lists_steps_with_the_script_last(lab, stepping):
    assert lab.run("squeue -hs -o '%i %j %l %A %N'").splitlines() == [
        f"{stepping}.0 both 5:00 2 n[01-02]",
        f"{stepping}.1 also UNLIMITED 1 n02",
        f"{stepping}.batch batch UNLIMITED 1 n01",
    ]
    for options, expected in (
        ("-s -S -i", "batch also both"),
        ("-s -S j", "also batch both"),
        ("-s -w n02", "both also"),
        (f"-s {stepping}.1,{stepping}.batch", "also batch"),
        ("-s -j 999", ""),
    ):
        assert lab.run(f"squeue -h -o %j {options}").split() == expected.split(), options
    assert lab.run(f"sacct -nP -o Timelimit -j {stepping}") == "00:30:00\n\n00:05:00"
    every_field = ",".join(name for name in queue.STEP_FIELDS if not name.startswith("%"))
    assert len(lab.run(f"squeue -hs -O {every_field} -S {every_field}").splitlines()) == 3


def test_scontrol_shows_steps(lab, stepping):
    records = lab.run("scontrol -o show steps").splitlines()
    assert [record.split()[0] for record in records] == [
        f"StepId={stepping}.{step}" for step in ("batch", 0, 1)
    ]
    assert lab.run(f"scontrol show step {stepping}.0").splitlines()[1:4] == [
        "   State=RUNNING Partition=normal NodeList=n[01-02]",
        "   Nodes=2 CPUs=2 Tasks=2 Name=both Network=(null)",
        "   TRES=cpu=2,mem=4000M,node=2",
    ]
    missing = lab.attempt(f"scontrol show step {stepping}.9")
    assert (missing.returncode, missing.stdout) == (1, f"Job step {stepping}.9 not found\n")
    assert "Invalid job id specified" in lab.attempt("scontrol show step 999").stderr
    lab.go()
    lab.finish(stepping)
    assert lab.run("scontrol show step") == "No job steps in the system"


def test_nodes_show_the_reservations_that_they_are_in(start):
    cluster = start()
    for words in (
        "m nodes=n[01-03] flags=maint starttime=now",
        "r nodes=hydra starttime=now",
        "later nodes=yodaxico starttime=now+1day",
    ):
        cluster.run(f"scontrol create res reservationname={words} duration=9 users=$(id -un)")
    job = cluster.submit(f"--reservation=m -t 5 -w n01 --wrap '{UNTIL_GO}'")
    cluster.await_state(job, "RUNNING")
    cluster.run("scontrol update node=n02 state=drain reason=fan")
    assert cluster.run("sinfo -Nh -p normal,ialab -O NodeHost:9,StateCompact:7,StateComplete:") == (
        "hydra    resv   idle+reserved\n"
        "n01      mix$   mixed+maintenance+reserved\n"
        "n02      drain$ idle+drain+maintenance+reserved\n"
        "n03      maint  idle+maintenance+reserved\n"
        "yodaxico idle   idle"
    )
    assert " State=IDLE+MAINTENANCE+RESERVED " in cluster.run("scontrol -o show node n03")
    assert cluster.run("sinfo -h -t maint -o %N") == "n[01-03]"


def test_jobs_as_json(lab):
    assert json.loads(lab.run("squeue --json"))["jobs"] == []
    killed = lab.submit("-N2 --mem=1G -t 5 --wrap 'kill -9 $$'")
    array = lab.submit("-H -a 1-9%2 -J 'a \"b\"' --wrap true")
    lab.finish(killed)

    (job,) = json.loads(lab.run(f"scontrol show job {killed} --json"))["jobs"]
    assert (job["job_id"], job["job_state"]) == (int(killed), ["FAILED"])
    assert job["time_limit"] == {"set": True, "infinite": False, "number": 5}
    assert (job["memory_per_node"]["number"], job["memory_per_cpu"]["set"]) == (1024, False)
    assert job["exit_code"]["signal"]["name"] == "KILL"
    assert job["job_resources"]["nodes"]["list"] == "n[01-02]"

    ended, waiting = json.loads(lab.run(f"squeue --json -t all -S i -j {killed},{array}"))["jobs"]
    assert ended == job
    assert (waiting["name"], waiting["array_task_string"]) == ('a "b"', "1-9%2")


def test_reconfigure_takes_a_good_file_and_names_the_line_of_a_bad_one(start):
    cluster = start()
    cluster.conf.write_text(f"Bogus=1\n{LAB}")
    assert "slurm.conf:1: unknown key Bogus" in cluster.attempt("scontrol reconfig").stderr
    cluster.conf.write_text(f"{LAB}NodeName=new RealMemory=9000\nPartitionName=more Nodes=new\n")
    cluster.run("scontrol reconfig")
    assert cluster.finish(cluster.submit("-p more --wrap true"), "NodeList") == "new"
    cluster.run("scontrol update part=more State=DOWN; scontrol update node=new Features=x")
    assert cluster.run("sinfo -h -p more -o '%a %f'") == "down x"


@needs_root
def test_a_hidden_partition_hides_others_jobs_but_never_ones_own(start):
    cluster = start(f"{LAB}PartitionName=secret Nodes=n01 Hidden=YES\n")
    job = cluster.submit("-H -p secret --wrap true", user="alice")
    eventually(lambda: cluster.run("squeue -h -o %i", user="alice") == job)
    assert [cluster.run(f"squeue -h -o %i {all_}", user="bob") for all_ in ("", "-a")] == ["", job]
    assert "secret" not in cluster.run("sinfo", user="alice")
