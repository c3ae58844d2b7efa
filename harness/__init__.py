"""Which architecture change helped, by how much, at what cost?

Each command of the CLI is one of these functions. docs/commands.md describes them.
"""

from ablations.errors import HarnessError
from harness.api.bench import Benchmark, bench
from harness.api.catalogue import Description, list_variants, show
from harness.api.profile import Profile, profile
from harness.api.run import Outcome, Run, run
from harness.api.views import plot, report, sync

__all__ = [
    "Benchmark",
    "Description",
    "HarnessError",
    "Outcome",
    "Profile",
    "Run",
    "bench",
    "list_variants",
    "plot",
    "profile",
    "report",
    "run",
    "show",
    "sync",
]
