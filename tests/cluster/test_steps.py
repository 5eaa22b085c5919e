"""srun and salloc: input and output, signals, faults, usage, and other users."""

import hashlib
import os
import random
import re
import resource
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.cluster import (
    LAB,
    PATIENT_LAB,
    UNTIL_GO,
    eventually,
    is_alive,
    needs_root,
    supervisor_of,
)

PID_THEN_WAIT = "echo $$ > pid; exec sleep 300"


def resident_kb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4


def last_job(lab, fields, options=""):
    job = lab.run("sacct -nPX -o JobID | tail -1")
    eventually(lambda: not lab.run(f"squeue -h -j {job}"))
    return lab.run(f"sacct -nP -o {fields} -j {job} {options}")


def test_no_byte_is_lost_or_repeated_through_kills_of_submit_the_agent_and_the_bus(start):
    cluster, data = start(), random.Random(1).randbytes(40 << 20)
    (cluster.workdir / "in").write_bytes(data)
    received = hashlib.sha256()
    with cluster.spawn("srun sh -c 'cat; echo done >&2; exit 5' < in") as srun:
        for part in ("submit", "agent", "nats", "scheduler", "submit", "agent"):
            received.update(srun.stdout.read(5 << 20))
            cluster.kill(part)
        received.update(srun.stdout.read())
        errors = srun.stderr.read().decode().splitlines()
    assert received.digest() == hashlib.sha256(data).digest()
    assert (srun.returncode, errors) == (
        5,
        ["done", "srun: error: n01: task 0: Exited with exit code 5"],
    )


def test_a_node_that_comes_late_gets_its_command_from_srun_unless_srun_has_gone(start):
    cluster = start()
    job = cluster.submit(f"-N2 --wrap '{UNTIL_GO}'")
    cluster.await_state(job, "RUNNING")
    cluster.run(f"srun --jobid={job} true")
    cluster.pause("agent")
    command = f"exec env BIG=$(printf %070000d) srun --jobid={job} --overlap sh -c 'echo ${{#BIG}}'"
    with cluster.spawn(command) as waits, cluster.spawn(command) as leaves:
        eventually(lambda: cluster.run("squeue -hs -o %j").split().count("sh") == 2)
        leaves.kill()
        eventually(lambda: "step.stopping" in cluster.shoal("events", "--job", job).stdout)
        cluster.kill("agent")
        cluster.kill("submit")
        assert waits.stdout.read() == b"70000\n" * 2
    eventually(lambda: "sh" not in cluster.run("squeue -hs -o %j").split())


def test_lines_from_many_tasks_stay_whole_and_in_order(lab):
    lines = lab.run("srun -N3 -n12 -l seq 20000").splitlines()
    for rank in range(12):
        own = [line[4:] for line in lines if line.startswith(f"{rank:2}: ")]
        assert own == [str(number) for number in range(1, 20001)]


def test_a_reader_that_stops_holds_the_task_back_and_no_memory_grows(lab):
    with lab.spawn("exec srun sh -c 'echo $$ > pid; exec yes'") as srun:
        supervisor = supervisor_of(task := lab.read("pid"))
        readings = [None]

        def has_stalled():
            readings.append(Path(f"/proc/{task}/io").read_text().split()[3])
            return len(readings) > 10 and len(set(readings[-10:])) == 1

        eventually(has_stalled)
        assert int(readings[-1]) < 10 << 20
        assert resident_kb(supervisor) < 40_000
        assert srun.stdout.read(20 << 20) == b"y\n" * (10 << 20)
        srun.stdout.close()
    assert srun.returncode == -signal.SIGPIPE
    eventually(lambda: not is_alive(task))


def test_a_step_supervisor_that_is_kept_holds_no_descriptor_of_its_steps(lab):
    job = lab.submit(f"-n2 -N1 --wrap '{PID_THEN_WAIT}'")
    job_supervisor = supervisor_of(lab.read("pid"))
    os.mkfifo(lab.workdir / "fifo0")
    for options in ("-l -o out%t", "-i missing%t", "-i fifo%t", "-u", "--pty", "-o out"):
        lab.attempt(f"srun --jobid={job} {options} true")

    def descriptors_held():
        kept = lab.run(f"pgrep -P {job_supervisor}").split()
        return {len(lab.attempt(f"ls /proc/{pid}/fd").stdout.split()) for pid in kept}

    eventually(lambda: descriptors_held() == {5})  # Standard ones, its orders and its records.


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP, signal.SIGTERM])
def test_when_srun_ends_so_do_its_tasks_and_its_allocation(lab, number):
    with lab.spawn(f"exec env --default-signal=HUP srun sh -c '{PID_THEN_WAIT}'") as srun:
        pid = int(lab.read("pid"))
        srun.send_signal(number)
        srun.communicate()
    eventually(lambda: not is_alive(pid) and not lab.run("squeue -h"))


