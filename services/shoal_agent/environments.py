"""An environment as a process holds it: `NAME=value`, each with a NUL after it."""

from shoal_agent.preludes import CannotStart, Environment


def pack(variables: Environment) -> bytes:
    packed = b"\0".join([*map(b"=".join, variables.items()), b""])
    # What followed it would become a variable of its own, even for a hook that runs as root.
    if packed.count(0) != len(variables):
        raise CannotStart("a variable of the environment holds a NUL")
    return packed
