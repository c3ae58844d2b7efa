"""The verdicts, against SciPy, the reference study's scores and simulation."""

import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import stats

from benchmarks.verdicts import Scenario, error_rate, power
from harness.analysis import statistics
from harness.analysis.statistics import contrast, fit_noise
from tests.conftest import ROOT

# The `quick` study as 0.2.0 ran it: resnet50, steps 0 to 8, then cvt-13 and swin-tiny.
MEASURED = [
    [76.2, 78.65, 78.0],
    [87.3, 87.35, 87.15],
    [86.9, 87.6, 86.35],
    [86.1, 85.7, 85.75],
    [86.45, 85.75, 86.1],
    [86.3, 86.0, 85.45],
    [86.5, 86.3, 86.25],
    [86.15, 86.7, 85.95],
    [86.0, 85.05, 85.7],
    [85.75, 85.65, 84.95],
    [85.75, 85.35, 85.3],
    [82.3, 82.1, 81.4],
    [83.85, 83.05, 82.1],
    [86.4, 85.65, 84.65],
    [86.25, 86.35, 85.9],
    [84.75, 85.2, 84.75],
]


def study_of(table):
    return {v: {s: y for s, y in enumerate(row) if np.isfinite(y)} for v, row in enumerate(table)}


def steps(table):
    """Each row of accuracies by seed against the row before it."""
    noise = fit_noise(study_of(table), test_images=10_000)
    return [contrast({v: 1, v - 1: -1}, noise, len(table) - 1) for v in range(1, len(table))]


def simulated(rows=13, seeds=3, seed=0):
    random = np.random.default_rng(seed)
    return 85 + random.normal(0, 0.3, seeds) + random.normal(0, 0.2, (rows, seeds))


@pytest.mark.parametrize("seeds", [2, 3, 8])
def test_two_rows_get_scipys_paired_interval_over_the_seeds_that_they_share(seeds):
    table = simulated(2, seeds + 2, seed=seeds)
    table[0, -1] = table[1, -2] = np.nan
    (found,) = steps(table)
    expected = stats.ttest_rel(table[1, :seeds], table[0, :seeds]).confidence_interval()
    assert (found.seeds, *found.interval) == pytest.approx((seeds, *expected))


def test_rows_of_one_spread_get_the_variance_of_a_two_way_analysis_of_variance():
    # Four residuals of one length that sum to zero by row and by seed.
    residuals = 0.2 * np.array([[1, -1, 0], [-1, 1, 0], [0, 1, -1], [0, -1, 1]])
    table = np.array([[80], [81], [83], [79]]) + np.array([0.5, 0, -0.7]) + residuals
    noise, variance = fit_noise(study_of(table), 10_000), (residuals**2).sum() / 6
    assert (noise.variants, noise.variance, noise.degrees_of_freedom) == pytest.approx(
        (4, variance, 6)
    )
    assert contrast({2: 1, 1: -1}, noise, 3).interval == pytest.approx(
        stats.t.interval(1 - 0.05 / 3, 6, 2, np.sqrt(2 * variance / 3))
    )


def test_with_many_seeds_the_interval_nears_the_paired_one_though_runs_are_missing():
    random = np.random.default_rng(0)
    table = random.normal(0, 3, 600) + random.normal(size=(8, 600)) * np.c_[[1, 1, 1, 4] * 2]
    table[random.random(table.shape) < 0.2] = np.nan
    for step, gaps in zip(steps(table), np.diff(table, axis=0), strict=True):
        gaps = gaps[np.isfinite(gaps)]
        assert (step.mean, step.seeds) == pytest.approx((gaps.mean(), len(gaps)))
        paired = stats.t.isf(0.025 / 7, len(gaps) - 1) * stats.sem(gaps)
        assert step.margin == pytest.approx(paired, rel=0.1)


def test_the_seed_effect_does_not_widen_an_interval():
    table = simulated(seeds=4)
    table[2, 1] = table[7, 3] = np.nan
    margins = [[step.margin for step in steps(t)] for t in (table, table + np.array([3, -5, 0, 1]))]
    assert margins[0] == pytest.approx(margins[1], rel=0.01)


def test_the_order_of_rows_seeds_and_weights_changes_nothing():
    table = simulated(seeds=5)
    table[2, 1] = table[4, 3] = np.nan
    table[5] *= 4
    study, weights = study_of(table), {2: 0.1, 4: 0.2, 5: 0.7, 9: -1}
    backwards = {key: dict(reversed(study[key].items())) for key in reversed(study)}
    assert contrast(weights, fit_noise(study, 10_000), 12) == contrast(
        dict(reversed(weights.items())), fit_noise(backwards, 10_000), 12
    )


@pytest.mark.parametrize("rows", [14, 16])
def test_step_0_is_better_than_the_noisy_resnet50(rows):
    step = contrast({1: 1, 0: -1}, fit_noise(study_of(MEASURED[:rows]), 2000), 13)
    assert (step.mean, step.verdict) == (pytest.approx(9.65), "better")


