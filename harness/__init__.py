"""Which architecture change helped, by how much, at what cost?

Each command of the CLI is one of these functions. docs/commands.md describes them.
"""

from ablations.errors import HarnessError
from harness.api.bench import Benchmark, bench
from harness.api.catalogue import Description, list_variants, show
from harness.api.check_data import DataCheck, check_data
from harness.api.evaluate import Evaluation, evaluate
from harness.api.profile import Profile, profile
from harness.api.run import Outcome, Run, run
from harness.api.views import compare, plot, report, sync, table

__all__ = [
    "Benchmark",
    "DataCheck",
    "Description",
    "Evaluation",
    "HarnessError",
    "Outcome",
    "Profile",
    "Run",
    "bench",
    "check_data",
    "compare",
    "evaluate",
    "list_variants",
    "plot",
    "profile",
    "report",
    "run",
    "show",
    "sync",
    "table",
]
