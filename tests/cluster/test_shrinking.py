"""A running job gives up nodes, or with --no-kill loses them."""

import time

from harness.cluster import UNTIL_GO, eventually, is_alive

TASK = f"sh -c 'echo $$ > $0$SLURMD_NODENAME; {UNTIL_GO}; echo $0$SLURMD_NODENAME'"


def submit(cluster, options, body):
    (cluster.workdir / "job.sh").write_text(f"#!/bin/bash\n{body}\n")
    return cluster.submit(f"{options} -o out job.sh")


def test_a_script_gives_up_nodes_and_goes_on_with_the_rest(lab):
    body = """scontrol update JobId=$SLURM_JOB_ID NumNodes=2
        . ./slurm_job_${SLURM_JOB_ID}_resize.sh
        srun sh -c 'echo $SLURMD_NODENAME $SLURM_JOB_NODELIST' | sort"""
    job = submit(lab, "-N3 -n6", body)
    assert lab.finish(job, "State,NodeList,NNodes,NCPUS").splitlines() == [
        "RESIZING|n[01-03]|3|6",
        "COMPLETED|n[01-02]|2|5",
    ]
    assert lab.read("out").splitlines() == [
        "To reset Slurm environment variables, execute",
        f"  For bash or sh shells:  . ./slurm_job_{job}_resize.sh",
        f"  For csh shells:         source ./slurm_job_{job}_resize.csh",
        "n01 n[01-02]",
        "n02 n[01-02]",
    ]
    assert lab.read(f"slurm_job_{job}_resize.csh").splitlines() == [
        'setenv SLURM_NODELIST "n[01-02]"',
        'setenv SLURM_JOB_NODELIST "n[01-02]"',
        "setenv SLURM_NNODES 2",
        "setenv SLURM_JOB_NUM_NODES 2",
        'setenv SLURM_JOB_CPUS_PER_NODE "4,1"',
        "unsetenv SLURM_NPROCS",
        "unsetenv SLURM_NTASKS",
        "unsetenv SLURM_TASKS_PER_NODE",
    ]
    assert job in lab.run("sacct -nPX -o JobID -N n03").split()


def test_each_size_is_accounted_for_and_a_step_loses_only_the_tasks_given_up(start):
    cluster = start()
    job = submit(cluster, "-N3 --exclusive", f"srun {TASK} task; echo status $?")
    pids = [cluster.read(f"task{node}") for node in ("n01", "n02", "n03")]
    before = time.time()
    eventually(lambda: time.time() > int(before) + 1)
    refused = cluster.attempt(f"scontrol update job {job} NumNodes=4")
    assert refused.stderr.startswith(
        f"Requested operation not supported on this system for job {job}"
    )
    assert cluster.run(f"scontrol update job {job} NodeList=n03,n01") == ""
    assert cluster.run("squeue -ho '%T %D %C %N'") == "RUNNING 2 16 n[01,03]"
    then = time.strftime("%FT%T", time.gmtime(before))
    assert cluster.run(f"TZ=UTC squeue --at {then} -ho '%D %N'") == "3 n[01-03]"
    assert "ResizeTime=" in cluster.run(f"scontrol show job {job}")
    eventually(lambda: cluster.run("sinfo -hn n02 -p normal -o %t") == "idle")
    assert list(map(is_alive, pids)) == [True, False, True]

    cluster.go()
    cluster.finish(job)
    said = set(cluster.read("out").splitlines())
    assert said >= {"srun: error: n02: task 1: Killed", "taskn01", "taskn03", "status 137"}
    assert "taskn02" not in said
    fields = "Start,End,ElapsedRaw,CPUTimeRAW,TotalCPU"
    first, second = (line.split("|") for line in cluster.finish(job, fields).splitlines())
    assert (first[1], first[4]) == (second[0], "00:00:00")
    used = 24 * int(first[2]) + 16 * int(second[2])
    assert int(first[3]) + int(second[3]) == used >= 24
    assert cluster.run(f"TZ=UTC sacct -nPX -o State -j {job} -E {then}") == "RESIZING"
    report = "sreport -nP -t seconds user top Start=now-1hour End=now Format=Used"
    assert cluster.run(report) == str(used)
    assert f"of {time.strftime('%T', time.gmtime(used))} core" in cluster.run(f"seff {job}")


def test_with_no_kill_a_job_and_a_step_outlive_a_node(start):
    cluster = start()
    body = f"""srun --overlap {TASK} frail 2> frail &
        srun --overlap --no-kill {TASK} hardy; echo status $?; wait
        srun --overlap printenv SLURMD_NODENAME | sort | xargs"""
    job = submit(cluster, "-N3 --no-kill", body)
    frail, _ = (
        [cluster.read(f"{step}{node}") for node in ("n01", "n02", "n03")]
        for step in ("frail", "hardy")
    )
    cluster.run("scontrol update node=n02 state=down reason=fan")
    eventually(lambda: not any(map(is_alive, frail)))
    assert cluster.read("out") == "srun: error: Node failure on n02"
    cluster.go()
    assert cluster.finish(job, "State,NodeList").split() == [
        "RESIZING|n[01-03]",
        "COMPLETED|n[01,03]",
    ]
    _, *earlier, status, nodes = cluster.read("out").splitlines()
    assert (sorted(earlier), status, nodes) == (["hardyn01", "hardyn03"], "status 1", "n01 n03")
