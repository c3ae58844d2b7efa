"""Which architecture change helped, by how much, at what cost?

Each command of the CLI is one of these functions. docs/commands.md describes them.
"""

from ablations.errors import HarnessError
from harness.api.bench import Benchmark, bench
from harness.api.catalogue import Description, list_variants, show
from harness.api.check_data import DataCheck, check_data
from harness.api.deploy import Export, Prediction, build, export, load, predict
from harness.api.evaluate import Evaluation, evaluate
from harness.api.figures import chart, plot
from harness.api.one_run import Run
from harness.api.profile import Profile, profile
from harness.api.run import Outcome, run
from harness.api.runs import remove, runs
from harness.api.views import compare, effects, report, sync, table

__all__ = [
    "Benchmark",
    "DataCheck",
    "Description",
    "Evaluation",
    "Export",
    "HarnessError",
    "Outcome",
    "Prediction",
    "Profile",
    "Run",
    "bench",
    "build",
    "chart",
    "check_data",
    "compare",
    "effects",
    "evaluate",
    "export",
    "list_variants",
    "load",
    "plot",
    "predict",
    "profile",
    "remove",
    "report",
    "run",
    "runs",
    "show",
    "sync",
    "table",
]
