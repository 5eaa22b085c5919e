"""A real cluster, driven as users drive it."""

import json
import os
import pwd
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SHOAL = Path(sys.executable).with_name("shoal")
LAB = (REPOSITORY / "tests/transcripts/slurm.conf").read_text()
PATIENT_LAB = LAB.replace("KillWait=2", "KillWait=600")  # No KILL cuts a reaction to TERM short.
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acts as several users")


def eventually(condition, timeout_s=30):
    give_up = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def supervisor_of(task):
    """The process at the other end of the one socket that the task's parent holds."""
    parent = Path(f"/proc/{task}/stat").read_text().rpartition(")")[2].split()[1]
    rows = [row.split() for row in subprocess.check_output(["ss", "-xpH"], text=True).splitlines()]
    [peer] = (row[7] for row in rows if f"pid={parent}," in row[-1])
    [holder] = (row[-1] for row in rows if row[5] == peer)
    return int(holder.partition("pid=")[2].partition(",")[0])


def faketime():
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))


def as_user(name):
    if name is None:
        return {}
    account = pwd.getpwnam(name)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


class Shell:
    """A user's commands. A subclass gives the `folder` and the `environment`."""

    def fresh_workdir(self):
        self.workdir = Path(tempfile.mkdtemp(prefix="work-", dir=self.folder))
        self.workdir.chmod(0o777)

    def spawn(self, command, user=None, env=(), **options):
        return subprocess.Popen(
            ["bash", "-c", command],
            cwd=self.workdir,
            env=self.environment | dict(env),
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | as_user(user)
            | options,
        )

    def attempt(self, command, **options):
        """Runs a shell command, whatever its exit status."""
        with self.spawn(command, text=True, errors="backslashreplace", **options) as process:
            output, errors = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def run(self, command, **options):
        done = self.attempt(command, **options)
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout.rstrip("\n")

    def submit(self, arguments, **options):
        return self.run(f"sbatch --parsable {arguments}", **options)

    def state(self, job):
        return self.run(f"squeue -h -t all -o %T -j {job}")

    def await_state(self, job, state, timeout_s=30):
        eventually(lambda: self.state(job) == state, timeout_s)

    def finish(self, job, fields="State,ExitCode"):
        eventually(lambda: not self.run(f"squeue -h -j {job}"))
        return self.run(f"sacct -nPX -o {fields} -j {job}")

    def read(self, name):
        """A file of the working folder, once it has a whole line in it."""
        path = self.workdir / name
        eventually(lambda: path.exists() and path.read_bytes().endswith(b"\n"))
        return path.read_text().rstrip("\n")

    def go(self):
        (self.workdir / "go").touch()

    def empty_the_queue(self):
        while jobs := set(self.run("squeue -aho %F").split()):
            self.run(f"scancel {' '.join(jobs)}")
            time.sleep(0.02)


class Cluster(Shell):
    def __init__(self, folder, conf, settings):
        self.folder, self.root, self.settings = folder, folder / "cluster", settings
        self.conf = folder / "slurm.conf"
        self.conf.write_text(conf)
        self.environment = {"PATH": f"{self.root}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.others, self.paused = [], set()
        self.fresh_workdir()

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *error):
        try:
            for part in self.paused:
                os.kill(self.pid(part), signal.SIGKILL)
            if not self.paused and self.shoal("status").returncode == 0:
                self.empty_the_queue()
        finally:
            self.shoal("down")
            for process in self.others:
                process.kill()
                process.wait()
        if not error[0]:
            self.check_logs()

    def shoal(self, *arguments):
        argv = [SHOAL, *arguments, "--dir", self.root]
        environment = os.environ | self.settings
        return subprocess.run(argv, env=environment, capture_output=True, text=True, check=False)

    def up(self):
        done = self.shoal("up", "--conf", self.conf)
        assert done.returncode == 0, done.stderr

    def pid(self, part):
        parts = json.loads((self.root / "status.json").read_text())
        return next(each["pid"] for each in parts if each["name"] == part)

    def kill(self, part, number=signal.SIGKILL):
        """Returns once the keeper has started another."""
        self.paused.discard(part)
        old = eventually(lambda: self.pid(part))
        os.kill(old, number)
        eventually(lambda: self.pid(part) not in (0, old))

    def pause(self, part):
        """Until it is killed, or the test ends."""
        self.paused.add(part)
        os.kill(self.pid(part), signal.SIGSTOP)

    @contextmanager
    def stopped(self, part):
        os.kill(pid := self.pid(part), signal.SIGSTOP)
        try:
            yield pid
        finally:
            os.kill(pid, signal.SIGCONT)

    def setting(self, name):
        script = f'. {self.root}/settings.env; echo "$SHOAL_{name}"'
        return subprocess.check_output(["sh", "-c", script], text=True).strip()

    def nats_url(self, role="operator"):
        return json.loads((self.root / f"{role}.json").read_text())["nats_url"]

    def serve(self, role, **settings):
        """One more instance of a service, which logs to a file named for it."""
        script = f'. {self.root}/settings.env; exec env "$@" {SHOAL} serve {role}'
        words = [f"SHOAL_CREDENTIALS={self.root}/{role}.json", *map("=".join, settings.items())]
        with (self.root / f"logs/other-{role}.log").open("a") as log:
            process = subprocess.Popen(
                ["sh", "-c", script, "sh", *words], env=os.environ | self.settings, stderr=log
            )
        self.others.append(process)
        return process

    def log(self, part):
        path = self.root / f"logs/{part}.log"
        return path.read_text() if path.exists() else ""

    def check_logs(self):
        for path in (self.root / "logs").glob("*.log"):
            text = path.read_text()
            assert "Traceback" not in text, text
            assert "permissions violation" not in text, text
