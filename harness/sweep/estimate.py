"""Says what a sweep is going to cost."""

import logging
from collections.abc import Mapping

from harness.core.text import counted
from harness.store.records import SpeedRecord
from harness.store.rows import RowRecord
from harness.sweep.request import Sweep
from harness.sweep.tune import USUAL_TRIALS

log = logging.getLogger(__name__)

_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def trial_runs(sweep: Sweep) -> float:
    """Returns how many full runs the search for one row's rate usually costs."""
    images = sweep.validation.train_images if sweep.validation else 0
    return USUAL_TRIALS * images / len(sweep.data.train)


def say_plan(sweep: Sweep, stored: int, searches: int, place: str) -> None:
    runs, variants = len(sweep.plans) * len(sweep.seeds), len(sweep.plans)
    log.info(
        "Plan: %s of %s on %s, %d stored already.",
        counted(runs, "run"),
        counted(variants, "variant"),
        place,
        stored,
    )
    if searches and sweep.validation:
        log.info(
            "Tuning the learning rate of %s first, on %s held-out training images, costs about as"
            " much as %s more. --no-tune shares the recipe's rate.",
            counted(searches, "variant"),
            f"{sweep.validation.test_images:,}",
            counted(round(searches * trial_runs(sweep)), "run"),
        )


def seconds(
    rows: Mapping[str, RowRecord], runs: Mapping[str, float], speeds: Mapping[str, SpeedRecord]
) -> float:
    """Returns the time on one device. `runs` is how many full runs each variant still needs."""
    total = 0.0
    for name, row in rows.items():
        data, speed = row.inputs.data, speeds[name]
        assert speed.step_images_per_s  # `run` times on the eager runtime
        epoch = data.train_images / speed.step_images_per_s + data.test_images / speed.images_per_s
        total += runs[name] * row.inputs.epochs * epoch
    return total


def duration(seconds: float) -> str:
    size, unit = next(pair for pair in _UNITS if seconds >= 2 * pair[0] or pair[0] == 1)
    return counted(max(1, round(seconds / size)), unit)
