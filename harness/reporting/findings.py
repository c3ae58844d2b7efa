"""A sheet's results, and the method behind its verdicts, in plain sentences."""

import statistics

from harness.analysis.statistics import MOST_SEEDS, Difference
from harness.analysis.studies import Study
from harness.core.text import counted
from harness.reporting import wording
from harness.reporting.agreement import agreement_findings
from harness.reporting.sheet import Entry, Sheet

_MOST_POOLS = 8


def findings(sheet: Sheet) -> list[str]:
    scored = [entry for entry in sheet.entries if entry.top1 is not None]
    if not scored:
        return ["Every run diverged, so there is no accuracy to report."]
    best = max(scored, key=lambda entry: entry.top1 or 0)
    kind = "mean" if sheet.comparison else "published"
    found = [
        f"The highest {kind} top-1 is {best.name}'s: {wording.percent(best.top1)}% at"
        f" {wording.count(best.macs)} MACs."
    ]
    if lost := [entry.name for entry in scored if entry.row and entry.row.at_chance]:
        found.append(f"No better than always guessing the commonest class: {wording.listed(lost)}.")
    found += _verdicts(sheet) if sheet.comparison else _published_steps(sheet)
    found += agreement_findings(sheet)
    front = sorted(sheet.pareto_front, key={e.name: e.macs or 0 for e in scored}.__getitem__)
    if len(scored) > 1 and front:
        found.append(
            f"No variant is both cheaper and more accurate than {wording.listed(front, 'or')}."
        )
    if sheet.comparison and not sheet.speaks_to_papers:
        found.append("These are results under the quick protocol, and say nothing about any paper.")
    return found


def _verdicts(sheet: Sheet) -> list[str]:
    tested, found = sheet.tested, []
    against = sheet.baseline or "the parent"
    for verdict, word in (("better", "Better"), ("worse", "Worse")):
        clear = sorted(
            (pair for pair in tested if pair[1].verdict == verdict), key=lambda p: -abs(p[1].mean)
        )
        if clear:
            steps = wording.listed([_step(*pair) for pair in clear], most=wording.WHOLE_STUDY)
            found.append(f"{word} than {against}: {steps}.")
    if open_ := [(e, d) for e, d in tested if d.verdict == "unresolved"]:
        typical = statistics.median(d.detectable or 0 for _, d in open_)
        found.append(
            f"{len(open_)} of {counted(len(tested), 'difference')} cannot be told from seed"
            f" noise. The smallest effect that this study would reliably find is about"
            f" {typical:.2f} points."
        )
        entry, nearest = min(open_, key=lambda pair: pair[1].seeds_needed or MOST_SEEDS + 1)
        if nearest.seeds_needed:
            found[-1] += (
                f" The nearest to being settled is {entry.name} ({wording.signed(nearest.mean)}):"
                f" an effect of that size takes {nearest.seeds_needed} seeds."
            )
    if single := sum(e.difference is not None and e.difference.seeds == 1 for e in sheet.entries):
        found.append(
            f"One seed gives no verdict, and {counted(single, 'difference')}"
            f" {'rests' if single == 1 else 'rest'} on one. Run with --seeds 3."
        )
    return found


def _step(entry: Entry, difference: Difference) -> str:
    return f"{entry.name} ({entry.title}, {wording.signed(difference.mean)})"


def _published_steps(sheet: Sheet) -> list[str]:
    steps = sorted(
        (e.paper_difference, e.name, e.title) for e in sheet.entries if e.paper_difference
    )
    gains, losses = [s for s in steps[::-1][:3] if s[0] > 0], [s for s in steps[:3] if s[0] < 0]
    return [
        f"The largest published {word} against {sheet.baseline or 'a parent'}: "
        + wording.listed(
            [f"{name} ({title}, {wording.signed(gap)})" for gap, name, title in chosen]
        )
        + "."
        for word, chosen in (("gains", gains), ("losses", losses))
        if chosen
    ]


def method(sheet: Sheet) -> list[str]:
    """Says what the intervals are, if there are any."""
    pools = dict.fromkeys(entry.pool for entry, _ in sheet.tested if entry.pool)
    if not (pools and sheet.comparison):
        return []
    notes = [
        "Intervals are paired by seed, and those of one study hold together at 95%. They cover"
        f" training noise on this one test set of {sheet.comparison.data.test_images:,} images,"
        " not the choice of test set."
    ]
    for pool in list(pools)[:_MOST_POOLS]:
        noise, study = pool.noise, wording.listed([_study(each) for each in pool.studies])
        spread = "Each rests on its own seeds alone."
        if noise.variance is not None:
            spread = (
                f"One run's noise is {noise.variance**0.5:.2f} points, pooled over"
                f" {noise.variants} variants; a variant that varies more keeps its own."
            )
        allowed = counted(pool.comparisons, "difference")
        if pool.comparisons == 1 and noise.variance is None:
            notes.append(f"The one difference of the study {study} has a paired t interval.")
        else:
            notes.append(f"Those of {study} allow for {allowed}. {spread}")
    return notes


def _study(study: Study) -> str:
    over = f" over {', '.join(map(wording.field, study.factors))}" * bool(study.factors)
    return study.name + over + "".join(f" at equal {cost}" for cost in study.match)
