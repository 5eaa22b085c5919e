"""Processes: how they start, what they are given, and how they end."""

import os
import signal
from pathlib import Path

import pytest

from harness.cluster import LAB, PATIENT_LAB, UNTIL_GO, eventually, is_alive, needs_root


def executable(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@pytest.mark.long
def test_a_time_limit_is_a_warning_then_term_then_kill(lab):
    executable(
        lab.workdir / "job.sh",
        "#!/bin/bash\ntrap 'echo warned' USR1\ntrap 'echo termed' TERM\n"
        "while :; do sleep 0.05; done 2>/dev/null\n",
    )
    job = lab.submit("-t 1 --signal=B:USR1@55 -o out job.sh")
    with_step = lab.submit("-o /dev/null --wrap 'srun -t 1 sleep 300; true'")
    assert lab.read("out") == "warned"
    lab.await_state(job, "TIMEOUT", timeout_s=120)
    assert lab.finish(job, "State,Reason") == "TIMEOUT|TimeLimit"
    assert lab.run(f"sacct -nP -o ExitCode -j {job}.batch") == "0:9"
    _, notice, reaction = lab.read("out").splitlines()
    assert (notice.endswith("DUE TO TIME LIMIT ***"), reaction) == (True, "termed")
    assert lab.finish(with_step) == "COMPLETED|0:0"
    assert lab.run(f"sacct -nP -o State -j {with_step}.0") == "TIMEOUT"


def test_a_job_is_completing_and_keeps_its_cpus_until_its_processes_are_gone(start):
    cluster = start(PATIENT_LAB)
    stubborn = f"(trap '' TERM; setsid sh -c 'echo \\$\\$ > pid; {UNTIL_GO}' &)"
    job = cluster.submit(f'-p debug -n8 --wrap "{stubborn}; until [ -s pid ]; do sleep 0.05; done"')
    following = cluster.submit("-p debug --wrap true")
    cluster.await_state(job, "COMPLETING")
    assert (cluster.state(following), cluster.run("sinfo -hp debug -o %t")) == ("PENDING", "comp")
    cluster.go()
    assert cluster.finish(following) == cluster.finish(job) == "COMPLETED|0:0"
    assert not is_alive(int(cluster.read("pid")))


def test_suspend_stops_every_process_and_resume_lets_them_go(lab):
    job = lab.submit("--wrap 'setsid sleep 300 & echo $! > pid; wait'")
    pid = int(lab.read("pid"))
    lab.run(f"scontrol suspend {job}")
    eventually(lambda: process_state(pid) == "T")
    assert lab.state(job) == "SUSPENDED"
    lab.run(f"scontrol resume {job}")
    eventually(lambda: process_state(pid) == "S")


def test_a_job_starts_clean_with_its_submitters_limits(lab):
    script = (
        "ls /proc/self/fd; grep -E 'Sig(Ign|Blk)' /proc/self/status; ulimit -Sn; env | grep -c NATS"
    )
    executable(lab.workdir / "job.sh", f"#!/bin/bash\n{script}\n")
    lab.attempt("ulimit -Sn 123; sbatch -W -o out job.sh")
    nothing = "0" * 16
    expected = f"0 1 2 3 SigBlk: {nothing} SigIgn: {nothing} 123 0"
    # make leaves signal 32 ignored. It is glibc's own, and no program can change it.
    assert " ".join(lab.read("out").split()).replace("80000000 123", "00000000 123") == expected


def test_a_job_sees_nothing_of_the_job_that_submitted_it(lab):
    inner = "sbatch -W -o inner --wrap 'env > inner.env'"
    lab.run(f'MINE=kept sbatch -W -p ialab -a 3 -n2 -c2 --gres=gpu:1 --mem=1G --wrap "{inner}"')
    names = {line.partition("=")[0] for line in lab.read("inner.env").splitlines()}
    stale = {"SLURM_ARRAY_TASK_ID", "SLURM_NTASKS", "SLURM_CPUS_PER_TASK", "SLURM_MEM_PER_NODE"}
    assert {"MINE", "SLURM_JOB_ID"} <= names
    assert not names & {*stale, "CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE"}


def test_names_and_values_need_not_be_utf8(lab):
    lab.run(
        r"""mkdir $'caf\xe9'; cd $'caf\xe9'; V=$'\xff' sbatch -W -o out --wrap 'printf %s "$V"'"""
    )
    assert Path(os.fsdecode(bytes(lab.workdir) + b"/caf\xe9/out")).read_bytes() == b"\xff"


def test_a_missing_interpreter_fails_the_job_and_says_why(lab):
    job = lab.run("printf '#!/no/such\\n' | sbatch --parsable -o out")
    assert lab.finish(job, "State,Reason") == "FAILED|JobLaunchFailure"
    assert "#!/no/such: No such file or directory" in lab.read("out")


def test_lmods_ml_works_in_a_job(lab):
    (lab.workdir / "modules").mkdir()
    (lab.workdir / "modules/tool.lua").write_text('setenv("TOOL", "loaded")\n')
    executable(lab.workdir / "job.sh", "#!/bin/bash\nml tool; echo $TOOL\n")
    login = ". /usr/share/lmod/lmod/init/bash; unset BASH_ENV; export MODULEPATH=$PWD/modules"
    lab.run(f"{login}; sbatch -W -o out job.sh", env={"HOME": str(lab.workdir)})
    assert lab.read("out") == "loaded"


def test_site_hooks_run_around_the_script(start, folder):
    note = f'#!/bin/sh\necho "$SLURM_SCRIPT_CONTEXT $SLURMD_NODENAME" >> {folder}/hooks\n'
    exports = '#!/bin/sh\necho "export SCRATCH=/scratch/$SLURM_JOB_ID"; echo "print welcome"\n'
    hook, task_prolog = executable(folder / "hook", note), executable(folder / "task", exports)
    cluster = start(f"Prolog={hook}\nEpilog={hook}\nTaskProlog={task_prolog}\n{LAB}")
    job = cluster.submit(f"-W -N2 -o out --wrap 'echo $SCRATCH; echo script >> {folder}/hooks'")
    assert cluster.read("out") == f"welcome\n/scratch/{job}"
    order = (folder / "hooks").read_text().splitlines()
    assert order[:3] == ["prolog_slurmd n02", "prolog_slurmd n01", "script"]
    assert sorted(order[3:]) == ["epilog_slurmd n01", "epilog_slurmd n02"]


def test_a_scripts_task_epilog_runs_in_its_folder_and_keeps_only_its_stderr(start, folder):
    hook = '#!/bin/sh\necho lost; echo "$SLURM_SCRIPT_CONTEXT $PWD" >&2\n'
    cluster = start(f"TaskEpilog={executable(folder / 'hook', hook)}\n{LAB}")
    cluster.finish(cluster.submit("-o out --wrap 'echo script'"))
    assert cluster.read("out") == f"script\nepilog_task {cluster.workdir}"


def test_a_hook_keeps_the_agents_umask_after_a_job_with_another(start, folder):
    hook = executable(folder / "hook", f"#!/bin/sh\numask >> {folder}/masks\n")
    cluster = start(f"Prolog={hook}\nEpilog={hook}\n{LAB}")
    job = cluster.run("umask 073; sbatch --parsable -W -o out --wrap umask")
    assert (cluster.finish(job), cluster.read("out")) == ("COMPLETED|0:0", "0073")
    agents = Path(f"/proc/{cluster.pid('agent')}/status").read_text().partition("Umask:")[2]
    assert (folder / "masks").read_text().split() == agents.split()[:1] * 2


@pytest.mark.parametrize(
    "command",
    [
        "sbatch -QW -o out job.sh",
        "srun -o out ./job.sh",
        "srun --task-epilog=/bin/true -o out ./job.sh",
    ],
)
def test_a_task_is_told_its_own_process_id(lab, command):
    executable(lab.workdir / "job.sh", "#!/bin/sh\necho $$ $SLURM_TASK_PID\n")
    lab.run(command)
    own, told = lab.read("out").split()
    assert own == told


def test_a_crowd_that_ignores_term_is_killed_and_reaped(lab):
    script = 'trap "" TERM; for _ in $(seq 1500); do sleep 300 & done; echo $! > pid; wait'
    job = lab.submit(f"--mem=8G --wrap '{script}'")
    last = int(lab.read("pid"))
    lab.run(f"scancel {job}")
    assert lab.finish(job, "State").startswith("CANCELLED")
    assert not Path(f"/proc/{last}").exists()


def test_a_node_whose_prolog_fails_drains_and_the_job_goes_elsewhere(start, folder):
    failing = '#!/bin/sh\n[ $SLURMD_NODENAME != n01 ] || { echo "/scratch is full" >&2; exit 3; }\n'
    cluster = start(f"Prolog={executable(folder / 'prolog', failing)}\n{LAB}")
    job = cluster.submit("-W --no-requeue --wrap 'echo $SLURMD_NODENAME >> ran'")
    assert (cluster.finish(job), cluster.read("ran")) == ("COMPLETED|0:0", "n02")
    assert (
        cluster.run("sinfo -hR -o '%N %E'") == "n01 Prolog failed (exit status 3): /scratch is full"
    )


def test_a_node_whose_spool_fails_drains_with_the_real_error(start):
    cluster = start()
    (cluster.root / "spool/scripts").rmdir()
    job = cluster.submit("-p debug --wrap true")
    assert "No such file or directory" in eventually(lambda: cluster.run("sinfo -hR -o %E"))
    (cluster.root / "spool/scripts").mkdir()
    cluster.run("scontrol update node=n01 state=resume")
    assert cluster.finish(job) == "COMPLETED|0:0"


def test_setting_a_node_down_kills_its_jobs(start):
    cluster = start()
    job = cluster.submit("--no-requeue -w n01 --wrap 'echo $$ > pid; exec sleep 300'")
    pid = int(cluster.read("pid"))
    cluster.run("scontrol update node=n01 state=down reason=smoke")
    assert cluster.finish(job, "State") == "NODE_FAIL"
    eventually(lambda: not is_alive(pid))


@needs_root
def test_one_user_cannot_read_or_touch_anothers_job(lab):
    script = f"echo $0 $$ $PPID > self; id -un; : secret-script; {UNTIL_GO}"
    job = lab.submit(f"-o out --wrap '{script}'", user="alice", env={"TOKEN": "secret-value"})
    path, pid, supervisor = lab.read("self").split()
    assert lab.read("out") == "alice"
    (lab.workdir / "out").chmod(0o600)
    for command in (
        f"scontrol write batch_script {job} -",
        f"sacct -B -j {job}",
        f"sacct --env-vars -j {job}",
        f"stail {job}",
        f"cat {path}",
        f"cat /proc/{pid}/environ",
        f"scancel {job}",
        f"scancel -b -s USR1 {job}",
        f"scontrol requeue {job}",
        f"scontrol update job={job} comment=mine",
        f"cat {lab.root}/settings.env",
        f"ls {lab.root}/store",
        f"ls {lab.root}/pg",
    ):
        assert lab.attempt(command, user="bob").returncode != 0, command
    shown = f"scontrol show job {job}; sacct -P -o ALL -j {job}; squeue -o %all"
    assert "secret" not in lab.run(shown, user="bob")
    assert "secret-script" in lab.run(shown, user="alice")
    assert lab.attempt(f"kill -{signal.SIGSTOP} {supervisor}", user="alice").returncode != 0
    assert lab.state(job) == "RUNNING"


@needs_root
def test_files_are_opened_as_the_user(lab):
    executable(lab.workdir / "private", "#!/bin/sh\n").chmod(0o600)
    assert "Permission denied" in lab.attempt("sbatch private", user="bob").stderr
    assert lab.attempt("sbatch -W -o private --wrap 'echo mine'", user="bob").returncode == 1
    assert (lab.workdir / "private").read_text() == "#!/bin/sh\n"
