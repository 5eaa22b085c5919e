from harness.simulation import SMALL, Simulation, jobs
from shoal_messages import events as e
from shoal_messages import requests as r


def subjects(site):
    return [event.mail.subject for event in site.events(e.MailQueued)]


def test_a_jobs_mail():
    site = Simulation(f"MailDomain=example.org\n{SMALL}")
    job = site.sbatch("--mail-type=ALL")
    site.advance(65)
    site.ask(r.Requeue(jobs(job)))
    site.finish(job), site.finish(job, code=3)
    assert subjects(site) == [
        "Slurm Job_id=1 Name=job Began, Queued time 00:00:00",
        "Slurm Job_id=1 Name=job Requeued, Run time 00:01:05",
        "Slurm Job_id=1 Name=job Began, Queued time 00:00:00",
        "Slurm Job_id=1 Name=job Failed, Run time 00:00:00, FAILED, ExitCode 3",
    ]
    mail = site.events(e.MailQueued)[-1].mail
    assert mail.to == "alice@example.org"
    assert "/home/slurm-1.out" in mail.body


def test_time_limit_warnings_come_once_each():
    site = Simulation()
    job = site.sbatch("-t 10 --mail-type=TIME_LIMIT_50,TIME_LIMIT_90,TIME_LIMIT")
    site.advance(400)
    site.restart()
    site.advance(200)
    site.report(site.job(job), "n1", ended_at=site.now, fault=r.Fault.TIME_LIMIT, vacated=True)
    assert [subject.partition("job ")[2] for subject in subjects(site)] == [
        "Reached 50% of time limit, Run time 00:05:00",
        "Reached 90% of time limit, Run time 00:09:00",
        "Reached time limit, Run time 00:10:00",
    ]


def test_an_array_gets_one_mail_unless_it_asks_for_each_task():
    site = Simulation()
    for types in ("END", "END,ARRAY_TASKS"):
        array = site.sbatch(f"--array=1-2 --mail-type={types}")
        site.finish(array, 1), site.finish(array, 2, code=2)
    assert subjects(site) == [
        "Slurm Array Summary Job_id=1_* (1) Name=job Ended, Mixed, ExitCode [0-2]",
        "Slurm Array Task Job_id=3_1 (4) Name=job Ended, Run time 00:00:00, COMPLETED, ExitCode 0",
        "Slurm Array Task Job_id=3_2 (3) Name=job Ended, Run time 00:00:00, FAILED, ExitCode 2",
    ]
