"""How far a setting's results agree with the papers', step by step and as a whole."""

from harness.analysis.comparison import grouped
from harness.analysis.statistics import correlation
from harness.analysis.studies import Study
from harness.core.text import counted
from harness.reporting import wording
from harness.reporting.sheet import Entry, Sheet

_OUTCOMES = {
    "holds": "The paper's effect holds, beyond seed noise",
    "reverses": "The paper's effect reverses, beyond seed noise",
    "unresolved": "The paper's effect is unresolved here",
}


def agreement(entry: Entry) -> str | None:
    """Returns whether a paper's step `holds`, `reverses` or is `unresolved` here."""
    verdict = entry.difference.verdict if entry.difference else None
    if verdict is None or not entry.paper_difference:
        return None
    if verdict == "unresolved":
        return verdict
    return "holds" if (verdict == "better") == (entry.paper_difference > 0) else "reverses"


def agreement_findings(sheet: Sheet) -> list[str]:
    """Names the outcome of every published step, and gives each study's correlations."""
    if not sheet.speaks_to_papers:
        return []
    entries = [entry for entry in sheet.entries if entry.row and entry.row.current]
    steps = {
        e.name: (agreement(e), e.difference.mean, e.paper_difference)
        for e in entries
        if e.difference and e.paper_difference
    }
    found = []
    if steps:
        same = sum(here * paper > 0 for _, here, paper in steps.values())
        total = counted(len(steps), "published difference" if sheet.baseline else "published step")
        found.append(f"{same} of {total} {'has' if same == 1 else 'have'} the paper's sign here.")
    for outcome, words in _OUTCOMES.items():
        named = [
            f"{name} ({wording.signed(here)}; paper {wording.signed(paper)})"
            for name, (own, here, paper) in steps.items()
            if own == outcome
        ]
        found += [f"{words}: {', '.join(named)}."] * bool(named)
    published = (e for e in entries if e.paper and e.top1 is not None)
    for members in grouped(published, lambda entry: entry.row and Study.of(entry.row)).values():
        found += _correlations(sheet, members)
    return found


def _correlations(sheet: Sheet, members: list[Entry]) -> list[str]:
    """Correlates one study with its paper, over the rows that have the usual base recipe.

    A change of the whole recipe is no change of architecture, and would outweigh them all.
    """
    assert sheet.comparison is not None
    alike = {r.name for r in sheet.comparison.rows if r.recipe.base == sheet.usual_recipe.base}
    kept = [entry for entry in members if entry.name in alike]
    accuracies = [(e.top1, e.paper.top1) for e in kept if e.top1 is not None and e.paper]
    effects = [
        (e.difference.mean, e.paper_difference)
        for e in kept
        if e.difference and e.paper_difference is not None and e.against in alike
    ]
    parts = []
    if (ranks := correlation(accuracies, "ranked")) is not None:
        parts.append(f"{ranks:+z.2f} for the order of the {len(accuracies)} rows (Spearman)")
    if (linear := correlation(effects, "linear")) is not None:
        what = f"differences to {sheet.baseline}" if sheet.baseline else "steps' effects"
        parts.append(f"{linear:+z.2f} for the {len(effects)} {what} (Pearson)")
    if not parts:
        return []
    text = f"In {members[0].study}, the correlation with the paper is {' and '.join(parts)}."
    if others := [entry.name for entry in members if entry.name not in alike]:
        text += f" This leaves out {wording.listed(others)}, trained with another recipe."
    return [text]
