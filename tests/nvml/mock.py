"""A host with four cards, as far as the real pynvml can tell."""

import subprocess
from pathlib import Path

# By the number of the device file. 0 and 3 are A100s, 1 is a 2080 Ti and 2 is an A10.
UUIDS = [f"GPU-{letter * 8}-0000-0000-0000-{minor:012}" for minor, letter in enumerate("abcd")]


def build(folder):
    """The environment in which a process finds the cards."""
    source, library = Path(__file__).with_suffix(".c"), folder / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-Wall", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
