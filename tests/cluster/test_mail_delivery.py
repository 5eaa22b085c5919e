import email
import email.policy
import socket
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from harness.bus import events, sql
from harness.cluster import LAB, eventually


class Mailbox(list):
    async def handle_DATA(self, _server, _session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.append((envelope.rcpt_tos, message))
        return "250 OK"

    @contextmanager
    def serving(self, port):
        server = Controller(
            self, hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=30
        )
        server.start()
        try:
            yield
        finally:
            server.stop()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def settled(cluster):
    return sum(event["type"] == "mail.settled" for event in events(cluster))


def test_mail_outlasts_an_outage_and_is_sent_once(start):
    port, mailbox = free_port(), Mailbox()
    cluster = start(SHOAL_SMTP_URL=f"smtp://127.0.0.1:{port}")
    options = "-W --mail-user=a@example.org --wrap true --mail-type"
    name = "x\r\nBcc: b@example.org =?utf-8?q?=0ABcc:_c@example.org?="
    job = cluster.submit(f'-J "$NAME" {options}=BEGIN,END', env={"NAME": name})
    eventually(lambda: "mail not delivered" in cluster.log("accounting"))
    cluster.kill("accounting")

    with mailbox.serving(port):
        eventually(lambda: settled(cluster) == 2)
        sql(cluster, "DROP SCHEMA shoal CASCADE")
        cluster.kill("accounting")
        cluster.submit(f"-J last {options}=END")
        eventually(lambda: settled(cluster) == 3)

    assert [recipients for recipients, _ in mailbox] == [["a@example.org"]] * 3
    ended = next(message for _, message in mailbox if "Ended" in message["Subject"])
    assert ended["Subject"].startswith(rf"Slurm Job_id={job} Name=x\r\nBcc:")
    assert "Bcc" not in ended
    assert f"slurm-{job}.out" in ended.get_content()


def test_of_several_instances_one_sends_each_mail(start):
    port, mailbox = free_port(), Mailbox()
    cluster = start(SHOAL_SMTP_URL=f"smtp://127.0.0.1:{port}", SHOAL_LOG_LEVEL="debug")
    cluster.serve("accounting")
    eventually(lambda: cluster.run("srun true") or "recorded" in cluster.log("other-accounting"))
    with mailbox.serving(port):
        cluster.submit(
            "-a 1-10 --mail-type=BEGIN,END,ARRAY_TASKS --mail-user=a@example.org --wrap true"
        )
        eventually(lambda: settled(cluster) == 20)
    assert len(mailbox) == 20


def test_mail_by_mailprog(start, folder):
    program = folder / "mail"
    program.write_text(f'#!/bin/sh\n{{ printf "%s\\n" "$@"; cat; }} > {folder}/sent\n')
    program.chmod(0o755)
    cluster = start(f"MailProg={program}\n{LAB}")
    job = cluster.submit("-J '$(id)' --mail-type=FAIL --mail-user=ops --wrap false")
    eventually(lambda: settled(cluster))
    flag, subject, recipient, *body = (folder / "sent").read_text().splitlines()
    assert (flag, recipient) == ("-s", "ops")
    assert subject.startswith(f"Slurm Job_id={job} Name=$(id) Failed, Run time 00:00:0")
    assert "Exit code:  1:0" in body
