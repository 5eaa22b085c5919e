"""What the tools that drive Slurm send, and the rules by which they read the answers.

First come the tools that are not installed for `make test-clients`. Then come the forms that other
tools rely on, one to a row.
"""

import json
import re
import shlex
import subprocess
import time
from datetime import datetime

import pytest

from harness.cluster import LAB, PATIENT_LAB, UNTIL_GO, eventually, is_alive, needs_root

UNIT, RECORD = "\x1f", "\x1e"


def script(directives, body, shell="/bin/bash"):
    return "".join([f"#!{shell}\n", *(f"#SBATCH {line}\n" for line in directives), f"{body}\n"])


def submit_file(cluster, directives, body):
    """As tools do that read both streams together, and allow nothing else in them."""
    (cluster.workdir / "job.sh").write_text(script(directives, body))
    return re.fullmatch(r"Submitted batch job (\d+)", cluster.run("sbatch job.sh 2>&1"))[1]


def submit_input(cluster, options, text, **more):
    return cluster.run(f"printf %s {shlex.quote(text)} | sbatch {options}", **more)


# Nextflow


def nextflow_states(lab, options):
    lines = lab.run(f"squeue --noheader -o '%i %t' -t all {options}").splitlines()
    return dict(line.split(" ") for line in lines)


def test_nextflow_runs_a_task_and_is_warned_of_its_limit(lab):
    # Nextflow asks for 30 s of warning. With 60, it is due as soon as the limit is a minute.
    directives = ["-J nf-align_(1)", "-o task.log", "--no-requeue", "--signal B:USR2@60", "-c 2"]
    directives += ["-t 00:10:00", "--mem 2048M", "-p normal", "-A lab"]
    body = "trap 'echo warned >&2; exit 140' USR2; echo $SLURM_MEM_PER_NODE; sleep 300 & wait"
    job = submit_file(lab, directives, body)
    assert lab.read("task.log") == "2048"
    assert nextflow_states(lab, "-p normal -u $(id -un)")[job] == "R"
    lab.run(f"scontrol update job={job} TimeLimit=1")
    assert lab.finish(job) == "FAILED|140:0"
    assert lab.read("task.log") == "2048\nwarned"
    assert nextflow_states(lab, "--only-job-state")[job] == "F"


def test_nextflow_follows_and_cancels_the_tasks_of_an_array(lab):
    text = script(["--array 0-2", "--mem-per-cpu 100M", "-o /dev/null"], UNTIL_GO)
    job = submit_input(lab, "2>&1", text).removeprefix("Submitted batch job ")
    lab.run(f"scancel {job}_0 {job}_2")
    expected = {f"{job}_0": "CA", f"{job}_1": "R", f"{job}_2": "CA"}
    eventually(lambda: expected.items() <= nextflow_states(lab, "-u $(id -un)").items())


# Open OnDemand

OOD_QUEUE = """Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes EndTime Dependency
    Feature ArrayJobID GroupName GroupID OverSubscribe Sockets JobArrayID Cores Name Threads Comment
    ArrayTaskID TimeLimit TimeLeft MinMemory TimeUsed ReqNodes NodeList Command Contiguous QOS
    Partition PriorityLong Reason StartTime StateCompact State UserName UserID Reservation
    SubmitTime WCKey Licenses ExcNodes CoreSpec Nice SchedNodes SCT WorkDir tres-alloc
    tres-per-node"""
OOD_HISTORY = """User Group JobId JobName Elapsed ReqMem AllocCPUS ReqCPUS Timelimit State TotalCPU
    MaxRSS Partition Submit Start End ReqTRES"""


def ood_queue(lab, options):
    names = OOD_QUEUE.split()
    fields = "".join(f"{name}:{UNIT}," for name in names)
    done = lab.attempt(f"squeue --all --states=all --noconvert -O {fields} {options} -M lab")
    _header, *rows, rest = done.stdout.split(f"{UNIT}\n")
    assert (done.returncode, rest) == (0, "")
    return [dict(zip(names, row.split(UNIT), strict=True)) for row in rows]


