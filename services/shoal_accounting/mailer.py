"""Delivers the mail that the log says is owed, and records in the log that it has.

The record is not in Postgres, so rebuilding that sends nothing again.
"""

import asyncio
import os
import secrets
import time
from contextlib import suppress
from email.message import EmailMessage
from email.utils import formatdate
from subprocess import PIPE, STDOUT
from urllib.parse import unquote, urlsplit

import aiosmtplib

from shoal_accounting import database
from shoal_accounting.projector import Projector
from shoal_bus.calls import InDoubt, Unreachable, ask
from shoal_bus.connection import Bus
from shoal_bus.log import Log
from shoal_messages.events import MailQueued
from shoal_messages.requests import PATIENCE_S, Caller, Request, SettleMail
from shoal_telemetry.logs import log

GIVE_UP_S = 5 * 86400
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1, 600
_DELIVERY_PATIENCE_S = 60
_LOCK = "SELECT pg_try_advisory_xact_lock(hashtext('shoal.mail'))"


class _Rejected(Exception):
    """Trying again would not help."""


class Mailer:
    def __init__(
        self, bus: Bus, projector: Projector, pool: database.Pool, smtp_url: str, sender: str
    ) -> None:
        self._bus, self._projector, self._pool = bus, projector, pool
        self._smtp_url, self._sender = smtp_url, sender
        self._settled: set[int] = set()  # Until the log shows it.
        self._retries: dict[int, tuple[float, float]] = {}  # When, and the pause before that.

    async def run(self) -> None:
        projector = self._projector
        while True:
            due = min((at for at, _ in self._retries.values()), default=None)
            if not self._owed():
                with suppress(TimeoutError):
                    async with asyncio.timeout(due and max(due - time.monotonic(), _FIRST_RETRY_S)):
                        await projector.advance(hurry=False)
                continue
            with suppress(*database.UNAVAILABLE):
                if await self._deliver_unless_another_is():
                    continue
            await database.pause_before_retry(_FIRST_RETRY_S)

    async def _deliver_unless_another_is(self) -> bool:
        projector = self._projector
        async with self._pool.acquire() as connection, connection.transaction():
            if not await connection.fetchval(_LOCK):
                return False
            # The outbox may hold mail whose delivery is further on in the log.
            end = await Log(self._bus).end()
            while projector.position < end:
                await projector.advance()
            self._settled &= projector.state.outbox.keys()
            self._retries = {n: r for n, r in self._retries.items() if n in projector.state.outbox}
            for queued_at, mail in self._owed():
                await self._attempt(queued_at, mail)
        return True

    def _owed(self) -> list[tuple[float, MailQueued]]:
        now = time.monotonic()
        return [
            entry
            for number, entry in self._projector.state.outbox.items()
            if number not in self._settled and self._retries.get(number, (0, 0))[0] <= now
        ]

    async def _attempt(self, queued_at: float, queued: MailQueued) -> None:
        error = ""
        try:
            async with asyncio.timeout(_DELIVERY_PATIENCE_S):
                await (self._by_smtp if self._smtp_url else self._by_program)(queued_at, queued)
        except (_Rejected, OSError, aiosmtplib.SMTPException) as failure:
            error = str(failure) or type(failure).__name__
            log.warning("mail not delivered", job=queued.job, error=error, trace=queued.trace)
            if not isinstance(failure, _Rejected) and self._bus.clock.now() < queued_at + GIVE_UP_S:
                _, last_pause_s = self._retries.get(queued.id, (0, _FIRST_RETRY_S / 2))
                pause_s = min(2 * last_pause_s, _LONGEST_RETRY_S)
                self._retries[queued.id] = time.monotonic() + pause_s, pause_s
                return
        self._retries.pop(queued.id, None)
        self._settled.add(queued.id)
        await self._record(SettleMail(queued.id, error), queued.trace)

    async def _record(self, action: SettleMail, trace: str) -> None:
        while True:
            deadline, caller = time.time() + PATIENCE_S, Caller(0, "accounting")
            with suppress(InDoubt, Unreachable):
                answer = await ask(
                    self._bus, Request(secrets.token_hex(8), deadline, caller, action, trace)
                )
                if not answer.refusals:
                    return

    async def _by_smtp(self, queued_at: float, queued: MailQueued) -> None:
        url, message = urlsplit(self._smtp_url), EmailMessage()
        message["From"], message["To"] = self._sender, queued.mail.to
        # Otherwise a name that looks like an encoded word would be decoded, line ends and all.
        message["Subject"] = queued.mail.subject.replace("=?", "= ?")
        message["Date"] = formatdate(queued_at, localtime=True)
        # The same on every try, so that a reader's mailbox can drop a repeat.
        message["Message-ID"] = f"<{int(queued_at)}.{queued.id}@{self._sender.partition('@')[2]}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(queued.mail.body)
        try:
            await aiosmtplib.send(
                message,
                recipients=queued.mail.to.split(","),
                hostname=url.hostname,
                port=url.port,
                username=url.username and unquote(url.username),
                password=url.password and unquote(url.password),
                use_tls=url.scheme == "smtps",
                start_tls=url.scheme == "smtp+starttls",
            )
        except aiosmtplib.SMTPRecipientsRefused as error:
            if all(refusal.code >= 500 for refusal in error.recipients):
                raise _Rejected(error.recipients[0].message) from None
            raise

    async def _by_program(self, _queued_at: float, queued: MailQueued) -> None:
        config, mail = self._projector.state.config, queued.mail
        if not os.access(config.mail_program, os.X_OK):
            raise OSError(f"cannot run MailProg {config.mail_program}, and there is no SMTP URL")
        process = await asyncio.create_subprocess_exec(
            *(config.mail_program, "-s", mail.subject, mail.to),
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            env={
                "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin",
                "SLURM_CLUSTER_NAME": config.rules.cluster,
                "SLURM_JOB_ID": str(queued.job),
                "SLURM_JOB_MAIL_TYPE": queued.occasion.value,
            },
        )
        try:
            output, _ = await process.communicate(mail.body.encode())
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise OSError(f"{config.mail_program} failed: {output[-200:].decode(errors='replace')}")
