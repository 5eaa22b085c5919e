"""The commands' names, and the two-line scripts that start the client under each."""

COMMANDS = (
    "sacct",
    "sacctmgr",
    "salloc",
    "sbatch",
    "scancel",
    "scontrol",
    "seff",
    "serror",
    "sfree",
    "sinfo",
    "sprio",
    "sq",
    "squeue",
    "sreport",
    "srun",
    "sshare",
    "sshow",
    "sstat",
    "stail",
    "swhy",
)


def launcher(command: str, interpreter: str, library: str = "", socket: str = "") -> str:
    """With `library`, the client is loaded from that folder and is tied to `socket`."""
    setup = f"import sys; sys.path[:0] = [{library!r}]\n" if library else ""
    return (
        f"#!{interpreter}\n{setup}import shoal_client; shoal_client.main({command!r}, {socket!r})\n"
    )