def test_open_ondemand_submits_holds_and_lists(lab):
    before = lab.submit("--wrap true")
    options = (
        "-H --no-requeue -D . --mail-user someone --mail-type END -J 'sys/dashboard/a long name' "
        "-i /dev/null -o out -e err -p ialab --begin 2020-01-01T00:00:00 -A lab -t 01:00:00 "
        f"--qos normal --gpus-per-node 1 -n 2 --mem 2G -d afterany:{before},afterok:{before} "
        "--export KEPT --parsable -M lab"
    )
    text = script([], "echo ${KEPT}-${DROPPED}")
    answer = submit_input(lab, options, text, env={"KEPT": "kept", "DROPPED": "dropped"})
    job, cluster = answer.split(";")
    (row,) = ood_queue(lab, f"-u $(id -un) -j {job}")
    expected = {"JobID": job, "Name": "sys/dashboard/a long name", "StateCompact": "PD"}
    expected |= {"Reason": "JobHeldUser", "SchedNodes": "(null)", "TimeLimit": "1:00:00"}
    expected |= {"MinMemory": "2048M", "tres-per-node": "gres/gpu:1", "ArrayTaskID": "N/A"}
    assert (cluster, {name: row[name] for name in expected}) == ("lab", expected)
    assert "mem=2G" in row["tres-alloc"].split(",")

    lab.run(f"scontrol hold {job} -M lab && scontrol release {job} -M lab")
    lab.finish(job)
    assert lab.read("out") == "kept-"
    assert ood_queue(lab, f"-j {job}")[0]["State"] == "COMPLETED"
    assert lab.run(f"scancel {job} -M lab") == ""

    names = OOD_HISTORY.split()
    line = lab.run(
        f"sacct -P --delimiter {UNIT} -n --units G --allocations -o {','.join(names)} "
        f"--state CD,F -j {job} -S 2020-01-01 -E now+1day -M lab"
    )
    past = dict(zip(names, line.split(UNIT), strict=True))
    assert (past["ReqMem"], past["AllocCPUS"], past["State"]) == ("2G", "2", "COMPLETED")


@pytest.mark.parametrize("command", ["squeue -j", "scontrol hold", "scontrol release"])
def test_open_ondemand_knows_a_forgotten_job_by_the_error(lab, command):
    done = lab.attempt(f"{command} 999 -M lab")
    assert done.returncode == 1
    assert "Invalid job id specified" in done.stderr


def test_open_ondemand_describes_the_cluster(lab):
    lab.await_state(lab.submit(f"-w hydra -p ialab -G1 --wrap '{UNTIL_GO}'"), "RUNNING")
    assert lab.run("sinfo '-aho %F/%C' -M lab") == " 1/4/0/5/1/39/0/40"
    gpus = lab.run("sinfo -ahNO nodehost:100,gres:512,gresused:512,statelong -M lab").splitlines()
    assert ["hydra", "gpu:a40:2", "gpu:a40:1(IDX:0)", "mixed"] in map(str.split, gpus)
    nodes = lab.run(f"sinfo -ho {RECORD}%c{UNIT}%n{UNIT}%f -M lab").split(RECORD)
    assert ["8", "n02", "amd,ib\n"] in (node.split(UNIT) for node in nodes)

    for line in lab.run("scontrol show part -o -M lab").splitlines():
        partition = dict(word.split("=", 1) for word in line.split())
        assert all(partition.values())
        assert {"PartitionName", "AllowAccounts", "AllowQos", "TRES"} <= partition.keys()
    users = "sacctmgr -nP show users withassoc format=account,qos where user=root cluster=lab"
    assert lab.run(users) == "root|normal"


# AiiDA

AIIDA_CODES = "itrBuDCRPlMSjV"