def test_one_interrupt_reports_two_abort_and_other_signals_are_passed_on(lab):
    script = "trap 'echo got USR1' USR1; echo ready; while :; do sleep 0.05; done 2>/dev/null"
    with lab.spawn(f'exec srun bash -c "{script}"', text=True) as srun:
        assert srun.stdout.readline() == "ready\n"
        srun.send_signal(signal.SIGUSR1)
        assert srun.stdout.readline() == "got USR1\n"
        srun.send_signal(signal.SIGINT)
        assert "one more within 1 sec" in srun.stderr.readline()
        while srun.poll() is None and "sending Ctrl-C" not in srun.stderr.readline():
            srun.send_signal(signal.SIGINT)
        srun.communicate()
    assert (srun.returncode, last_job(lab, "State", "-X").split()[0]) == (130, "CANCELLED")


def test_an_interrupt_takes_a_waiting_srun_out_of_the_queue(lab):
    with lab.spawn("exec srun --begin=now+1hour true", text=True) as srun:
        assert "queued and waiting" in srun.stderr.readline()
        srun.send_signal(signal.SIGINT)
        assert "revoked" in srun.stderr.read()
    eventually(lambda: not lab.run("squeue -h"))


def test_a_cancelled_jobs_tasks_get_their_grace_and_its_signals_reach_steps_only(start):
    lab = start(PATIENT_LAB)
    (lab.workdir / "task.sh").write_text(
        "trap 'echo usr2 >> seen' USR2; trap 'echo term >> seen; until [ -e go ]; do :; done; "
        "echo saved >> seen; exit' TERM\necho up >> seen; while :; do sleep 0.05; done\n"
    )
    job = lab.submit("--wrap 'srun sh task.sh'")
    lab.read("seen")
    lab.run(f"scancel -s USR2 {job}")
    eventually(lambda: "usr2" in lab.read("seen"))
    lab.run(f"scancel {job}")
    eventually(lambda: "term" in lab.read("seen"))
    lab.go()
    lab.finish(job)
    assert lab.read("seen").split() == ["up", "usr2", "term", "saved"]


def test_a_task_that_takes_term_well_completes_and_a_cancelled_step_is_killed(start):
    lab = start(PATIENT_LAB)
    script = "trap 'exit 0' TERM; echo $SLURM_JOB_ID; sleep 300 & wait"
    for suffix, status in ("", 0), (".0", 137):
        with lab.spawn('exec srun bash -c "$SCRIPT"', env={"SCRIPT": script}, text=True) as srun:
            lab.run(f"scancel {srun.stdout.readline().strip()}{suffix}")
            srun.communicate()
        assert srun.returncode == status


def test_an_srun_that_is_killed_at_any_moment_leaves_nothing(lab):
    for milliseconds in range(4, 40, 2):
        lab.attempt(f"timeout -s KILL {milliseconds / 1000} srun sleep 300")
    eventually(lambda: not lab.run("squeue -h"))


