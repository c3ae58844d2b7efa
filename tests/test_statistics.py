"""The verdicts, against SciPy and in simulation."""

import numpy as np
import pytest
from scipy import stats

from harness.analysis import statistics


def steps(table):
    """Each row of accuracies by seed against the row before it."""
    study = {v: {s: y for s, y in enumerate(row) if np.isfinite(y)} for v, row in enumerate(table)}
    noise = statistics.pooled_noise(study, test_images=10_000)
    return [
        statistics.difference(study[v], study[v - 1], (v, v - 1), noise, len(table) - 1)
        for v in range(1, len(table))
    ], noise


def simulated(random, variants=13, seeds=3, spreads=0.2):
    noise = random.normal(size=(variants, seeds)) * np.reshape(spreads, (-1, 1))
    return 85 + random.normal(0, 0.3, seeds) + noise


@pytest.mark.parametrize("seeds", [2, 3, 8])
def test_two_variants_get_scipys_paired_interval(seeds):
    table = simulated(np.random.default_rng(seeds), 2, seeds)
    (found,), _ = steps(table)
    assert found.interval == pytest.approx(
        tuple(stats.ttest_rel(table[1], table[0]).confidence_interval())
    )


def test_a_study_gets_the_interval_of_a_variant_plus_seed_model():
    table = simulated(np.random.default_rng(1), 6, 4)
    table[2, 1] = table[4, 3] = np.nan  # runs that diverged
    variant, seed = np.nonzero(np.isfinite(table))
    design = np.hstack([np.eye(6)[variant], np.eye(4)[seed][:, 1:]])
    squares, degrees_of_freedom = np.linalg.lstsq(design, table[variant, seed])[1][0], 22 - 9
    found, noise = steps(table)
    assert (noise.variance, noise.degrees_of_freedom) == pytest.approx(
        (squares / degrees_of_freedom, degrees_of_freedom)
    )
    for step, gaps in zip(found, np.diff(table, axis=0), strict=True):
        gaps = gaps[np.isfinite(gaps)]
        error = np.sqrt(max(2 * squares / degrees_of_freedom, gaps.var(ddof=1)) / len(gaps))
        assert step.interval == pytest.approx(
            stats.t.interval(1 - 0.05 / 5, degrees_of_freedom, gaps.mean(), error)
        )
        assert (step.verdict == "unresolved") == (step.interval[0] <= 0 <= step.interval[1])


@pytest.mark.parametrize(
    ("variants", "seeds", "spreads"),
    [(13, 3, 0.2), (4, 2, 0.2), (13, 3, [0.2] * 6 + [4] + [0.2] * 6)],
)
def test_equal_variants_are_called_different_in_about_one_study_of_twenty_at_most(
    variants, seeds, spreads
):
    random = np.random.default_rng(0)
    studies = [steps(simulated(random, variants, seeds, spreads))[0] for _ in range(600)]
    assert (
        np.mean([any(step.verdict != "unresolved" for step in study) for study in studies]) < 0.06
    )


def test_a_planted_effect_is_found_even_beside_an_erratic_variant():
    random, found = np.random.default_rng(0), []
    for _ in range(100):
        table = simulated(random, spreads=[0.2] * 12 + [5])
        table[5:] += 1.2
        table[9:] -= 1.2
        verdicts = [step.verdict for step in steps(table)[0]]
        found.append((verdicts[4], verdicts[8]) == ("better", "worse"))
    assert np.mean(found) > 0.9


def test_the_detectable_effect_and_the_seeds_needed_give_about_the_stated_power():
    noise = statistics.Noise(variance=0.04, degrees_of_freedom=24, variants=13, wider=frozenset())
    step = statistics.difference(
        dict.fromkeys(range(3), 0.25), dict.fromkeys(range(3), 0), (), noise, 12
    )

    def power(effect, seeds):
        degrees_of_freedom = 12 * (seeds - 1)
        return stats.nct.sf(
            stats.t.isf(0.025 / 12, degrees_of_freedom),
            degrees_of_freedom,
            effect / np.sqrt(0.08 / seeds),
        )

    assert power(step.detectable, 3) == pytest.approx(0.8, abs=0.02)
    assert power(0.25, step.seeds_needed - 1) < 0.8 <= power(0.25, step.seeds_needed)


def test_one_seed_gives_no_verdict_and_ties_give_no_certainty():
    (one,), _ = steps([[80.0], [90.0]])
    assert (one.mean, one.interval, one.verdict) == (10, None, None)
    (tied,), _ = steps([[80.0] * 3, [80.01] * 3])  # one image apart
    assert tied.verdict == "unresolved"


def test_the_pareto_front_is_what_nothing_dominates():
    points = [tuple(point) for point in np.random.default_rng(0).integers(8, size=(40, 2)).tolist()]
    expected = [not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points) for p in points]
    assert statistics.pareto_front(points) == expected