def aiida_queue(lab, option):
    fields = "^^^".join(f"%{code}" for code in AIIDA_CODES)
    output = lab.run(f"SLURM_TIME_FORMAT='standard' squeue --noheader -o '{fields}' {option}")
    return [dict(zip(AIIDA_CODES, line.split("^^^"), strict=True)) for line in output.splitlines()]


def aiida_details(lab, job):
    names = "".join(f"{name}," for name in lab.run("sacct --helpformat").split())
    header, first, *_ = lab.run(f"sacct --format={names} --parsable --jobs={job}").splitlines()
    return dict(zip(header.split("|"), first.split("|"), strict=True))


def test_aiida_follows_a_job_to_its_end(lab):
    """The notice of a time limit takes a minute to come, and is in test_jobs.py."""
    directives = ["-H", "--no-requeue", '--job-name="aiida-7"', "--get-user-env", "--nice=5"]
    directives += ["--output=out", "--error=err", "--mail-type=BEGIN", "--mail-type=FAIL"]
    directives += ["--nodes=2", "--ntasks-per-node=2", "--time=1-00:30:00", "--mem=500"]
    job = submit_file(lab, directives, "echo started; sleep 300")
    (held,) = aiida_queue(lab, f"--jobs={job},{job}")
    assert [held[code] for code in "trDClj"] == [
        "PD",
        "JobHeldUser",
        "2",
        "4",
        "1-00:30:00",
        "aiida-7",
    ]
    assert "MailType=BEGIN,FAIL" in lab.run(f"scontrol show job {job}")

    lab.run(f"scontrol release {job}")
    lab.read("out")
    (running,) = aiida_queue(lab, "-u$(id -un)")
    assert [running[code] for code in "itBR"] == [job, "R", "n01", "n[01-02]"]
    submitted, started = (datetime.strptime(running[code], "%Y-%m-%dT%H:%M:%S") for code in "VS")
    assert submitted <= started

    lab.run(f"scancel {job}")
    eventually(lambda: not aiida_queue(lab, f"--jobs={job},{job}"))
    assert aiida_details(lab, job)["State"].startswith("CANCELLED by ")
    assert re.match(r".*cancelled at ", lab.read("err"), re.IGNORECASE)
    assert aiida_queue(lab, "--jobs=999,999") == []


def test_aiida_learns_that_a_job_ran_out_of_memory(lab):
    job = submit_file(lab, ["--requeue", "--mem=50"], "perl -e 'vec($x, 2e8, 8) = 1; sleep 300'")
    lab.finish(job)
    assert aiida_details(lab, job)["State"] == "OUT_OF_MEMORY"
    assert re.match(r".*exceeded.*memory limit", lab.read(f"slurm-{job}.out"), re.IGNORECASE)


# batchspawner


@needs_root
def test_batchspawner_starts_finds_and_stops_a_server(start):
    cluster = start(PATIENT_LAB)
    directives = ["--output=spawner_%j.log", "--job-name=spawner-jupyterhub", "--get-user-env=L"]
    directives += [f"--chdir={cluster.workdir}", "--export=JUPYTERHUB_API_TOKEN,PATH", "--mem=1G"]
    server = 'trap "echo stopped > server; exit" TERM; echo $JUPYTERHUB_API_TOKEN$OTHER > token'
    body = f"trap 'echo shutting down' TERM\nsrun sh -c '{server}; sleep 300 & wait'"
    hub = {"user": "alice", "env": {"JUPYTERHUB_API_TOKEN": "secret", "OTHER": "leaked"}}
    job = submit_input(cluster, "--parsable", script(directives, body), **hub)
    status = f"squeue -h -j {job} -o '%T %B'"
    assert cluster.read("token") == "secret"
    assert cluster.run(status, **hub) == "RUNNING n01"

    cluster.run(f"scancel {job}", **hub)
    assert cluster.read("server") == "stopped"
    eventually(lambda: cluster.run(status, **hub) == "")
    assert "shutting down" in cluster.read(f"spawner_{job}.log")


# batchtools and clustermq