def test_kill_on_bad_exit_ends_every_node(lab):
    done = lab.attempt("srun -K -N2 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 300'")
    assert done.returncode == 143
    assert "task 0: Exited with exit code 3" in done.stderr


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (
            "srun -N2 -n6 -m plane=2 sh -c 'echo $SLURM_PROCID$SLURMD_NODENAME' | sort",
            "0n01 1n01 2n02 3n01 4n01 5n01",
        ),
        ("printf '0-1 echo a%%o\\n* echo b%%t\\n' > p; srun -n3 --multi-prog p | sort", "a0 a1 b2"),
        ("echo in | srun -n2 -i 1 -l cat", "1: in"),
        ("echo in > f; srun -n2 -i f cat; echo lost | srun -i none cat", "in in"),
        ("echo old > o; srun -N2 -l -o o echo new; sort o", "0: new 1: new"),
        ("srun -N2 -o 'o%n.%s' echo x; ls", "o0.0 o1.0"),
        ("srun sh -c 'echo x > /dev/stdout'", "x"),
        ("srun -N2 --exclusive -c4 echo x; salloc -Q --mincpus=4 srun -c2 echo y", "x x x x y y"),
        ("salloc -Q -n2 -C ib srun -C ib --ntasks-per-socket=1 --sockets-per-node=2 echo x", "x x"),
        ("salloc -Q -N2 --ntasks-per-node=2 srun -w n02 echo x", "x x x x"),
        ("salloc -Q -N2 srun -w n02 printenv SLURMD_NODENAME", "n02"),
        ("srun echo lost >&-; srun cat <&-; srun echo x 2>&-", "x"),
        ("bash -c 'srun -i <(echo in) -o >(tr a-z A-Z) cat' | cat", "IN"),
        ("mkfifo f; echo in > f & srun -i f cat", "in"),
        ("srun -o /dev/stderr echo x 2> e; sed s/x/y/ e", "y"),
        ("srun -n2 -o 9 echo x; cat 9", "x x"),
        ("srun -n2 -l printf x | sort", "0: x 1: x"),
        ("srun -u sh -c '[ -t 1 ] && printf \"a\\\\n\"' | od -An -c", "a \\n"),
        ("echo '* echo a' > p; srun --multi-prog p b", "a b"),
        ("echo '0 true' > p; srun -n2 --multi-prog p 2>&1 | grep -o 'task id 1'", "task id 1"),
        ("srun bash -c 'exec > >(sleep 0.2; cat); echo last'", "last"),
        (
            "srun -pialab -n2 -N1 -G2 --gpu-bind=single:1 -l printenv CUDA_VISIBLE_DEVICES | sort",
            "0: 0 1: 1",
        ),
        ("A=1 B=2 srun --export=A sh -c 'echo $A$B'", "1"),
        ("salloc -Q -N2 -n4 srun -r1 -n1 printenv SLURMD_NODENAME", "n02"),
        ("salloc -Q -n2 srun -O -n5 echo x", "x x x x x"),
        ("salloc -Q -n2 srun -n1 srun --external-launcher -n1 printenv SLURM_CPUS_ON_NODE", "2"),
        (
            "salloc -Q -n3 sh -c 'env -i SLURM_JOB_ID=$SLURM_JOB_ID $(command -v srun) echo x'",
            "x x x",
        ),
        ("srun -p ialab -w hydra sh -c 'echo [${CUDA_VISIBLE_DEVICES-unset}]'", "[]"),
        ("srun -p ialab -w hydra --gpus-per-node=2 printenv CUDA_VISIBLE_DEVICES", "0,1"),
        ("srun --acctg-freq=5 echo harmless", "harmless"),
        ("salloc -Q -N1 -n4 srun --exclusive -n1 printenv SLURM_CPUS_ON_NODE", "1"),
        ("salloc -Q -p ialab -G2 srun --gres=none printenv SLURM_GPUS_ON_NODE", "0"),
        ("salloc -Q -p ialab -G2 srun --gres=none sh -c 'echo [$CUDA_VISIBLE_DEVICES]'", "[]"),
        (
            "printf '#!/bin/sh\\necho export X=1; echo done >&2\\n' > h; chmod +x h; "
            "srun --task-prolog=./h --task-epilog=./h printenv X 2>&1 | sort",
            "1 done done",
        ),
    ],
)
def test_options(lab, command, output):
    assert " ".join(lab.run(command).split()) == output


def test_steps_wait_for_each_other_and_get_different_gpus(lab):
    step = f"srun -n1 --exact -G1 sh -c 'echo $CUDA_VISIBLE_DEVICES >> got; {UNTIL_GO}'"
    (lab.workdir / "job.sh").write_text(f"#!/bin/sh\n{step} &\n{step} &\n{step} &\nwait\n")
    job = lab.submit("-p ialab -w hydra -n3 -G2 -o out job.sh")
    eventually(lambda: "temporarily disabled" in lab.read("out") and "\n" in lab.read("got"))
    assert sorted(lab.read("got").split()) == ["0", "1"]
    for option in "-I", "--immediate=1":
        assert "nodes are busy" in lab.attempt(f"srun --jobid={job} {option} -G1 -n1 true").stderr
    lab.go()
    assert (lab.finish(job), len(lab.read("got").split())) == ("COMPLETED|0:0", 3)


