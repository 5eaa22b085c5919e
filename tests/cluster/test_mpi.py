"""Debian's two MPI libraries on a real cluster. tests/mpi/ring.c says what the program prints."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness.cluster import REPOSITORY, UNTIL_GO, eventually, needs_root

ON_LOOPBACK = {
    "UCX_TLS": "self,sm",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "HYDRA_IFACE": "lo",
    "HWLOC_COMPONENTS": "-gl",  # Or hwloc knocks at every X display, and prints each refusal.
    "HOME": "/nonexistent",
}
LAUNCHERS = {
    "mpich": "mpiexec.mpich",
    "openmpi": "mpirun.openmpi --oversubscribe --bind-to none --mca btl self,tcp",
}
FIND_HOST = "pgrep -P $PPID -f 'shoal_agent.mpi.[h]ost'"

both_libraries = pytest.mark.parametrize("library", LAUNCHERS)


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    for library in LAUNCHERS:
        source = REPOSITORY / "tests/mpi/ring.c"
        subprocess.run([f"mpicc.{library}", source, "-o", folder / library], check=True)
    return folder


def equip(cluster, programs):
    for program in programs.iterdir():
        (cluster.workdir / program.name).write_bytes(program.read_bytes())
        (cluster.workdir / program.name).chmod(0o755)
    return cluster


@pytest.fixture
def mpi(lab, programs, monkeypatch):
    monkeypatch.setattr(lab, "environment", lab.environment | ON_LOOPBACK)
    return equip(lab, programs)


def listening_port(pid):
    held = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    [address] = {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held}
    return int(address.partition(":")[2], 16)


@both_libraries
@pytest.mark.parametrize(
    ("layout", "nodes"),
    [("block", "0 0 0 3 3 3"), ("cyclic", "0 1 0 1 0 1")],
    ids=lambda text: text,
)
def test_srun_starts_one_program_whose_ranks_know_their_nodes(mpi, library, layout, nodes):
    command = f"srun -n 6 -N 2 --ntasks-per-node 3 -m {layout} ./{library}"
    assert mpi.run(command) == f"6 ranks: {nodes}"


def test_a_task_runs_one_program_after_another(mpi):
    output = mpi.run("srun -n 2 -N 2 sh -ec './mpich; ./mpich; ./openmpi; ./openmpi; ./mpich'")
    assert output.splitlines() == ["2 ranks: 0 1"] * 5


def test_mpi_none_turns_the_wire_up_off(mpi):
    assert mpi.run("srun --mpi=none -n 2 ./mpich").splitlines() == ["1 ranks: 0"] * 2
    assert "PMI" not in mpi.run("srun --mpi=none -n 2 env")


def test_only_a_step_that_uses_pmix_has_a_host_and_it_leaves_nothing(mpi):
    script = f"""
        ./mpich > /dev/null; {FIND_HOST} && echo "a host before its time"
        ./openmpi > /dev/null; echo $OMPI_MCA_btl_vader_backing_directory
    """
    [folder] = set(mpi.run('srun -n 2 -N 1 sh -c "$SCRIPT"', env={"SCRIPT": script}).splitlines())
    eventually(lambda: not os.path.exists(folder))


@both_libraries
def test_a_rank_that_aborts_ends_the_step_with_its_code(mpi, library):
    done = mpi.attempt(f"srun -n 4 -N 2 ./{library} abort")
    assert done.returncode == 7
    assert "rank 3 called MPI_Abort with code 7" in done.stderr


@both_libraries
@pytest.mark.parametrize("task", ["exec {} crash", "exec {} desert", "{} crash; sleep 600"])
def test_a_rank_that_does_not_finalise_ends_the_step(mpi, library, task):
    done = mpi.attempt(f"srun -n 2 -N 2 sh -c '{task.format(f'./{library}')}'")
    assert done.returncode != 0
    assert "MPI_Finalize" in done.stderr


@both_libraries
def test_a_lone_shell_outlives_its_programs_and_may_use_the_launcher(mpi, library):
    launch = f"{LAUNCHERS[library]} -n 2 ./{library}"
    script = f"./{library} abort; echo $?; ./{library}; {launch}"
    output = mpi.run(f"salloc -Q -n 2 -N 1 srun --overlap -n 1 sh -c '{script}'")
    assert output.splitlines() == ["7", "1 ranks: 0", "2 ranks: 0 0"]


@both_libraries
def test_the_librarys_own_launcher_works_in_an_allocation(mpi, library):
    shape, launch = "-N 2 --ntasks-per-node 1", f"{LAUNCHERS[library]} ./{library}"
    assert mpi.run(f"salloc -Q {shape} {launch}") == "2 ranks: 0 1"
    assert mpi.finish(mpi.submit(f"{shape} -o out --wrap '{launch}'")) == "COMPLETED|0:0"
    assert mpi.read("out") == "2 ranks: 0 1"


@both_libraries
def test_a_node_that_never_joins_ends_the_step(mpi, library):
    done = mpi.attempt(f"srun -n 2 -N 2 sh -c '[ $PMI_RANK = 1 ] || ./{library}'")
    assert done.returncode == 1
    assert "without joining the MPI program" in done.stderr


def test_a_steps_wire_up_is_not_passed_on(mpi):
    inner = mpi.run("srun -n 2 -N 1 srun --overlap --mpi=none -n 1 env")
    assert not [line for line in inner.splitlines() if "PMI" in line[:3] or "shoal-mpi" in line]


def test_a_host_that_dies_ends_the_step(mpi):
    script = f"./openmpi wait & until [ -e waiting ]; do sleep 0.05; done; {FIND_HOST} > host; wait"
    with mpi.spawn('srun sh -c "$SCRIPT"', env={"SCRIPT": script}, text=True) as srun:
        os.kill(int(mpi.read("host")), signal.SIGKILL)
        assert "the PMIx server on n01 failed" in srun.communicate()[1]
    assert srun.returncode != 0


def test_steps_finish_through_the_death_of_submit_and_of_the_agent(start, programs):
    cluster = equip(start(), programs)
    command = "srun -n 4 -N 2 --ntasks-per-node 2 sh -ec './openmpi wait; ./mpich'"
    with cluster.spawn(command, env=ON_LOOPBACK, text=True) as srun:
        cluster.read("waiting")
        cluster.kill("submit")
        cluster.kill("agent")
        cluster.go()
        output, errors = srun.communicate()
    assert (srun.returncode, output) == (0, "4 ranks: 0 0 2 2\n" * 2), errors


@needs_root
@both_libraries
def test_bob_cannot_take_the_place_of_alices_rank(mpi, library):
    script = f"[ $PMI_RANK = 1 ] || env | grep ^PMI > variables; {UNTIL_GO}; ./{library}"
    command = 'srun -n 2 -N 1 sh -c "$SCRIPT"'
    with mpi.spawn(command, user="alice", env={"SCRIPT": script}, text=True) as srun:
        variables = dict(line.split("=", 1) for line in mpi.read("variables").splitlines())
        bobs = mpi.attempt(f"./{library}", user="bob", env=variables)
        mpi.go()
        assert srun.communicate()[0] == "2 ranks: 0 0\n"
    assert "2 ranks" not in bobs.stdout


@needs_root
def test_bob_cannot_reach_the_port_that_libpmix_opens(mpi):
    script = f"./openmpi wait & until [ -e waiting ]; do sleep 0.05; done; {FIND_HOST} > host; wait"
    with mpi.spawn('srun sh -c "$SCRIPT"', user="alice", env={"SCRIPT": script}, text=True) as srun:
        host = mpi.read("host")
        assert Path(f"/proc/{host}").owner() == "alice"
        connect = f"timeout 0.5 bash -c ': <> /dev/tcp/127.0.0.1/{listening_port(host)}'"
        assert mpi.attempt(connect, user="bob").returncode == 124
        mpi.go()
        assert srun.communicate()[0] == "1 ranks: 0\n"
