"""Which mail a job is owed, and what it says. Accounting delivers it."""

from shoal_messages import events as e
from shoal_messages.jobs import JobState, MailType
from shoal_messages.usage import Usage, total
from shoal_scheduler.decisions.books import Books
from shoal_state import Array, Job
from shoal_syntax.durations import UNLIMITED, padded, padded_limit
from shoal_syntax.text import printable

_PERCENT_USED = {MailType.TIME_LIMIT_50: 50, MailType.TIME_LIMIT_80: 80, MailType.TIME_LIMIT_90: 90}
_NOT_FAILURES = (JobState.COMPLETED, JobState.CANCELLED)


def on_start(books: Books, job: Job) -> None:
    if job.spec.mail_types and job.run:
        queued = padded(max(int(job.run.started_at - job.submitted_at), 0))
        _send(books, job, MailType.BEGIN, f"Began, Queued time {queued}")


def on_invalid_dependency(books: Books, job: Job) -> None:
    _send(books, job, MailType.INVALID_DEPEND, "Invalid dependency")


def while_running(books: Books, job: Job) -> float | None:
    """Sends the warnings that are due, and returns when the next one is."""
    if not job.run or job.run.terms.minutes == UNLIMITED:
        return None
    for occasion, percent in _PERCENT_USED.items():
        due = job.run.started_at + job.run.paused_s + job.run.terms.minutes * 60 * percent / 100
        if occasion in job.spec.mail_types and due > books.now:
            return due
        _send(books, job, occasion, f"Reached {percent}% of time limit, {_run_time(books, job)}")
    return None


def on_finish(books: Books, job: Job) -> None:
    if not job.spec.mail_types:
        return
    ran = _run_time(books, job)
    if job.requeued:
        _send(books, job, MailType.REQUEUE, f"Requeued, {ran}")
        return
    if job.state is JobState.TIMEOUT:
        _send(books, job, MailType.TIME_LIMIT, f"Reached time limit, {ran}")
    if array := _summarised(books, job):
        if array.unfinished or MailType.END in array.mailed or MailType.FAIL in array.mailed:
            return
        lowest, highest = array.exit_codes or (0, 0)
        failed = bool(array.failed)
        result = f"{'Mixed' if failed else 'COMPLETED'}, ExitCode [{lowest}-{highest}]"
    else:
        failed = job.state not in _NOT_FAILURES
        result = (
            f"{ran}, {job.state}, ExitCode {job.run.exit.code if job.run and job.run.exit else 0}"
        )
    if failed and MailType.FAIL in job.spec.mail_types:
        _send(books, job, MailType.FAIL, f"Failed, {result}")
    else:
        _send(books, job, MailType.END, f"Ended, {result}")


def _summarised(books: Books, job: Job) -> Array | None:
    """Without ARRAY_TASKS, each kind of mail is sent once for a whole array."""
    per_task = MailType.ARRAY_TASKS in job.spec.mail_types
    return None if per_task else books.state.arrays.get(job.array_id)


def _run_time(books: Books, job: Job) -> str:
    end = job.ending.at if job.ending else books.now
    ran_s = max(end - job.run.started_at - job.run.paused_s, 0) if job.run else 0
    return f"Run time {padded(int(ran_s))}"


def _send(books: Books, job: Job, occasion: MailType, news: str) -> None:
    spec, config = job.spec, books.state.config
    if occasion not in spec.mail_types:
        return
    array = _summarised(books, job)
    if occasion in (array or job).mailed:
        return
    if array:
        who = f"Array Summary Job_id={job.array_id}_* ({job.array_id})"
    else:
        who = f"Array Task Job_id={job.label} ({job.id})" if job.array_id else f"Job_id={job.id}"
    subject = printable(f"Slurm {who} Name={spec.name} {news}")
    body = "".join(
        f"{label + ':':<11} {printable(value)}\n"
        for label, value in _facts(job, array, config.rules.cluster).items()
        if value
    )
    addresses = (spec.mail_user or spec.user.name).split(",")
    domain = f"@{config.mail_domain}" if config.mail_domain else ""
    to = ",".join(address if "@" in address else address + domain for address in addresses)
    mail = e.Mail(to, subject, f"{body}\nFor more: sacct -j {job.array_id or job.id}\n")
    books.emit(e.MailQueued(books.state.next_mail_id, job.id, occasion, mail), job)


def _facts(job: Job, array: Array | None, cluster: str) -> dict[str, str]:
    spec, run = job.spec, job.run
    facts = {
        "Job": str(job.array_id) if array else job.label,
        "Name": spec.name,
        "User": spec.user.name,
        "Cluster": cluster,
        "Partition": run.terms.partition if run else ",".join(spec.partitions),
        "Time limit": padded_limit((run.terms if run else job.terms[0]).minutes),
        "Folder": spec.workdir,
    }
    if array:
        return facts | {"Tasks": str(len(array.tasks)), "Unfinished": str(len(array.unfinished))}
    facts |= {"State": job.state, "Cause": job.ending.detail if job.ending else ""}
    if run:
        facts |= {"Nodes": run.nodelist, "CPUs": str(sum(share.cpus for share in run.shares))}
    if run and spec.payload:
        facts["Output"] = run.spec.files(job.id, job.array_id, job.task, run.shares[0].node).stdout
    if run and run.exit:
        used = total(each.usage for each in (run.exit, run.derived) if each) or Usage()
        facts["Exit code"] = f"{run.exit.code}:{run.exit.signal}"
        facts["CPU time"] = padded(int(used.cpu_s))
    return facts