def test_the_agents_soft_limit_on_files_does_not_limit_steps(start):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, limits[1]))
    try:
        cluster = start()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    step = "srun --overlap sh -c 'echo >> started; exec sleep 300'"
    cluster.submit(f"--wrap {shlex.quote(f'{step} & ' * 40 + 'wait')}")
    eventually(lambda: cluster.attempt("wc -l < started").stdout == "40\n")


def test_a_step_that_cannot_start_says_why(lab):
    done = lab.attempt("srun -N2 -i missing true")
    assert done.returncode == 1
    assert "missing: No such file or directory" in done.stderr


def test_srun_learns_that_its_node_has_gone(start):
    cluster = start()
    with cluster.spawn(f"srun -w n01 sh -c '{PID_THEN_WAIT}'") as srun:
        pid = int(cluster.read("pid"))
        cluster.run("scontrol update node=n01 state=down reason=smoke")
        srun.communicate()
    assert srun.returncode != 0
    eventually(lambda: not is_alive(pid))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_where_a_node_is_the_host_jobs_and_tasks_get_their_own_cpus(start):
    cluster = start("NodeName=one CPUs=2\nPartitionName=p Nodes=one Default=YES\n")
    allowed = "grep Cpus_allowed_list /proc/self/status"
    assert len(set(cluster.run(f"srun -n2 --cpu-bind=cores {allowed}").splitlines())) == 2
    assert len(set(cluster.run(f"srun -n2 {allowed}").splitlines())) == 1
    cluster.submit(f"-o first --wrap '{allowed}; {UNTIL_GO}'")
    assert cluster.read("first") != cluster.run(f"srun {allowed}")


def test_what_a_step_reads_from_the_disk_is_counted(lab):
    lab.run("dd if=/dev/zero of=big bs=1M count=32 conv=fsync status=none")
    job = lab.submit("-W --wrap 'srun dd if=big of=/dev/null bs=1M iflag=direct'")
    assert 32 <= float(lab.run(f"sacct -nP --units=M -o MaxDiskRead -j {job}.0")[:-1]) < 36


def test_each_of_many_tasks_on_a_node_has_its_own_input_output_and_variables(lab):
    for rank in range(40):
        (lab.workdir / f"in{rank}").write_text(f"{rank}\n")
    said = lab.run("srun -N1 -O -n40 -l -i in%t sh -c 'read it; echo $it $SLURM_PROCID'")
    assert sorted(said.split()) == sorted(w for n in range(40) for w in (f"{n}:", f"{n}", f"{n}"))
    assert all(len({*line.replace(":", "").split()}) == 1 for line in said.splitlines())


def test_usage_is_each_steps_own(lab):
    spike = "perl -e 'vec($x, 1e8 * (1 + $ENV{SLURM_PROCID}), 8) = 1'"
    spin = "perl -e '1 while (times)[0] < 0.3'"
    write = "dd if=/dev/zero of=big bs=1M count=64 conv=fsync status=none"
    (lab.workdir / "job.sh").write_text(f"#!/bin/sh\nsrun {spike}\nsrun {spin}\nsrun -n1 {write}\n")
    job = lab.submit("-W -n2 job.sh")
    fields = "MaxRSS,MaxRSSTask,AveRSS,TotalCPU,MaxDiskWrite"
    rows = lab.run(f"sacct -nP --units=M -o {fields} -j {job}").replace("M", "").splitlines()
    whole, batch, spiked, spun, wrote = (row.split("|") for row in rows)
    assert (190 < float(spiked[0]) < 200, spiked[1], 143 < float(spiked[2]) < 155) == (
        True,
        "1",
        True,
    )
    assert "00:00.600" <= spun[3] <= whole[3]
    assert (float(batch[0]) < 3, float(wrote[0]) < 3, 64 <= float(wrote[4]) < 66) == (
        True,
        True,
        True,
    )
    user, system = lab.run(f"sacct -nP -o UserCPU,SystemCPU -j {job}.1").split("|")
    assert "00:00.600" <= user <= spun[3] > system
    report = lab.run(f"seff {job}")
    assert "of 1.95 GB" in report
    assert "Next time: --mem=400M --time=00:05:00" in report


