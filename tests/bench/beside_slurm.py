"""Run commands.py on Debian's Slurm, tuned, and then on Shoal, and print the ratios.

    beside_slurm.py [--scale N] [WORKLOAD ...]

Then bare Python is timed, and the array runs on HyperQueue.
"""

import json
import subprocess
import sys
from pathlib import Path

from commands import median_ms

HERE = Path(__file__).parent
TUNING = (
    "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1,"
    "bf_continue,partition_job_depth=500,default_queue_depth=1000"
)
COMMANDS = [HERE / "slurm.conf", "--", "/usr/bin/python3", HERE / "commands.py"]
SLURM = [sys.executable, HERE / "with_slurm.py", "--set", TUNING, *COMMANDS]
SHOAL = [Path(sys.executable).with_name("shoal"), "run", "--conf", *COMMANDS]
HYPERQUEUE = [
    HERE.parent / "clients/on-loopback.sh",
    HERE.parents[1] / "build/hyperqueue/bin/python",
    HERE / "on_hyperqueue.py",
]


def figures(argv):
    return json.loads(subprocess.check_output([*argv, *sys.argv[1:]]).splitlines()[-1])


def compare(peer, theirs, ours):
    print(f"{'':<28}{peer:>12}{'Shoal':>10}{'Times better':>14}")
    for name, value in theirs.items():
        ratio = ours[name] / value if name.endswith("_per_s") else value / ours[name]
        print(f"{name:<28}{value:>12}{ours[name]:>10}{ratio:>14.1f}", flush=True)


if __name__ == "__main__":
    slurm, shoal = figures(SLURM), figures(SHOAL)
    compare("Slurm", slurm, shoal)
    print(f"python -c pass, ms {median_ms(200, '/usr/bin/python3', '-c', 'pass'):.1f}", flush=True)
    if "array_jobs_per_s" in shoal:
        compare("HyperQueue", figures(HYPERQUEUE), shoal)