@pytest.mark.parametrize(
    ("scenario", "most"),
    [
        (Scenario(spread=3), 0.05),
        (Scenario(spread=10), 0.075),
        (Scenario(stuck=6, seed_effect=0), 0.05),
        (Scenario(stuck=4, seed_effect=5), 0.05),
        (Scenario(seeds=2, spread=3), 0.05),
        (Scenario(rows=3, spread=10), 0.075),
        (Scenario(rows=5, seeds=4, spread=3, missing=0.2), 0.05),
    ],
)
def test_few_studies_have_an_interval_that_misses_the_truth(scenario, most):
    assert error_rate(scenario, 800) <= most


def test_planted_effects_are_found():
    assert power(Scenario(effect=4), 500) >= 0.7
    assert power(Scenario(effect=25, spread=3.3), 500) >= 0.99


def test_stuck_and_erratic_rows_leave_the_other_intervals_alone():
    table = simulated(5)
    wider = np.vstack([table, [10, 10, 10], [85, 10, 84]])
    noise = fit_noise(study_of(wider), 10_000)
    assert (noise.variants, noise.outliers) == (5, {5, 6})
    alone = contrast({1: 1, 0: -1}, fit_noise(study_of(table), 10_000), 6)
    assert contrast({1: 1, 0: -1}, noise, 6).interval == pytest.approx(alone.interval)
    assert contrast({5: 1, 4: -1}, noise, 6).verdict == "worse"
    assert contrast({6: 1, 4: -1}, noise, 6).verdict == "unresolved"


def test_the_detectable_effect_and_the_seeds_needed_give_about_the_stated_power():
    gaps = 0.25 + np.array([-0.4, 0.4, 0, -0.2, 0.2])
    (step,) = steps([[80] * 5, 80 + gaps])

    def paired_power(effect, seeds):
        shift = effect / gaps.std(ddof=1) * np.sqrt(seeds)
        return stats.nct.sf(stats.t.isf(0.025, seeds - 1), seeds - 1, shift)

    assert paired_power(step.detectable, 5) == pytest.approx(0.8, abs=0.02)
    assert paired_power(0.25, step.seeds_needed - 1) < 0.8 <= paired_power(0.25, step.seeds_needed)
    assert steps([[80] * 5, 80 + gaps - 0.249])[0].seeds_needed is None


def test_one_seed_gives_no_verdict_and_ties_give_no_certainty():
    (one,) = steps([[80.0], [90.0]])
    assert (one.mean, one.interval, one.verdict) == (10, None, None)
    tied = steps([[80.0] * 3, [80.01] * 3, [80.0] * 3])  # one image apart
    assert [step.verdict for step in tied] == ["unresolved"] * 2


def test_rows_with_few_seeds_in_common_get_what_those_seeds_allow():
    study = study_of(simulated(4))
    study |= {"none": {}, "one": {0: 90.0}, "a": {7: 80.0, 8: 81.0}, "b": {7: 82.0, 8: 84.0}}
    noise = fit_noise(study, 10_000)
    assert contrast({"none": 1, 0: -1}, noise, 1) is None
    assert contrast({"a": 1, 0: -1}, noise, 1) is None
    assert contrast({0: 0}, noise, 1) is None
    assert contrast({"one": 1, 0: -1}, noise, 0) == statistics.Difference(90 - study[0][0], 1)
    assert contrast({"b": 1, "a": -1, "none": 0}, noise, 1).interval == pytest.approx(
        tuple(stats.ttest_rel([82, 84], [80, 81]).confidence_interval())
    )


@pytest.mark.parametrize("study", [{}, {0: {}}, {0: {0: 80.0, 1: 81.0}}])
def test_a_study_too_small_to_pool_says_so(study):
    noise = fit_noise(study, 10_000)
    assert (noise.variants, noise.variance) == (0, None)


def test_what_is_no_contrast_is_refused():
    noise = fit_noise(study_of(simulated()), 10_000)
    with pytest.raises(ValueError, match="sum to zero"):
        contrast({0: 1, 1: -0.5}, noise, 1)
    with pytest.raises(ValueError, match="one comparison"):
        contrast({0: 1, 1: -1}, noise, 0)
    with pytest.raises(ValueError, match="finite"):
        fit_noise({0: {0: np.nan}}, 10_000)


def test_a_thousand_rows_of_a_thousand_seeds_take_seconds():
    study = study_of(simulated(1000, 1000).tolist())
    start = time.process_time()
    noise = fit_noise(study, 10_000)
    assert time.process_time() - start < 10
    assert noise.variance == pytest.approx(0.04, rel=0.01)


def test_importing_the_statistics_loads_neither_numpy_nor_scipy():
    code = (
        "import sys, harness.analysis.statistics, harness.analysis.effects;"
        " print(sorted({'numpy', 'scipy'} & sys.modules.keys()))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert loaded.strip() == "[]"


def test_the_pareto_front_is_what_nothing_dominates():
    points = [tuple(point) for point in np.random.default_rng(0).integers(8, size=(40, 2)).tolist()]
    expected = [not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points) for p in points]
    assert statistics.pareto_front(points) == expected
