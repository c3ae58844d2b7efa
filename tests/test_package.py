"""The wheel, used away from the checkout. It borrows this environment's dependencies."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.slow
def test_the_wheel_holds_all_that_a_run_and_a_report_need(tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, env=environment
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
    (wheel,) = (tmp_path / "dist").iterdir()
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel)
    where = python("-c", "import ablations, harness; print(ablations.__file__, harness.__file__)")
    assert all(path.startswith(str(tmp_path)) for path in where.split())

    briefly = ("--epochs", "1", "--kernels", "stock", "--json")
    (row,) = json.loads(python("site/bin/harness", "run", "convnext-step0", *briefly))
    assert row["top1"] > 50
    assert "report.html" in python("site/bin/harness", "report")
    assert list(tmp_path.glob("results/local/wandb/offline-run-*"))
    assert "Zalando" in (tmp_path / "site/harness/data/fashion_mnist/LICENSE").read_text()
