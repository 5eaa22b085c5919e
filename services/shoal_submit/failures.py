class Failure(Exception):
    """Ends a command. `{command}` in a line stands for its name; the hint follows Slurm's words."""

    def __init__(self, *lines: str, hint: str = "", status: int = 1) -> None:
        super().__init__(*lines)
        self.lines, self.hint, self.status = lines, hint, status


ERROR = "{command}: error: "


def error(*messages: str, hint: str = "", status: int = 1) -> Failure:
    """The usual form: each line starts with `sbatch: error: `."""
    return Failure(*(ERROR + message for message in messages), hint=hint, status=status)
