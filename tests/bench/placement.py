"""Times the placement core, through its Python binding, filling 10,000 mixed nodes."""

import random
import time

from shoal_placement import Demand, Hardware, Load, MemoryUnit, Pool, Request

rng = random.Random(1)
pool = Pool(
    [Hardware(64, 1, 2, 1, 256_000, [0])] * 9000 + [Hardware(32, 1, 2, 2, 512_000, [4])] * 1000, 1
)
shapes = [
    {"cpus_per_task": 4},
    {"tasks": 16, "max_nodes": 16},
    {"min_nodes": 4, "max_nodes": 4, "tasks_per_node": 8},
    {"gpu_kinds": 1, "gpus_per_node": 1, "cpus_per_task": 2},
]
common = {"memory_unit": MemoryUnit.PER_CPU, "memory_mb": 2000, "allowed": -1, "featured": -1}
requests = [Request(pool, Demand(**common, **shape)) for shape in shapes]
jobs = rng.choices(requests, weights=(6, 2, 1, 1), k=30_000)

load, began = Load(pool), time.perf_counter()
for request in jobs:
    slices = load.find(request, pool.everything)
    assert slices
    for part in slices:
        load.claim(part)
print("placements_per_s", round(len(jobs) / (time.perf_counter() - began)))
