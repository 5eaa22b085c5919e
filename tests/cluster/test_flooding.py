import json
import subprocess

from harness.cluster import as_user, needs_root
from shoal_client import DATA, frame
from shoal_submit.turnstile import MAX_COMMANDS

FLOOD = """
import json, resource, select, socket, sys
path, count, greeting = sys.argv[1], int(sys.argv[2]), bytes.fromhex(sys.argv[3])
resource.setrlimit(resource.RLIMIT_NOFILE, (count + 99, count + 99))
held = [socket.socket(socket.AF_UNIX) for _ in range(count)]
for each in held:
    each.connect(path)
    try:
        each.send(greeting)
    except BrokenPipeError:
        pass
answered = select.poll()
for each in held:
    answered.register(each, select.POLLIN)
answered.poll()
print(flush=True)
sys.stdin.readline()
heard = []
for each in held:
    try:
        heard.append(each.recv(999, socket.MSG_DONTWAIT).decode(errors="replace"))
    except (BlockingIOError, ConnectionResetError):
        heard.append("")
print(json.dumps(heard))
"""


def during_flood(cluster, count, greeting):
    """What alice's connections have heard by the end of bob's commands, which follow her first."""
    argv = [
        "/usr/bin/python3",
        "-c",
        FLOOD,
        cluster.root / "submit.sock",
        str(count),
        greeting.hex(),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd="/", **pipes, **as_user("alice")) as flood:
        flood.stdout.readline()
        job = cluster.submit("-H --wrap true", user="bob")
        assert cluster.run(f"squeue -h -o %u -j {job}", user="bob") == "bob"
        return json.loads(flood.communicate(b"\n")[0])


@needs_root
def test_another_user_is_served_ahead_of_a_flood_of_queries(start):
    cluster = start()
    cluster.submit("-H -a 1-2000 --wrap true")
    words = b"1\0squeue\0id\0/\x000 0 0 0\0-r"
    greeting = b"".join(frame(DATA, part) for part in (words, b"", b"", b""))
    heard = during_flood(cluster, 1000, greeting)
    assert any("JOBID" in each for each in heard)
    assert heard.count("") > len(heard) / 2


@needs_root
def test_connections_past_a_users_limit_are_refused_and_others_are_served(start):
    heard = during_flood(start(), MAX_COMMANDS + 50, b"")
    assert 40 <= sum("which is the limit" in each for each in heard) <= 50
