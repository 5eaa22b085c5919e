"""Policy on the real services. The decisions themselves are tested in tests/scheduler."""

import json
import re
from datetime import datetime, timedelta

import pytest

from harness.bus import sql
from harness.cluster import LAB, SHOAL, UNTIL_GO, eventually, needs_root

SITE = """
DefMemPerCPU=100 PrivateData=jobs,usage,users PreemptType=preempt/partition_prio KillWait=1
NodeName=n1 CPUs=2 RealMemory=1000
PartitionName=main Nodes=n1 Default=YES DefaultTime=60 PreemptMode=REQUEUE
PartitionName=nap Nodes=n1 DefaultTime=60 PreemptMode=SUSPEND
PartitionName=urgent Nodes=n1 DefaultTime=5 PriorityTier=2
"""


def test_preempted_jobs_are_requeued_or_suspended_and_go_on(start):
    cluster = start(SITE)
    requeued = cluster.submit(f"-o out --open-mode append --wrap 'echo up; {UNTIL_GO}'")
    suspended = cluster.submit(f"-p nap --wrap '{UNTIL_GO}'")
    cluster.read("out")
    assert cluster.run("srun -Q -p urgent -c2 squeue -h -p main,nap -S i -o %t").split() == [
        "PD",
        "S",
    ]
    cluster.go()
    assert [cluster.finish(job) for job in (requeued, suspended)] == ["COMPLETED|0:0"] * 2
    assert "DUE TO PREEMPTION" in cluster.read("out")
    assert cluster.run(f"sacct -nXDP -j {requeued} -o State").split() == ["PREEMPTED", "COMPLETED"]


def test_among_many_users_a_change_of_shares_shows_at_once_in_every_listing(start):
    cluster, others = start(SITE), ",".join(f"user{number}" for number in range(10_000))
    cluster.run("sacctmgr -i add account ours,theirs; sacctmgr -i add user $(id -un) account=ours")
    cluster.run(f"sacctmgr -iQ add user {others} account=theirs")
    job = cluster.submit("-A ours --begin=now+1day --wrap true")

    def priority_with(shares):
        cluster.run(f"sacctmgr -i modify account ours set fairshare={shares}")
        [priority] = set(cluster.run(f"sprio -h -j {job} -o %Y; squeue -h -o %Q").split())
        return int(priority)

    assert priority_with(0) < priority_with(5)


def test_why_gives_advice_that_works_and_the_cause_of_an_end(start):
    cluster = start(SITE)
    cluster.submit(f"--wrap '{UNTIL_GO}'"), cluster.submit("-c2 --wrap true")
    job = cluster.submit("-t 600 --wrap 'exit 3'")
    text = cluster.run(f"swhy {job}")
    assert "It should start by 2" in text
    cluster.run(re.search("scontrol update .* TimeLimit=.*", text)[0])
    assert cluster.finish(job) == "FAILED|3:0"
    assert "exited with code 3" in cluster.run(f"{SHOAL} why {job} --dir {cluster.root}")
    cluster.go()


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ("-w n01 -c4", "CPUsPerTask"),
        ("-w n01 -c4 -a 1,3", "CPUsPerTask"),
        ("-w n01 -N1 -n4", "NumTasks"),
        ("-N3 -c4", "NumNodes"),
        ("-w n01 --mem=30G", "MinMemoryNode"),
        ("-w n01 --mem-per-cpu=30G", "MinMemoryCPU"),
    ],
)
def test_the_command_that_why_offers_starts_the_job(lab, options, key):
    lab.submit(f"-w n01 -c6 --wrap '{UNTIL_GO}'")
    job = lab.submit(f"{options} --wrap true")
    lab.run(re.search(f"scontrol update .* {key}=.*", lab.run(f"swhy {job}"))[0])
    assert set(lab.finish(job).split()) == {"COMPLETED|0:0"}


def test_why_gives_the_named_tasks_start_and_advice_under_a_limit(start):
    cluster = start(SITE)
    cluster.run("sacctmgr -i add account lab; sacctmgr -i add user $(id -un) account=lab")
    job = cluster.submit("-H -A lab -c2 --wrap true")
    cluster.run("sacctmgr -i modify account lab set MaxWall=30:00 MaxTRES=cpu=1")
    text = cluster.run(f"scontrol release {job}; swhy {job}")
    cluster.run(re.search("scontrol update .* TimeLimit=30:00 CPUsPerTask=1", text)[0])
    assert cluster.finish(job) == "COMPLETED|0:0"
    cluster.run("sacctmgr -i modify account lab set MaxWall=-1 MaxTRES=cpu=-1")
    cluster.submit(f"-c2 --wrap '{UNTIL_GO}'")
    array = cluster.submit("-a 1-10 -c2 -t 5 --wrap true")
    first, last = (
        datetime.fromisoformat(re.search(f"{who} should start by (.*), on n1", text)[1])
        for who, text in (
            ("Its first task", cluster.run(f"swhy {array}")),
            ("It", cluster.run(f"swhy {array}_10")),
        )
    )
    assert last - first == timedelta(minutes=45)
    cluster.go()


