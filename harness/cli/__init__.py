"""The `harness` command: parse, call, print."""

import logging
import sys

from ablations.errors import HarnessError
from harness.cli.commands import app


def main() -> None:
    """A user's mistake ends in its message and exit status 1, with no traceback."""
    log = logging.getLogger("harness")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        app(prog_name="harness")
    except HarnessError as error:
        sys.exit(f"Error: {error}")
