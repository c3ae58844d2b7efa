"""The `harness` command: parse, call, print."""

import sys

from ablations.errors import HarnessError
from harness.cli.commands import app
from harness.progress import log_to_stderr


def main() -> None:
    """A user's mistake ends in its message and exit status 1, with no traceback."""
    log_to_stderr()
    try:
        app(prog_name="harness")
    except HarnessError as error:
        sys.exit(f"Error: {error}")
