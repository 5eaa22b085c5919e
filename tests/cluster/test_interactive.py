"""Shells in a real terminal, and windows on a real display."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from harness.cluster import eventually, is_alive


class Terminal:
    def __init__(self, cluster):
        self._cluster = cluster

    def tmux(self, arguments):
        return self._cluster.run(
            f"tmux -S tmux.sock {arguments}", env={"SHELL": "/bin/bash", "HOME": "/"}
        )

    def press(self, key):
        self.tmux(f"send-keys {key}")

    def type(self, line):
        self._cluster.run('tmux -S tmux.sock send-keys -l "$LINE"', env={"LINE": line})
        self.press("Enter")

    def expect(self, text):
        eventually(lambda: text in self.tmux("capture-pane -p"))


@contextmanager
def terminal_on(cluster):
    terminal = Terminal(cluster)
    terminal.tmux("-f /dev/null new-session -d -x 100 -y 40 bash --norc >/dev/null 2>&1")
    try:
        yield terminal
    finally:
        cluster.attempt("tmux -S tmux.sock kill-server")


@pytest.mark.parametrize("shell", ["srun --pty bash --norc", "salloc bash --norc"])
def test_an_interactive_shell(lab, shell):
    with terminal_on(lab) as terminal:
        terminal.type(
            f"was=$(stty -g); {shell}; echo status=$? $([ $(stty -g) = $was ] && echo re)stored"
        )
        eventually(lambda: lab.run("squeue -h -t R"))
        terminal.type("echo in:${SLURM_JOB_ID:+job}; stty size")
        terminal.expect("in:job\n40 100")

        terminal.type("sh -c 'echo st$((1))rted; exec sleep 300'")
        terminal.expect("st1rted")
        terminal.press("C-z")
        terminal.expect("Stopped")
        terminal.type("kill -9 %1; sh -c 'echo ag$((1))in; exec sleep 300'")
        terminal.expect("ag1in")
        terminal.press("C-c")
        terminal.type("echo interrupted=$?")
        terminal.expect("interrupted=130")

        terminal.tmux("resize-window -x 90 -y 30")
        terminal.type("until [ \"$(stty size)\" = '30 90' ]; do sleep 0.05; done; top")
        terminal.expect("load average")
        terminal.press("q")
        eventually(lambda: terminal.tmux("capture-pane -p").rstrip().endswith(("#", "$")))
        terminal.type("exit 7")
        terminal.expect("status=7 restored")
    eventually(lambda: not lab.run("squeue -h"))


def test_a_shell_carries_on_through_kills_of_submit_and_the_agent(start):
    cluster = start()
    with terminal_on(cluster) as terminal:
        terminal.type("srun --pty bash --norc; echo status=$?")
        eventually(lambda: cluster.run("squeue -hs"))
        for number, part in enumerate(("submit", "agent"), start=1):
            terminal.type(f"echo before {part} >> typed; echo step$(({number}))")
            terminal.expect(f"step{number}")
            cluster.kill(part)
            terminal.type(f"echo after {part} >> typed")
        terminal.type("exit 3")
        terminal.expect("status=3")
        assert terminal.tmux("capture-pane -p").count("\nstep1\n") == 1
    assert cluster.read("typed") == "before submit\nafter submit\nbefore agent\nafter agent"


@pytest.mark.parametrize("shell", ["srun --pty bash --norc", "salloc bash --norc"])
def test_closing_the_terminal_frees_the_allocation(lab, shell):
    with terminal_on(lab) as terminal:
        terminal.type(shell)
        eventually(lambda: lab.run("squeue -h -t R"))
        terminal.type("echo $$ > pid")
        pid = int(lab.read("pid"))
    eventually(lambda: not is_alive(pid) and not lab.run("squeue -h"))


def test_x11_reaches_a_display_that_demands_its_cookie(lab):
    authority, (announced, announce) = lab.workdir / "authority", os.pipe()
    lab.run(f"touch {authority}; xauth -f {authority} add :0 . {os.urandom(16).hex()}")
    argv = ["Xvfb", "-displayfd", str(announce), "-auth", authority, "-screen", "0", "321x123x24"]
    with subprocess.Popen([*argv, "-nolisten", "tcp"], pass_fds=[announce]) as server:
        try:
            with open(announced) as file:
                os.close(announce)
                display = f":{file.readline().strip()}"
            cookie = lab.run(f"xauth -f {authority} list").split()[-1]
            lab.run(f"xauth -f {authority} add {display} . {cookie}")
            desktop = {"DISPLAY": display, "XAUTHORITY": str(authority)}
            look = "env XAUTHORITY=/dev/null sh -c 'xdpyinfo | grep -c dimensions.*321x123'"
            assert lab.attempt(f"srun {look}", env=desktop).stdout == "0\n"
            assert lab.run(f"srun --x11 -N2 {look}", env=desktop) == "1\n1"
            assert lab.run(f"salloc -Q --x11 srun {look}", env=desktop) == "1"
        finally:
            server.terminate()