def test_batchtools_tells_waiting_tasks_from_running_ones(lab):
    directives = ["--job-name=chunk", "--output=log_%a", "--error=log_%a", "--time=5", "--ntasks=1"]
    directives += ["--cpus-per-task=1", "--mem-per-cpu=1024", "--mincpus=8", "--partition='debug'"]
    job = submit_file(lab, [*directives, "--array=1-3"], f"echo $SLURM_ARRAY_TASK_ID; {UNTIL_GO}")
    assert lab.read("log_1") == "1"

    def listed(states):
        options = f"--user=$(id -un) --states={states} --noheader --format=%i -r --clusters=lab"
        return lab.run(f"squeue {options}").splitlines()

    assert listed("PD,CF,RF,RH,RQ,SE") == [f"{job}_2", f"{job}_3"]
    assert listed("R,S,CG,RS,SI,SO,ST") == [f"{job}_1"]
    for _ in ("waiting", "ended"):
        assert lab.run(f"scancel --clusters=lab {job}_3 2>&1") == ""
    assert listed("PD") == [f"{job}_2"]


def test_clustermq_cancels_its_workers_by_name(lab):
    directives = ["--job-name=cmq7", "--output=/dev/null", "--mem-per-cpu=4096", "--array=1-2"]
    job = submit_input(lab, "", script(directives, UNTIL_GO, "/bin/sh")).split()[3]
    lab.run("scancel --name cmq7")
    assert {state.split()[0] for state in lab.finish(job, "State").splitlines()} == {"CANCELLED"}


# PRRTE, Open MPI's launcher, which grows by asking for more allocations and shrinks them again

PRRTE_COPIES = {
    "account": "account",
    "partition": "partition",
    "qos": "qos",
    "current_working_directory": "chdir",
    "memory_per_cpu": "mem-per-cpu",
    "memory_per_node": "mem",
    "time_limit": "time",
    "threads_per_core": "threads-per-core",
}


def prrte_record(lab, job):
    (record,) = json.loads(lab.run(f"scontrol show job {job} --json"))["jobs"]
    return record


def prrte_value(field):
    if isinstance(field, str):
        return field
    return field["number"] if field["set"] and not field["infinite"] else ""


def prrte_state(lab, job):
    (state,) = {"RUNNING", "PENDING", "CANCELLED"}.intersection(prrte_record(lab, job)["job_state"])
    return state


def prrte_slots(lab, job):
    record = prrte_record(lab, job)
    nodes, threads = record["job_resources"]["nodes"], prrte_value(record["threads_per_core"]) or 1
    assert list(nodes).index("count") < list(nodes).index("allocation")  # It reads as a stream.
    assert nodes["count"] == len(nodes["allocation"])

    def slots(node):
        cores = [core for socket in node["sockets"] for core in socket["cores"]]
        allocated = sum("ALLOCATED" in core["status"] for core in cores)
        return min(allocated * threads, node["cpus"]["count"])

    return {node["name"]: slots(node) for node in nodes["allocation"]}


def prrte_extends(lab, parent, options):
    """The salloc, which may still be waiting, and the job that its first line names."""
    record = prrte_record(lab, parent)
    values = {option: prrte_value(record[key]) for key, option in PRRTE_COPIES.items()}
    copied = " ".join(f"--{option}={value}" for option, value in values.items() if value != "")
    command = f"salloc --no-shell --exclusive --job-name=prrte {options} {copied}"
    salloc = lab.spawn(command, stderr=subprocess.STDOUT, text=True)
    said = salloc.stdout.readline()
    return salloc, re.fullmatch(r"salloc: (?:Pending|Granted) job allocation (\d+)\n", said)[1]


