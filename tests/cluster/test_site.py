"""Several hosts, with TLS, replicated streams, and clocks that disagree."""

import signal
import subprocess
import time

import pytest

from harness.cluster import UNTIL_GO, eventually, is_alive, needs_root
from harness.site import BUS, HEADS, PARTS, Part, Site

pytestmark = needs_root


@pytest.fixture
def site(folder):
    with Site(folder, node_timeout_s=12, clocks={"head2": 7200, "n2": -7200, "n3": 900}) as site:
        yield site


@pytest.mark.long
def test_a_site_works_on_through_the_loss_of_a_server_a_head_and_a_node(site):
    for head in HEADS:
        on_head = {"env": site.environment_on(head)}
        assert sorted(site.run("srun -N3 printenv SLURMD_NODENAME", **on_head).split()) == [
            "n1",
            "n2",
            "n3",
        ]
        began = time.monotonic()
        job = site.submit("-W -w n2 --wrap 'sleep 2'", **on_head)
        took_s = time.monotonic() - began
        assert 2 <= int(site.run(f"sacct -nPX -o ElapsedRaw -j {job}", **on_head)) < took_s + 1
        assert job in site.run("sacct -nPX -o JobID -S now-10minutes", **on_head).split()

    script = f"echo $$ > $SLURM_JOB_NAME${{SLURM_RESTART_COUNT:-0}}; {UNTIL_GO}"
    again = site.submit(f"-J again -w n1 --wrap '{script}'")
    once = site.submit(f"-J once -w n1 --no-requeue --wrap '{script}'")
    spared = site.submit(f"-J spared -w n2 --wrap '{script}'")
    stale = [int(site.read(name)) for name in ("again0", "once0")]

    site.network.cut_off("n1", "n2")
    cut_at = time.monotonic()
    eventually(lambda: time.monotonic() > cut_at + 2)
    site.network.heal()
    site.network.cut_off("n1")
    site.await_state(once, "NODE_FAIL")
    assert (site.state(again), site.state(spared)) == ("PENDING", "RUNNING")
    assert site.run("sinfo -h -n n1 -o %t") == "down*"
    assert all(map(is_alive, stale))
    site.network.heal()
    eventually(lambda: not any(map(is_alive, stale)), timeout_s=60)
    site.read("again1")

    gone = site.leader().host
    site.environment = site.environment_on(next(head for head in HEADS if head != gone))
    for part in PARTS:
        if part.host in (gone, BUS[0]):
            site.kill(part)
    eventually(lambda: site.attempt("sbatch -W -w n3 --wrap true").returncode == 0, timeout_s=60)
    eventually(lambda: "\nshoal_log_copies 2" in site.page(site.leader(), "/metrics"), timeout_s=60)
    site.go()
    assert (site.finish(again), site.finish(spared)) == ("COMPLETED|0:0",) * 2
    assert site.run(f"sacct -nPXD -o State -j {spared}") == "COMPLETED"
    assert "is intact" in site.shoal("auditor", "audit", "verify").stdout

    for part in PARTS:
        if part.kind not in ("nats", "postgres") and part.host != gone:
            site.signal(part, signal.SIGTERM)
            assert site.processes[part].wait() == 0


def test_strangers_wrong_roles_and_stale_spools_are_turned_away(folder):
    with Site(folder) as site:
        for host, address in site.network.addresses.items():
            listening = subprocess.check_output([*site.network.on(host), "ss", "-Htln"], text=True)
            places = {line.split()[3] for line in listening.splitlines()}
            open_to_others = {place for place in places if not place.startswith("127.0.0.1:")}
            expected = (
                {"*:4222", "*:6222"}
                if host in BUS
                else {f"{address}:5432"}
                if host == "db"
                else set()
            )
            assert open_to_others == expected

        def said_to(words, *client):
            argv = [*site.network.on("n1"), "timeout", "5", *client]
            return subprocess.run(argv, input=words, capture_output=True, check=False).stdout

        bus, hello = site.network.addresses[BUS[0]], b"CONNECT {}\r\nPING\r\n"
        plain = said_to(hello, "curl", "-s", "--noproxy", "*", f"telnet://{bus}:4222")
        assert b'"auth_required":true' in plain
        assert b'"tls_required":true' in plain
        assert b"PONG" not in plain
        assert "shoal_agent_attempts 0" in site.page(Part("agent", "n1"), "/metrics")

        stale = Part("agent", "n3")
        site.kill(stale)
        (site.disk(stale) / "spool/seen").write_text("999999 digest")
        site.start(stale)
        assert site.processes[stale].wait() == 78
        site.run("sbatch -W -w n1 --wrap true")

        assert site.shoal("operator", "backup", folder / "backup").returncode == 0
        refused = site.shoal("agent", "backup", folder / "stolen")
        assert "holds the agent's credentials, not the operator's" in refused.stderr
