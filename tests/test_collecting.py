import subprocess
import sys

REPLACING = """
import gc
from shoal_replica.collecting import limit_pauses

kept = [[] for _ in range(500_000)]
gc.freeze()
for first in range(0, len(kept), 100):
    for at in range(first, first + 100):
        kept[at] = [sum(range(20))]
    limit_pauses()
print(len(gc.get_objects()))
"""


def test_the_collector_has_little_to_visit_after_old_objects_have_been_replaced():
    watched = subprocess.check_output([sys.executable, "-c", REPLACING])
    assert int(watched) < 100_000
