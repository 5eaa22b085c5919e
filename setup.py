"""What pyproject.toml cannot declare: the C core, and a launcher for each Slurm command.

Entry points would do for the launchers, but pip's wrappers import `re`, which doubles the time
that a command takes.
"""

import runpy
from pathlib import Path

from setuptools import setup

launchers = runpy.run_path("libs/shoal_client/launchers.py")
folder = Path("build/launchers")
folder.mkdir(parents=True, exist_ok=True)
for command in launchers["COMMANDS"]:
    (folder / command).write_text(launchers["launcher"](command, interpreter="python"))

setup(
    cffi_modules=["csrc/build_binding.py:ffi"],
    scripts=[str(folder / command) for command in launchers["COMMANDS"]],
)
