"""What nodes tell the scheduler, and what follows when one fails."""

from collections.abc import Iterable

from shoal_config.model import NodeStatus
from shoal_messages import events as e
from shoal_messages.jobs import JobState, Reason
from shoal_messages.requests import Fault, Progress
from shoal_scheduler.decisions.books import Books
from shoal_state import Job
from shoal_syntax import hostlist

NOT_RESPONDING = "Not responding"
MAX_AUTOMATIC_REQUEUES = 5  # A job that brings nodes down must not work through them all.

_OUTCOMES = {
    Fault.TIME_LIMIT: (JobState.TIMEOUT, Reason.TIME_LIMIT),
    Fault.LAUNCH: (JobState.FAILED, Reason.LAUNCH_FAILURE),
    Fault.NODE: (JobState.REQUEUED, Reason.NODE_DOWN),
    Fault.LOST: (JobState.NODE_FAIL, Reason.SYSTEM_FAILURE),
}


def register(books: Books, names: list[str], host: e.Host) -> None:
    nodes = books.state.nodes
    restarted = [
        name for name in names if (was := nodes[name].host) and was.boot_id != host.boot_id
    ]
    fail_jobs_on(books, restarted, "was restarted")
    if news := [name for name in names if not nodes[name].responding or nodes[name].host != host]:
        books.emit(e.NodesRegistered(hostlist.compress(news), host))
    returned = [name for name in names if nodes[name].reason == NOT_RESPONDING]
    if returned and books.state.config.return_to_service:
        books.emit(e.NodeStatusSet(hostlist.compress(returned), NodeStatus.UP))


def lose(books: Books, names: list[str]) -> None:
    books.emit(e.NodesLost(hostlist.compress(names)))
    if were_up := [name for name in names if books.state.nodes[name].status is NodeStatus.UP]:
        nodelist = hostlist.compress(were_up)
        books.emit(e.NodeStatusSet(nodelist, NodeStatus.DOWN, NOT_RESPONDING, "root"))
    fail_jobs_on(books, names, "stopped responding")


def fail_jobs_on(books: Books, names: Iterable[str], what_happened: str) -> None:
    """Ends the jobs on nodes that cannot be waited for, and requeues those that allow it."""
    for name in names:
        for job in [books.state.jobs[job_id] for job_id in books.state.nodes[name].shares]:
            if not job.ending:
                detail = f"node {name} {what_happened}"
                books.emit(
                    e.JobsEnding([job.id], JobState.NODE_FAIL, Reason.NODE_DOWN, detail), job
                )
                if _may_run_again(job):
                    books.emit(e.JobsRequeued([job.id]), job)
            books.emit(e.NodeVacated(job.id, name), job)


def _may_run_again(job: Job) -> bool:
    return bool(job.spec.requeue) and job.attempt < MAX_AUTOMATIC_REQUEUES


def hear(books: Books, news: Progress) -> None:
    """Reports are repeated until acknowledged, so each part takes effect only if it is new."""
    job = books.state.jobs.get(news.job)
    if not job or job.attempt != news.attempt or not job.run or news.node not in job.run.occupied:
        return
    if news.prepared and news.node in job.run.unprepared:
        books.emit(e.NodePrepared(job.id, news.node), job)
    if news.exit and not job.run.exit:
        books.emit(e.ScriptExited(job.id, news.exit), job)
    if news.ended_at and not job.ending:
        _end(books, job, news)
    if not news.vacated or not job.ending:
        return
    fault = news.detail if news.fault is Fault.NODE else news.epilog_error
    if fault and books.state.nodes[news.node].status is NodeStatus.UP:
        books.emit(e.NodeStatusSet(news.node, NodeStatus.DRAIN, fault, "root"), job)
    books.emit(e.NodeVacated(job.id, news.node), job)


def _end(books: Books, job: Job, news: Progress) -> None:
    if news.fault:
        outcome, reason = _OUTCOMES[news.fault]
    elif news.exit and not (news.exit.code or news.exit.signal):
        outcome, reason = JobState.COMPLETED, Reason.NONE
    else:
        outcome, reason = JobState.FAILED, Reason.NON_ZERO_EXIT
    # A node's clock may be ahead, and an end in the future would hide the job from sacct.
    ended_at = min(news.ended_at, books.now)
    books.emit(e.JobsEnding([job.id], outcome, reason, news.detail, ended_at=ended_at), job)
    never_began = news.fault is Fault.NODE  # So even --no-requeue allows another attempt.
    if never_began or (news.fault is Fault.LOST and _may_run_again(job)):
        books.emit(e.JobsRequeued([job.id]), job)