@pytest.mark.parametrize("memory", ["--mem=100", "--mem-per-cpu=100"])
def test_prrte_extends_its_allocation_and_releases_nodes(lab, memory):
    options = f"-w n01 -n5 -A lab -t 5 --threads-per-core=1 {memory}"
    parent = lab.submit(f"{options} --wrap '{UNTIL_GO}'")
    lab.await_state(parent, "RUNNING")
    assert prrte_slots(lab, parent) == {"n01": 5}

    salloc, job = prrte_extends(lab, parent, "--nodes=2")
    salloc.communicate()
    assert (salloc.returncode, prrte_state(lab, job)) == (0, "RUNNING")
    assert prrte_slots(lab, job) == {"n02": 8, "n03": 8}
    first, second = (prrte_record(lab, each) for each in (parent, job))
    assert all(first[key] == second[key] for key in PRRTE_COPIES)
    lab.run(f"scontrol update job {job} TimeLimit=4")
    start, end = (prrte_value(prrte_record(lab, job)[key]) for key in ("start_time", "end_time"))
    assert end - start == 240

    daemon = f"sh -c 'echo $$ > $SLURMD_NODENAME; {UNTIL_GO}; echo $SLURMD_NODENAME stayed'"
    launch = f"srun --jobid={job} --external-launcher --ntasks-per-node=1 --cpu-bind=none"
    launch += f" --no-kill --kill-on-bad-exit=0 --mpi=none --nodes=2 --ntasks=2 {daemon}"
    daemons = lab.spawn(launch, text=True)
    released, _ = lab.read("n02"), lab.read("n03")
    waiting, later = prrte_extends(lab, parent, "--nodes=1 --nodelist=n02")
    assert prrte_state(lab, later) == "PENDING"

    lab.run(f"scontrol update job {job} ReqNodeList=n03 2>&1", env={"SLURM_JOBID": parent})
    assert prrte_slots(lab, job) == {"n03": 8}
    for shell in ("sh", "csh"):
        (lab.workdir / f"slurm_job_{job}_resize.{shell}").unlink()
    waiting.communicate()
    assert prrte_slots(lab, later) == {"n02": 8}
    assert not is_alive(released)
    lab.go()
    assert daemons.communicate()[0] == "n03 stayed\n"
    assert lab.run(f"scancel {job} 2>&1") == ""
    assert prrte_state(lab, job) == "CANCELLED"


def test_prrte_withdraws_a_request_that_still_waits(lab):
    parent = lab.submit(f"--wrap '{UNTIL_GO}'")
    lab.await_state(parent, "RUNNING")
    salloc, job = prrte_extends(lab, parent, "--nodes=3")
    lab.run(f"scancel {job} 2>&1")
    salloc.communicate()
    assert (salloc.returncode, prrte_state(lab, job)) == (1, "CANCELLED")
    assert re.fullmatch(r"slurm \d+\.\d+\.\d+", lab.run("scontrol --version"))


# Errors that tools act on


@needs_root
def test_refusals_and_outages_are_in_the_words_that_tools_look_for(start):
    cluster = start(f"{LAB}AccountingStorageEnforce=associations,limits\n")
    cluster.run("sacctmgr -i add account lab; sacctmgr -i add user alice account=lab MaxSubmit=1")
    for check in (
        "sacctmgr -n -s list user alice format=account%256",
        "sshare -U --format Account%256 --noheader",
    ):
        assert cluster.run(check, user="alice").split() == ["lab"]
    cluster.submit("-H --wrap true", user="alice")
    for options, words in (("-A other", "Invalid account"), ("", "(job submit limit, user's size")):
        errors = cluster.attempt(f"sbatch {options} --wrap true", user="alice").stderr
        assert "Batch job submission failed: " in errors
        assert words in errors

    cluster.empty_the_queue()
    cluster.shoal("down")
    done = cluster.attempt("squeue -h -j 7 -o '%T %B'")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("slurm_load_jobs error: Unable to contact slurm controller")


# The forms that other tools rely on


