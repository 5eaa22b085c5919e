import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from harness.cluster import LAB, REPOSITORY, SHOAL, as_user, eventually, is_alive, needs_root
from shoal_cli import main, parts
from shoal_cli.folder import CannotStart, Folder

A_JOB = "sbatch -WQ -o /dev/null --wrap 'exit 3'"


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_run_leaves_nothing_behind(folder, ending):
    script = (
        "sbatch -Q -o /dev/null --wrap 'setsid sleep 300 & echo $! > pid; wait'; "
        "until [ -s pid ]; do sleep 0.05; done; "
        "echo $SHOAL_DIR $(cat pid; grep -oE '[0-9]+' $SHOAL_DIR/status.json); "
        "read line; exit 9"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([SHOAL, "run", "--", "sh", "-c", script], cwd=folder, **pipes) as process:
        root, *pids = process.stdout.readline().split()
        if ending == "kill":
            process.send_signal(signal.SIGKILL)
            eventually(lambda: not Path(root).exists())
    assert process.returncode == (9 if ending == "exit" else -signal.SIGKILL)
    assert (len(pids), Path(root).exists()) == (7, False)
    assert not any(map(is_alive, pids))


def test_two_clusters_run_side_by_side(folder):
    inner = f"{SHOAL} run -- sh -c 'squeue -h | wc -l'"
    done = run(
        SHOAL, "run", "sh", "-c", f"sbatch -QH --wrap true; {inner}; squeue -h | wc -l", cwd=folder
    )
    assert done.stdout.split() == ["0", "1"]


def test_a_port_that_one_cluster_has_chosen_is_not_chosen_again():
    script = "from shoal_cli import parts; print(len({parts.claim_port() for _ in range(60)}))"
    assert run(sys.executable, "-c", script).stdout == "60\n"


def test_a_cluster_can_be_kept_where_only_its_owner_can_go(tmp_path_factory):
    private = tmp_path_factory.mktemp("p") / "c"
    try:
        (conf := private.with_name("slurm.conf")).write_text(f"TaskEpilog=/nowhere\n{LAB}")
        first = run(SHOAL, "up", "--dir", private, "--conf", conf)
        assert f"export SHOAL_SOCKET={private}/submit.sock" in first.stdout
        assert f"warning: {conf}:1: TaskEpilog" in first.stderr
        assert "already up" in run(SHOAL, "up", "--dir", private).stdout
        assert "scontrol reconfigure" in run(SHOAL, "up", "--dir", private, "--conf", conf).stdout
        assert run("sh", "-c", f"{private}/bin/{A_JOB}").returncode == 3
    finally:
        run(SHOAL, "down", "--dir", private)


def test_with_no_cluster_a_command_says_how_to_start_one(folder):
    nowhere = {"SHOAL_SOCKET": str(folder / "none")}
    done = run(SHOAL.with_name("squeue"), env=nowhere)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Unable to contact slurm controller" in done.stderr
    assert "shoal up" in done.stderr
    assert "--ntasks" in run(SHOAL.with_name("sbatch"), "--help", env=nowhere).stdout


@needs_root
def test_a_command_does_not_trust_another_users_socket(folder):
    folder.chmod(0o1777)
    serve = (
        "import socket; s = socket.socket(1); s.bind('s'); s.listen(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        ["/usr/bin/python3", "-c", serve], cwd=folder, **pipes, **as_user("bob")
    ) as impostor:
        impostor.stdout.readline()
        done = run(SHOAL.with_name("squeue"), env={"SHOAL_SOCKET": f"{folder}/s"})
    assert (done.returncode, "not trusted" in done.stderr) == (1, True)


def test_another_users_cluster_is_said_to_be_theirs(monkeypatch, tmp_path):
    def refuse(_path):
        raise PermissionError

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(CannotStart, match="only the owner"):
        Folder(tmp_path).keeper_pid()


@pytest.mark.parametrize("words", ["", "run", "why", "check", "audit", "serve", "serve agent"])
def test_help_has_whole_summaries_and_no_python_types(words):
    shown = CliRunner().invoke(main.app, [*words.split(), "--help"], terminal_width=78).stdout
    assert "Usage" in shown
    assert not re.search(r"[a-z]\.\.\.\n|<(str|path|list|int)", shown)


def test_a_missing_server_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(CannotStart, match="apt-get install nats-server"):
        parts.find_servers()


def test_check_reports_and_a_bad_file_starts_nothing(folder):
    (conf := folder / "slurm.conf").write_text(f"SlurmctldPort=1\nUsePAM=1\n{LAB}")
    report = run(SHOAL, "check", conf).stdout
    assert "SlurmctldPort" in report.partition("No meaning here")[2].splitlines()[0]
    assert "UsePAM" in report.partition("Unsupported")[2].splitlines()[0]
    conf.write_text(f"KillWait=soon\n{LAB}")
    for argv in (("check", conf), ("run", "--conf", conf, "true")):
        done = run(SHOAL, *argv)
        assert (done.returncode, f"{conf}:1: KillWait: 'soon'" in done.stderr) == (1, True)


@pytest.mark.timeout(600)  # It compiles the core, and installs every dependency.
@pytest.mark.long
def test_a_wheel_installed_elsewhere_runs_a_job_for_an_ordinary_user(folder):
    source, venv = folder / "source", folder / "venv"
    made = shutil.ignore_patterns(
        ".*", "build", "dist", "*.so", "*.egg-info", "__pycache__", "tests"
    )
    shutil.copytree(REPOSITORY, source, ignore=made)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", source], cwd=folder, check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pinned = ["--constraint", REPOSITORY / "constraints.txt", *folder.glob("*.whl")]
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "-q", *pinned], check=True)
    shutil.rmtree(source)

    user = as_user("alice" if os.geteuid() == 0 else None)
    script = f"PATH={venv}/bin:$PATH; {A_JOB}"
    done = run(
        venv / "bin/shoal", "run", "sh", "-c", script, cwd="/", env={"PATH": "/usr/bin"}, **user
    )
    assert (done.returncode, done.stderr) == (3, "")