def test_why_gives_the_time_that_a_job_may_begin(lab):
    job = lab.submit("--begin=2099-01-02T03:04:05 --wrap true")
    assert "It may start from 2099-01-02T03:04:05." in lab.run(f"swhy {job}")
    lab.run(f"scancel {job}")


def test_why_points_to_the_output_of_a_task_and_only_if_there_is_some(lab):
    array = lab.submit("-a 1-2 --wrap 'exit 3'")
    unopened = lab.submit("-o /dev/null/out --wrap true")
    lab.finish(array), lab.finish(unopened)
    assert re.findall("`(.*)`", lab.run(f"swhy {array}")) == [f"serror {array}_{n}" for n in (1, 2)]
    assert "serror" not in (text := lab.run(f"swhy {unopened}"))
    assert "cannot open" in text


def test_scontrol_checks_a_reservations_users_and_changes_only_its_end(start):
    cluster = start(SITE)
    create = "scontrol create reservation ReservationName=r StartTime=now Duration=60 Nodes=n1"
    update = "scontrol update ReservationName=r"
    cluster.run(f"{create} Users=root; {update} Duration+=40; {update} Duration-=10")
    assert "Duration=01:30:00" in cluster.run("scontrol show reservation r")
    for command, complaint in (
        (f"{create} Users=root,nosuch", "Error creating the reservation: Invalid user id"),
        (f"{update} Users+=-nosuch", "slurm_update error: Invalid user id"),
        (f"{update} StartTime=now+10minutes", "slurm_update error: Reservation already started"),
        (f"{update} EndTime+=10", "Invalid EndTime"),
    ):
        assert complaint in cluster.run(f"! {command} 2>&1")


def test_a_job_that_waits_for_maintenance_shows_slurms_reason(start):
    cluster = start(SITE)
    cluster.run(
        "scontrol create reservation StartTime=now+30minutes Duration=60 Nodes=ALL Users=root "
        "Flags=MAINT"
    )
    job = cluster.submit("--wrap true")
    assert cluster.run("squeue -h -o %R") == "(ReqNodeNotAvail, Reserved for maintenance)"
    record = cluster.run(f"scontrol show job {job}")
    assert " Reason=ReqNodeNotAvail,_Reserved_for_maintenance " in record
    assert json.loads(cluster.run("squeue --json"))["jobs"][0]["state_reason"] == "ReqNodeNotAvail"


def test_sacctmgr_lists_names_before_associations_and_indents_a_tree(start):
    cluster = start(SITE)
    cluster.run("sacctmgr -i add account lab; sacctmgr -i add account sub parent=lab")
    added = cluster.run("sacctmgr -i add user daemon,bin account=sub").splitlines()
    assert [line.split()[0] for line in added[1:]] == ["bin", "daemon", "Associations", "A", "A"]
    tree = cluster.run("sacctmgr -nP show assoc tree format=account,user").splitlines()
    assert (tree[0], tree[-4:]) == ("root|", [" lab|", "  sub|", "   sub|bin", "   sub|daemon"])


def test_sacctmgr_shows_inherited_limits_but_not_a_groups(start):
    cluster = start(SITE)
    for words in (
        "account sci MaxJobs=3 DefaultQOS=normal GrpJobs=7 MaxTRES=cpu=4,mem=1G",
        "account sub parent=sci MaxTRES=cpu=2",
        "user daemon account=sci",
        "user bin account=sub MaxJobs=1",
    ):
        cluster.run(f"sacctmgr -i add {words}")
    show = "sacctmgr -nP show assoc format=account,user,maxjobs,maxtres,grpjobs,defaultqos"
    assert cluster.run(f"{show} account=sci,sub").splitlines() == [
        "sci||3|cpu=4,mem=1G|7|normal",
        "sci|daemon|3|cpu=4,mem=1G||normal",
        "sub||3|cpu=2,mem=1G||normal",
        "sub|bin|1|cpu=2,mem=1G||normal",
    ]
    assert cluster.run(f"{show} user=bin WOPLimits") == "sub|bin|1|||"


