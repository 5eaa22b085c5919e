"""Answers --help and --version when no cluster is running: `python -m` this, COMMAND OPTION."""

import sys

from shoal_submit.catalogue import COMMANDS

if __name__ == "__main__":
    command = COMMANDS[sys.argv[1]]
    print(command.about(command.parse(sys.argv[2:])[0]))