@pytest.mark.parametrize(
    ("directives", "fields", "expected"),
    [
        ("--time=90", "%l", "1:30:00"),
        ("--time=1:2:3", "%l", "1:03:00"),
        ('--time="1-2:3:4"', "%l", "1-02:04:00"),
        ("--time=0:4000", "%l", "1:07:00"),
        ("--mem=1048576K", "%m", "1G"),
        ("--mem=512MB", "%m", "512M"),
        ("--mem=4GB", "%m", "4G"),
        ("--mem=2g", "%m", "2G"),
        ("--mem=0", "%m", "0"),
        ("-p ialab --gpus-per-task=1 -n2 --mem-per-gpu=2GB", "%m", "2G"),
        ("-p ialab --gpus=2 --ntasks-per-gpu=1 --cpus-per-gpu=2", "%C", "4"),
        ("-p ialab --gres=gpu:a40:2", "%b", "gres/gpu:a40:2"),
        ("--job-name      'two words'   --wckey=submitit", "%j|%w", "two words|submitit"),
        ("--constraint=(amd)&(ib) --contiguous --nodes=2", "%f %O %D", "(amd)&(ib) 1 2"),
        ("--nodelist=n02 --exclude=n01 --comment rule_a", "%n %x %k", "n02 n01 rule_a"),
        ("-n4 --ntasks-per-core=1 --ntasks-per-socket=2 --hint=nomultithread", "%C", "4"),
        ("--array=0-9%2", "%K", "0-9%2"),
        ("--exclusive", "%%t|%%r", "PD|JobHeldUser"),
    ],
)
def test_directives(lab, directives, fields, expected):
    job = submit_file(lab, ["-H", directives], "true")
    assert lab.run(f"squeue --noheader --format='{fields}' --job '{job}'") == expected


def test_file_name_patterns(lab):
    job = lab.submit("-J name -o '%j %J %N %n %s %t %u %x %%' --wrap 'echo written'")
    assert lab.read(f"{job} {job} n01 0 batch 0 {lab.run('id -un')} name %") == "written"


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ("srun", "n01:0/4 n01:0/4 n02:1/4 n02:1/4"),
        ("srun --overlap --ntasks=2 --nodes=2", "n01:0/2 n02:1/2"),
        ("srun --ntasks 2 --ntasks-per-node 2 --nodelist n02 --nodes 1", "n02:0/2 n02:0/2"),
        ("env -i SLURM_JOB_ID=$SLURM_JOB_ID $(which srun) -n1 --cpu-bind=q --nodes=1", "n01:0/1"),
        (
            "SLURM_CPU_BIND=none srun --ntasks-per-node=1 --kill-on-bad-exit --mpi=none "
            "--nodes=1 --nodelist=n02 --ntasks=1",
            "n02:0/1",
        ),
        (
            "srun --jobid=$SLURM_JOBID --external-launcher --ntasks-per-node=1 --cpu-bind=none "
            "--no-kill --kill-on-bad-exit=0 --ntasks=2",
            "n01:0/2 n02:1/2",
        ),
        ("SLURM_EXTERNAL_LAUNCHER=1 srun -N 2 -n 2 --input none", "n01:0/2 n02:1/2"),
    ],
)
def test_launchers_inside_a_job(lab, launch, expected):
    task = "/bin/sh -c 'echo $SLURMD_NODENAME:$SLURM_NODEID/$SLURM_STEP_NUM_TASKS' -1"
    job = submit_file(lab, ["-N2 --ntasks-per-node=2 -o out"], f"{launch} {task} | sort | xargs")
    assert (lab.finish(job), lab.read("out")) == ("COMPLETED|0:0", expected)