@needs_root
def test_priorities_agree_and_private_data_stays_private(start):
    cluster = start(SITE)
    cluster.run("sacctmgr -i add account lab; sacctmgr -i add user alice,bob account=lab")
    cluster.run(f"sbatch -c2 --wrap '{UNTIL_GO}'", user="alice")
    eventually(lambda: int(cluster.run("sshare -nUP -u alice -o RawUsage")) > 0)
    theirs = [cluster.run("sbatch --parsable --wrap true", user=user) for user in ("alice", "bob")]
    listed = cluster.run("squeue -h -t PD -o '%i %Q'").splitlines()
    assert [line.split()[0] for line in listed] == theirs[::-1]
    assert cluster.run("sprio -h -S -Y -o '%i %Y'").splitlines() == listed
    assert (
        cluster.run(f"sprio -h -j {theirs[0]},999 -o %i; sprio -h -u bob -o %i").split() == theirs
    )
    assert cluster.run("sprio -hw").split() == ["Weights", "1", "1000", "10000"]
    for command in ("squeue", "sacct -a -o User", "sprio -l", "sshare -a", "sacctmgr show user"):
        assert "alice" in cluster.run(command)
        assert "alice" not in cluster.run(command, user="bob")
    assert "alice" not in cluster.run(f"swhy {theirs[1]}", user="bob")
    top = "sreport -nP user top start=now-1hour format=login,account"
    assert eventually(lambda: cluster.run(top)) == "alice|lab"
    assert "alice" not in cluster.run("sreport user top start=now-1hour", user="bob")
    figures = cluster.run("sreport -nP -t seconds cluster utilization start=now-1hour").split("|")
    assert sum(map(int, figures[1:4])) == int(figures[4]) > 0
    cluster.go()


def test_listed_priorities_follow_changes_of_policy(start):
    cluster = start(f"PriorityWeightQOS=1000 PriorityWeightFairshare=10000{SITE}")
    cluster.run("sacctmgr -i add qos high priority=10; scontrol update partition=main state=down")
    cluster.submit("-q high -A lab --wrap true")
    seen = [cluster.run("squeue -h -o %Q")]
    for change in (
        "add qos higher priority=20",
        "add account lab",
        "add user $(id -un),bin account=lab",
    ):
        cluster.run(f"sacctmgr -i {change}")
        seen.append(cluster.run("squeue -h -o %Q"))
        assert seen[-1] == cluster.run("sprio -h -o %Y")
    assert int(seen[0]) - int(seen[1]) == 500
    sql(cluster, "DO $$ BEGIN ASSERT (SELECT payer LIKE 'lab/%' FROM shoal.jobs); END $$")


def test_reported_usage_is_that_of_the_jobs_within_the_period(start):
    cluster = start(SITE)
    job = cluster.submit("-W -c2 --wrap 'sleep 2'")
    began, whole = cluster.run(f"sacct -nXP -j {job} -o Start,CPUTimeRAW").split("|")
    second = (datetime.fromisoformat(began) + timedelta(seconds=1)).isoformat()
    used = [
        int(cluster.run(f"sreport -nP -t seconds user top {period} format=used"))
        for period in ("start=now-1hour", f"start=now-1hour end={second}", f"start={second}")
    ]
    assert used == [int(whole), 2, int(whole) - 2]


def test_the_clusters_own_history_is_simulated(start):
    cluster = start(f"Licenses=cad:1 {SITE}")
    cluster.run("sacctmgr -i add qos one MaxJobsPU=1; sbatch -W -q one -a 1-3 --wrap true")
    cluster.run("sbatch -W -L cad -a 1-2 --wrap true")

    def jobs_run_under(conf):
        (cluster.workdir / "new.conf").write_text(conf)
        command = f"{SHOAL} simulate --conf new.conf --json --dir {cluster.root}"
        return json.loads(cluster.run(command))["jobs"]

    assert (jobs_run_under(f"Licenses=cad:2 {SITE}"), jobs_run_under(SITE)) == (5, 3)


@needs_root
def test_private_nodes_and_partitions_are_shown_only_to_operators(start):
    cluster = start(f"PrivateData=nodes\n{LAB}")
    denied = cluster.attempt("sinfo", user="alice")
    assert (denied.stdout, denied.returncode) == ("", 1)
    assert denied.stderr.startswith("slurm_load_node: Access/permission denied")
    assert "normal" in cluster.run("scontrol show partition; srun true", user="alice")
    cluster.conf.write_text(f"PrivateData=partitions\n{LAB}")
    assert "normal" in cluster.run("scontrol reconfigure; sinfo")
    assert "permission denied" in cluster.attempt("scontrol show partition", user="alice").stderr
