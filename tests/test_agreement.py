"""What the findings say about the papers, against SciPy."""

import random

import numpy as np
import pytest
from scipy import stats

import harness
from harness.analysis.statistics import correlation
from harness.api.sheets import Query
from harness.reporting.findings import findings
from tests import made_up
from tests.test_reporting import STORE


@pytest.mark.parametrize("count", [3, 13, 40])
def test_both_correlations_are_scipys_even_with_ties(count):
    draw = np.random.default_rng(count)
    here, paper = draw.normal(80, 1, (2, count)).round(1)
    pairs = list(zip(here.tolist(), paper.tolist(), strict=True))
    assert correlation(pairs, "ranked") == pytest.approx(stats.spearmanr(here, paper).statistic)
    assert correlation(pairs, "linear") == pytest.approx(stats.pearsonr(here, paper).statistic)


def test_two_pairs_or_a_constant_side_have_no_correlation():
    assert correlation([(1, 2), (2, 1)], "linear") is None
    assert correlation([(1, 0.3), (2, 0.1 + 0.2), (3, 0.3)], "ranked") is None


def test_each_setting_names_every_step_and_correlates_the_roadmap_alone():
    draw = random.Random(0)
    for size in (32, 64):
        made_up.study(
            STORE,
            made_up.roadmap_rows(),
            lambda variant: 60 if variant.name == "resnet50" else draw.gauss(75, 0.8),
            protocol="cifar",
            image_size=size,
            epochs=1,
        )
    table, sheets = harness.table(), Query().sheets()
    assert len(sheets) == 2
    for sheet in sheets:
        own, found = table[table.setting == sheet.heading], findings(sheet)
        rows = own[own.variant.str.startswith("convnext-step")]
        ranks = stats.spearmanr(rows.top1, rows.paper_top1).statistic
        linear = stats.pearsonr(np.diff(rows.top1), np.diff(rows.paper_top1)).statistic
        assert [line for line in found if "correlation" in line] == [
            f"In convnext, the correlation with the paper is {ranks:+.2f} for the order of the 13"
            f" rows (Spearman) and {linear:+.2f} for the 12 steps' effects (Pearson). This leaves"
            " out resnet50, trained with another recipe."
        ]
        assert set(rows.paper_step) == {"holds", "reverses", "unresolved"}
        for row in rows.itertuples():
            step = f"{row.variant} ({row.difference:+.2f}; paper {row.paper_difference:+.2f})"
            (line,) = (line for line in found if step in line)
            assert row.paper_step in line.partition(":")[0]