@pytest.mark.parametrize(
    ("options", "script"),
    [("-N2 -n5", "srun {}"), ("-N1 -n4", "for _ in 1 2 3 4; do srun -n1 --exact {} & done; wait")],
)
def test_seffs_advice_has_room_for_all_that_was_on_a_node_at_once(lab, options, script):
    hold = "perl -e 'vec($x, 7e7, 8) = 1; `touch $$.held`; `sleep 0.05` until (() = <*.held>) > 3'"
    (lab.workdir / "job.sh").write_text(f"#!/bin/sh\n{script.format(hold)}\n")
    job = lab.submit(f"-W {options} --mem=2G job.sh")
    assert "Next time: --mem=400M" in lab.run(f"seff {job}")


def test_a_task_epilog_changes_neither_its_tasks_signals_nor_its_memory(lab):
    script = f"trap 'touch go' ALRM; echo $SLURM_JOB_ID > job; {UNTIL_GO}; true"
    with lab.spawn(f"srun --task-epilog=/bin/true sh -c {shlex.quote(script)}") as srun:
        job = lab.read("job")
        lab.run(f"scancel -s ALRM {job}")
        assert srun.wait() == 0
    eventually(lambda: not lab.run(f"squeue -h -j {job}"))
    assert float(lab.run(f"sacct -nP --units=K -o MaxRSS -j {job}.0").rstrip("K")) < 2000


def test_a_short_spike_over_several_processes_is_the_peak(lab):
    (lab.workdir / "spike.py").write_text(
        "import multiprocessing, time\n"
        "def hold(all_full):\n"
        "    own = b'x' * (60 << 20)\n"
        "    all_full.wait()\n"
        "    time.sleep(0.05)\n"
        "all_full = multiprocessing.Barrier(3)\n"
        "for _ in range(3): multiprocessing.Process(target=hold, args=[all_full]).start()\n"
    )
    # Twice, since a busy host can keep any process from running for that long.
    job = lab.submit("-W --wrap 'python3 spike.py; python3 spike.py'")
    assert 180 < float(lab.run(f"sacct -nP --units=M -o MaxRSS -j {job}.batch")[:-1]) < 210


def test_shared_pages_and_page_cache_are_not_charged(lab):
    (lab.workdir / "work.py").write_text(
        "import mmap, os, time\n"
        "open('big', 'wb').truncate(300 << 20)\n"
        "cached = mmap.mmap(os.open('big', os.O_RDONLY), 0, prot=mmap.PROT_READ)\n"
        "sum(cached[::4096])\n"
        "own = b'x' * (50 << 20)\n"
        "os.fork(), os.fork()\n"
        "while not os.path.exists('go'): time.sleep(0.05)\n"
    )
    job = lab.submit("--mem=150M --wrap 'python3 work.py'")

    def peak_mb(command):
        return (
            float(lab.run(f"{command} -nP --noconvert -o MaxRSS -j {job}.batch").rstrip("K") or 0)
            / 1024
        )

    eventually(lambda: lab.run(f"sstat -nP -o AveCPU -j {job}") and peak_mb("sstat") > 50)
    lab.go()
    assert lab.finish(job) == "COMPLETED|0:0"
    assert 50 < peak_mb("sacct") < 80


def test_memory_that_tasks_share_counts_once_against_the_limit(lab):
    (lab.workdir / "rank.py").write_text(
        "import glob, mmap, os, time\n"
        "segment = open(os.environ['SEGMENT'], 'a+b')\n"
        "segment.truncate(100 << 20)\n"
        "sum((shared := mmap.mmap(segment.fileno(), 0))[::4096])\n"
        "open(f'{os.getpid()}.mapped', 'w').close()\n"
        "while len(glob.glob('*.mapped')) < 4: time.sleep(0.02)\n"
        "time.sleep(0.2)\n"
    )
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as segment:
        step = "srun --mem=200M sh -c 'python3 rank.py; true'"
        job = lab.submit(f'-N1 -n4 --mem=250M --wrap "{step}"', env={"SEGMENT": segment.name})
        assert lab.finish(job) == "COMPLETED|0:0"