def test_the_variables_that_frameworks_read(lab):
    directives = ["-J train -p ialab -N2 --ntasks-per-node=2 -c2 --gpus=4 --mem=1G -a 3-4%1 -o %a"]
    job = submit_file(lab, directives, "env > script$SLURM_ARRAY_TASK_ID; srun -o task%a-%t env")
    lab.finish(job)
    in_script, in_task = (
        dict(re.findall(r"^SLURM_(\w+)=(.*)", lab.read(name), re.MULTILINE))
        for name in ("script4", "task4-3")
    )
    nodes = "hydra,yodaxico"
    both = {"JOB_ID": job, "JOBID": job, "JOB_NAME": "train", "NTASKS": "4", "NPROCS": "4"}
    both |= {"JOB_NODELIST": nodes, "NODELIST": nodes, "JOB_NUM_NODES": "2", "NNODES": "2"}
    both |= {"TASKS_PER_NODE": "2(x2)", "JOB_CPUS_PER_NODE": "4(x2)", "NTASKS_PER_NODE": "2"}
    both |= {"CPUS_PER_TASK": "2", "CPUS_ON_NODE": "4", "MEM_PER_NODE": "1024", "GPUS": "4"}
    both |= {"ARRAY_JOB_ID": job, "ARRAY_TASK_ID": "4", "ARRAY_TASK_MIN": "3"}
    step = {"PROCID": "3", "LOCALID": "1", "NODEID": "1", "STEP_ID": "0", "STEP_NODELIST": nodes}
    assert {name: in_script.get(name) for name in both} == both
    assert {name: in_task.get(name) for name in both | step} == both | step
    assert ("JOB_GPUS" in in_script, "STEP_GPUS" in in_task) == (True, True)
    assert "STEP_ID" not in in_script  # Or Open MPI would take the script for a task of srun's.


def test_the_queries_of_workflow_managers(lab):
    job = lab.submit("--job-name 1f-2e --export=ALL,K=V /dev/stdin <<< $'#!/bin/sh\\nsrun false'")
    lab.finish(job)
    today, tomorrow = (time.strftime("%F", time.localtime(time.time() + s)) for s in (-60, 86400))
    for query, expected in (
        (
            "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State "
            f"--starttime {today}T00:00 --endtime now --name 1f-2e",
            f"{job}|FAILED",
        ),
        ("squeue '--format=%i|%T' --states=all --noheader --name 1f-2e", f"{job}|FAILED"),
        ("sacct --name=1f-2e --parsable2 --noheader --format=JobName", "1f-2e batch false"),
        (f"sacct -j {job} -n -X -o nodelist%-256", "n01"),
        (f"sacct -X --noheader --format=jobid,state%20 --job '{job},999'", f"{job} FAILED"),
        (f"sacct -nX -o State --parsable2 -j {job} -j 999", "FAILED"),
        (f"sacct -nX -j {job} --format ExitCode -P -S {today} -E {tomorrow}T00:00:00", "1:0"),
        (
            f"squeue -h -O JobArrayID,StateCompact,Reason -t all --me -j {job}",
            f"{job} F NonZeroExitCode",
        ),
        ("sinfo -h -p normal -o '%P %G %l %p %c %m'", "normal* (null) 5-00:00:00 1 8 32000"),
        ("scontrol show config | grep MinJobAge", "MinJobAge = 300 sec"),
        ("scontrol show partition -M lab | head -1", "PartitionName=normal"),
        ("scontrol show hostname 'n[01-02]'", "n01 n02"),
        ("SLURM_NODELIST='n[01-02]' scontrol show hostnames", "n01 n02"),
        ("srun --test-only true 2>&1 | grep -o 'partition .*'", "partition normal"),
        (f"scancel -Q {job} && scancel --clusters=all {job} 999", ""),
    ):
        assert lab.run(query).split() == expected.split(), query
    assert lab.run(f"SLURM_TIME_FORMAT=%s sacct -nPX -o end -j {job}").isdigit()


def test_a_job_that_is_cancelled_while_it_waits_has_a_start_and_an_end(lab):
    lab.run(f"scancel {(job := lab.submit('-H --wrap true'))}")
    record = dict(re.findall(r"(\w+)=(\S*)", lab.run(f"scontrol show job {job}")))
    assert record["JobState"] == "CANCELLED"
    start, end = (datetime.fromisoformat(record[key]) for key in ("StartTime", "EndTime"))
    assert start == end
