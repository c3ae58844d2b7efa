"""Accuracy class by class, and which classes are taken for which."""

import statistics
from collections import Counter
from typing import NamedTuple

from harness.analysis.noise import fit_noise
from harness.analysis.rows import Row
from harness.analysis.statistics import Difference, contrast
from harness.store.results import ByClass


class ClassDifference(NamedTuple):
    name: str
    images: int
    base_top1: float
    top1: float
    difference: Difference


class Confusion(NamedTuple):
    true: str
    predicted: str
    images: float  # the mean over the seeds
    percent: float  # of the true class's images


def counts_by_seed(row: Row) -> dict[int, ByClass]:
    """Returns the counts of the runs that have them: not of those that diverged, or older ones."""
    return {run.inputs.seed: run.result.by_class for run in row.runs if run.result.by_class}


def class_differences(row: Row, base: Row) -> list[ClassDifference]:
    """Sets a row against another in each class that has held-out images, the largest loss first.

    It uses the seeds at which both have counts, and corrects for the number of classes.
    """
    sides = counts_by_seed(base), counts_by_seed(row)
    if not (seeds := sorted(sides[0].keys() & sides[1].keys())):
        return []
    first = sides[1][seeds[0]]
    sizes = {index: images for index, images in enumerate(first.images) if images}
    found = []
    for index, images in sizes.items():
        before, after = (
            {s: 100 * side[s].correct[index] / images for s in seeds} for side in sides
        )
        gap = contrast({0: -1, 1: 1}, fit_noise({0: before, 1: after}, images), len(sizes))
        assert gap is not None
        means = statistics.fmean(before.values()), statistics.fmean(after.values())
        found.append(ClassDifference(first.names[index], images, *means, gap))
    return sorted(found, key=lambda each: round(each.difference.mean, 9))


def commonest_confusions(row: Row, most: int) -> list[Confusion]:
    """Returns the commonest errors among those whose count is known at every seed."""
    runs = list(counts_by_seed(row).values())
    listed = [{(true, taken): n for true, taken, n in run.confusions} for run in runs]
    totals = sum(map(Counter, listed), Counter[tuple[int, int]]())
    for run, own in zip(runs, listed, strict=True):
        unlisted = [images - right for images, right in zip(run.images, run.correct, strict=True)]
        for (true, _), count in own.items():
            unlisted[true] -= count
        for pair in [pair for pair in totals if pair not in own and unlisted[pair[0]]]:
            del totals[pair]  # this seed may have made the error too rarely to list it
    found = []
    for (true, taken), total in sorted(totals.items(), key=lambda item: (-item[1], item[0]))[:most]:
        names, mean = runs[0].names, total / len(runs)
        found.append(Confusion(names[true], names[taken], mean, 100 * mean / runs[0].images[true]))
    return found
