"""The `harness` command: parse, call, print."""

import atexit
import gc
import io
import sys

from ablations.errors import HarnessError
from harness.cli.commands import app
from harness.core.progress import log_to_stderr


def main() -> None:
    """A user's mistake ends in its message and exit status 1, with no traceback."""
    log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="replace"
        )  # a sign that the locale lacks must not lose a table
    # Searching torch's and timm's objects for garbage, over and over as they are imported and
    # once more at the exit, would take seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.disable)
    try:
        app(prog_name="harness")
    except HarnessError as error:
        sys.exit(f"Error: {error}")