def test_a_step_over_its_memory_is_told_the_limit_and_the_peak(lab):
    done = lab.attempt("srun --mem=100M perl -e 'vec($x, 3e8, 8) = 1; sleep 300'")
    assert done.returncode == 1
    assert "the limit is 100 MB, and it reached" in done.stderr
    assert last_job(lab, "State").split() == ["OUT_OF_MEMORY"] * 2


def test_tasks_that_pass_the_limit_only_together_end_their_job(lab):
    hog = "perl -e 'vec($x, 6e7, 8) = 1; sleep 300'"
    (lab.workdir / "job.sh").write_text(f"#!/bin/sh\nsrun {hog}\n")
    job = lab.submit("-N1 -n4 --mem=150M -e errors job.sh")
    assert lab.finish(job, "State") == "OUT_OF_MEMORY"
    peak_mb = re.search(r"the limit is 150 MB, and it reached (\d+) MB", lab.read("errors"))[1]
    assert 150 <= int(peak_mb) < 250


def test_a_site_can_let_jobs_and_steps_pass_their_memory(start):
    cluster = start(f"{LAB}MemLimitEnforce=no\n")
    hog = "perl -e 'vec($x, 1e8, 8) = 1; sleep 1'"  # Long enough to be sampled.
    assert cluster.attempt(f"salloc --mem=10M srun --mem=5M {hog}").returncode == 0


@needs_root
def test_one_user_cannot_reach_anothers_steps(lab):
    script = f"id -G; ls /proc/self/fd; echo $$ $PPID > pids; cat; {UNTIL_GO}"
    options = {"user": "alice", "stdin": subprocess.PIPE, "text": True}
    with lab.spawn(f"srun --mpi=none sh -c '{script}'", **options) as srun:
        (task, supervisor), job = lab.read("pids").split(), lab.run("squeue -h -o %i")
        for command in (
            f"srun --jobid={job} --overlap true",
            f"SLURM_JOB_ID={job} srun --overlap true",
            f"scancel {job}.0",
            f"scancel -s USR1 {job}.0",
            f"sstat {job}",
            f"echo forged > /proc/{task}/fd/0",
            f"cat /proc/{supervisor}/fd/*",
            f"ls {lab.root}/spool/supervisors",
        ):
            assert lab.attempt(command, user="bob").returncode != 0, command
        lab.go()
        output, _ = srun.communicate("mine\n")
    assert output.split() == [lab.run("id -g alice"), "0", "1", "2", "3", "mine"]


def test_an_allocation_waits_for_its_prologs(start, folder):
    prolog = folder / "prolog"
    prolog.write_text(f"#!/bin/sh\ntouch {folder}/$SLURMD_NODENAME\n")
    prolog.chmod(0o755)
    cluster = start(f"Prolog={prolog}\n{LAB}")
    assert cluster.run(f"salloc -Q -I -w n01,n02 ls {folder}/n01 {folder}/n02").count("n0") == 2
    assert cluster.run(f"srun -I -w n03 ls {folder}/n03").endswith("n03")


def test_a_cancelled_step_names_who_cancelled_it(lab):
    job = lab.submit("--wrap 'srun sh -c \"echo > up; sleep 300\"'")
    lab.read("up")
    lab.run(f"scancel {job}.0")
    lab.finish(job)
    assert lab.run(f"sacct -nP -o State -j {job}.0") == f"CANCELLED by {os.getuid()}"


def test_a_script_that_exists_and_cannot_be_run_has_the_cause_named(lab):
    for first_line, cause in (("#!/bin/sh\r", "CRLF"), ("#!/nowhere", "interpreter")):
        (script := lab.workdir / "script").write_text(f"{first_line}\ntrue\n")
        script.chmod(0o755)
        assert cause in lab.attempt("srun ./script").stderr
    assert "exists" not in lab.attempt("srun ./absent").stderr


def test_a_job_killed_for_memory_keeps_its_childrens_cpu_time(lab):
    (lab.workdir / "hog.py").write_text(
        "import time\nwhile time.process_time() < 1: pass\nheld = b'x' * (300 << 20)\ntime.sleep(9)"
    )
    job = lab.submit("--mem=100M --wrap 'python3 hog.py; true'")
    assert lab.finish(job, "State") == "OUT_OF_MEMORY"
    report = lab.run(f"seff {job}")
    assert "CPU Utilized: 00:00:00" not in report
    assert "true need is unknown" in report
