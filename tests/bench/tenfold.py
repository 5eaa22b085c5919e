"""Run commands.py on Shoal at --scale 1 and 10, and print both, with each service's peak memory.

tenfold.py [WORKLOAD ...]
"""

import json
import subprocess
import sys
from pathlib import Path

from scale import cluster_of

HERE = Path(__file__).parent
SERVICES = ("nats", "scheduler", "accounting", "submit", "agent")


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


def figures(scale):
    with cluster_of((HERE / "slurm.conf").read_text()) as cluster:
        argv = ["/usr/bin/python3", HERE / "commands.py", f"--scale={scale}", *sys.argv[1:]]
        found = json.loads(subprocess.check_output(argv, env=cluster.environment))
        return found | {f"{name}_peak_mb": peak_mb(cluster.pid(name)) for name in SERVICES}


if __name__ == "__main__":
    once, tenfold = figures(1), figures(10)
    print(f"{'':<28}{'Scale 1':>10}{'Scale 10':>10}{'Times':>8}")
    for name, value in once.items():
        print(f"{name:<28}{value:>10}{tenfold[name]:>10}{tenfold[name] / value:>8.1f}")
