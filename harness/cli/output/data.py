"""The output of `check-data` and `eval`."""

from collections.abc import Sequence

from harness import DataCheck, Evaluation
from harness.cli.output.console import print_sections, print_table
from harness.reporting import wording


def print_check(check: DataCheck) -> None:
    counts = [(name, check.train[name], check.test[name]) for name in check.train]
    counts.append(("(all)", sum(check.train.values()), sum(check.test.values())))
    rows = [{"Class": name, "Training": f"{a:,}", "Held-out": f"{b:,}"} for name, a, b in counts]
    notes = [f"Fingerprint {check.fingerprint}."]
    if check.protocol:
        notes.append(f"The images are about {check.short_side} px, which suits `{check.protocol}`.")
    print_table(check.name, rows, notes)
    print_sections(
        {
            "Unreadable": [f"{name}: {reason}" for name, reason in check.unreadable.items()],
            "On both sides of the split": [f"{one} = {other}" for one, other in check.copies],
            "Notes": check.notes,
        }
    )


def print_evaluations(evaluations: Sequence[Evaluation]) -> None:
    rows, notes = [], []
    for each in evaluations:
        view = each.preprocessing
        rows.append(
            {
                "Variant": each.variant,
                "Correct": f"{each.correct:,} of {each.images:,}",
                "Top-1": wording.percent(each.top1),
                "Top-5": wording.percent(each.top5),
                "Balanced top-1": wording.percent(each.balanced_top1),
            }
        )
        notes.append(
            f"{each.variant}: {each.weights} at {view.image_size} px, crop {view.crop:g},"
            f" {view.interpolation}."
        )
    notes.append(
        "An accuracy belongs to its weights and their recipe, not to the architecture alone."
    )
    print_table(evaluations[0].data, rows, notes)
