"""Each step's effect side by side across settings: does it hold at another scale?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.analysis.comparison import Comparison
from harness.analysis.statistics import Difference
from harness.analysis.studies import outcome
from harness.core.text import counted
from harness.reporting import wording
from harness.reporting.cells import Cell
from harness.reporting.sheet import Entry, Sheet


@dataclass(frozen=True)
class Step:
    entry: Entry
    differences: dict[str, Difference]  # by the setting's short name

    @property
    def sign(self) -> str:
        """`keeps` if all its effects have one sign, `reverses` if two verdicts are opposed."""
        gaps = self.differences.values()
        if {"better", "worse"} <= {gap.verdict for gap in gaps}:
            return "reverses"
        kept = all(gap.mean > 0 for gap in gaps) or all(gap.mean < 0 for gap in gaps)
        return "keeps" if kept else "unresolved"

    @property
    def is_resolved(self) -> bool:
        return all(gap.verdict in ("better", "worse") for gap in self.differences.values())


@dataclass(frozen=True)
class Scales:
    NOTE = "Each effect is in points of top-1, ± half of its 95% interval where it has two seeds."

    settings: list[str]
    steps: list[Step]

    def cells(self) -> list[dict[str, Cell]]:
        return [
            {
                "Variant": Cell(step.entry.name),
                **{setting: _cell(step.differences.get(setting)) for setting in self.settings},
                "Sign": Cell(step.sign),
            }
            for step in self.steps
        ]

    def findings(self) -> list[str]:
        kept = [step for step in self.steps if step.sign == "keeps"]
        groups = {
            "Keep their sign, beyond seed noise in every setting": [
                s for s in kept if s.is_resolved
            ],
            "Keep their sign, though not beyond seed noise in every setting": [
                step for step in kept if not step.is_resolved
            ],
            "Reverse beyond seed noise": [s for s in self.steps if s.sign == "reverses"],
            "Change sign, within seed noise": [s for s in self.steps if s.sign == "unresolved"],
        }
        named = {words: [step.entry.name for step in steps] for words, steps in groups.items()}
        most = wording.WHOLE_STUDY
        return [f"{w}: {wording.listed(names, most=most)}." for w, names in named.items() if names]


def across_settings(sheets: Sequence[Sheet]) -> Scales | None:
    """Returns the steps that were measured in two settings or more, if there are any."""
    measured = [
        (sheet.comparison, sheet)
        for sheet in sheets
        if sheet.comparison and any(entry.difference for entry in sheet.entries)
    ]
    measured.sort(key=lambda pair: [value for value, _ in _aspects(pair[0])])
    names = setting_names([comparison for comparison, _ in measured])
    steps: dict[Any, Step] = {}
    seen = set()
    for name, (_, sheet) in zip(names, measured, strict=True):
        defined = {row.name: row.label.origin_digest for row in sheet.rows}
        for entry in sheet.entries:
            if entry.difference and entry.row and entry.row.current:
                key = (
                    entry.name,
                    entry.against,
                    defined[entry.name],
                    defined.get(entry.against or ""),
                )
                # A model that ignores what sets two settings apart gives no second finding.
                if (found := (key, outcome(entry.row), entry.difference.mean)) not in seen:
                    seen.add(found)
                    steps.setdefault(key, Step(entry, {})).differences[name] = entry.difference
    repeated = [step for step in steps.values() if len(step.differences) > 1]
    used = [name for name in names if any(name in step.differences for step in repeated)]
    return Scales(used, repeated) if repeated else None


def _aspects(comparison: Comparison) -> list[tuple[Any, str]]:
    """Returns what settings may differ in, each as a value to sort by and in words."""
    conditions, setting, latest = comparison.conditions, comparison.setting, comparison.latest
    return [
        (latest.label.data, latest.label.data),
        (conditions.name, conditions.name),
        (conditions.image_size, f"{conditions.image_size} px"),
        (conditions.width_multiplier, f"width ×{conditions.width_multiplier:g}"),
        (conditions.epochs, counted(conditions.epochs, "epoch")),
        (conditions.batch_size, f"batch {conditions.batch_size}"),
        (latest.inputs.precision, latest.inputs.precision),
        (setting.finetuned, "fine-tuned" if setting.finetuned else "from scratch"),
        (setting.tuned, "tuned rates" if setting.tuned else "shared rate"),
    ]


def setting_names(comparisons: list[Comparison]) -> list[str]:
    """Names each setting by what sets it apart from the others."""
    words = [[text for _, text in _aspects(comparison)] for comparison in comparisons]
    varies = [len(set(column)) > 1 for column in zip(*words, strict=True)]
    names = [
        ", ".join(w for w, differs in zip(own, varies, strict=True) if differs) for own in words
    ]
    return [
        name if names.count(name) == 1 else f"{name} (setting {number})".strip()
        for number, name in enumerate(names, start=1)
    ]


def _cell(gap: Difference | None) -> Cell:
    if gap is None:
        return Cell(wording.MISSING)
    margin = "" if gap.margin is None else f" ± {gap.margin:.2f}"
    return Cell(wording.signed(gap.mean) + margin, gap.mean)
