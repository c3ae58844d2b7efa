"""Which of the stored runs a report, a figure or a comparison is about."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ablations import catalogue
from ablations.errors import HarnessError, unknown_name
from harness.analysis.comparison import Comparison, comparisons, grouped
from harness.reporting import wording
from harness.reporting.sheet import Sheet, measured_sheet
from harness.store.folder import Store
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord


@dataclass(frozen=True)
class Selection:
    """`protocol` and `data` each pick among the settings, by name."""

    store: Store
    protocol: str | Path | None = None
    data: str | Path | None = None

    def of_study(self, study: str | None, baseline: str | None = None) -> list[Sheet]:
        """A study's rows with their parents, or every row."""
        found = self._comparisons(first_step=study)
        name = _study_name(study, found) if study else None
        if baseline:
            baseline = _variant_name(baseline, found)
        sheets = []
        for comparison in found:
            own = [row for row in comparison.rows if name in (None, row.label.study)]
            parents = filter(None, map(comparison.parent, own))
            wanted = {row.name for row in own} | (
                {baseline} if baseline else {p.name for p in parents}
            )
            rows = tuple(row for row in comparison.rows if row.name in wanted)
            if own and (baseline is None or any(row.name == baseline for row in rows)):
                sheets.append(measured_sheet(replace(comparison, rows=rows), baseline))
        if not sheets:
            beside = f" in a setting with {baseline}" if baseline else ""
            raise HarnessError(
                f"No runs of {name} are stored{beside}. Start with `harness run {study}`."
            )
        return sheets

    def of_variants(self, targets: Sequence[str], baseline: str | None) -> list[Sheet]:
        """The others against the baseline, or else the first, wherever it has been run with any."""
        found = self._comparisons(first_step=" ".join(targets))
        names: list[str] = []
        for target in [baseline, *targets] if baseline else targets:
            if catalogue.is_study(target):
                study = _study_name(target, found)
                names += [
                    row.name for each in found for row in each.rows if row.label.study == study
                ]
            else:
                names.append(_variant_name(target, found))
        if len(names := list(dict.fromkeys(names))) < 2:
            raise HarnessError(
                "It takes two variants with stored runs to compare. The first is the baseline."
            )
        sheets = []
        for comparison in found:
            rows = {row.name: row for row in comparison.rows}
            if (
                names[0] in rows
                and len(shown := [rows[name] for name in names if name in rows]) > 1
            ):
                # The rest of their studies is not shown, but lends its spread.
                studies = {row.label.study for row in shown}
                rest = [
                    r for r in rows.values() if r.label.study in studies and r.name not in names
                ]
                sheets.append(
                    measured_sheet(replace(comparison, rows=(*shown, *rest)), names[0], names)
                )
        compared = {entry.name for sheet in sheets for entry in sheet.entries}
        if apart := [name for name in names[1:] if name not in compared]:
            places = [
                f"  {row.name}: {each.heading}"
                for each in found
                for row in each.rows
                if row.name in (names[0], *apart)
            ]
            raise HarnessError(
                "\n".join(
                    ["These were not run in one setting, so they cannot be compared:", *places]
                )
            )
        return sheets

    def _comparisons(self, first_step: str | None) -> list[Comparison]:
        runs = self.store.scan(TrainingRecord)
        if not runs:
            raise HarnessError(
                f"{self.store.root} holds no runs yet. Start with"
                f" `harness run {first_step or 'convnext-step4'}`, or give --results."
            )
        if self.protocol:
            known = {run.inputs.conditions.name for run in runs}
            name = _one_of("protocol", str(self.protocol), known)
            runs = [run for run in runs if run.inputs.conditions.name == name]
        if self.data:
            known = {name for run in runs for name in (run.label.data, run.inputs.data.fingerprint)}
            name = _one_of("data", str(self.data), known)
            # The same data may have been run under several names.
            chosen = {
                run.inputs.data
                for run in runs
                if name in (run.label.data, run.inputs.data.fingerprint)
            }
            runs = [run for run in runs if run.inputs.data in chosen]
        return _told_apart(
            comparisons(runs, self.store.scan(CostRecord), self.store.scan(SpeedRecord))
        )


def _told_apart(found: list[Comparison]) -> list[Comparison]:
    """Each with a heading, which also names what sets it apart from any that sound the same."""

    def details(comparison: Comparison) -> dict[str, object]:
        setting = comparison.setting
        return setting.conditions.model_dump() | {
            "data": setting.data.fingerprint,
            "recipe": setting.protocol_recipe[:6],
            "revision": setting.revision,
        }

    alike = grouped(found, wording.describe_setting)
    named = []
    for comparison in found:
        heading = wording.describe_setting(comparison)
        others = [details(other) for other in alike[heading]]
        apart = [
            f"{k} {v}" for k, v in details(comparison).items() if any(o[k] != v for o in others)
        ]
        named.append(replace(comparison, heading=", ".join([heading, *apart])))
    return named


def _one_of(kind: str, given: str, known: set[str]) -> str:
    """A file or folder goes by its last name."""
    for name in (given, Path(given).expanduser().resolve().name):
        if name in known:
            return name
    raise unknown_name(f"{kind} among the stored runs", given, sorted(known))


def _study_name(target: str, found: list[Comparison]) -> str:
    name = Path(target).stem if target.lower().endswith((".toml", ".py")) else target
    known = {row.label.study for each in found for row in each.rows} | set(catalogue.BUILT_IN)
    if name == target and name not in known:
        raise unknown_name("study", name, sorted(known))
    return name


def _variant_name(target: str, found: list[Comparison]) -> str:
    """A stored name needs no study file; an alias or a path is looked up."""
    stored = {row.name for each in found for row in each.rows}
    if target in stored:
        return target
    base, bracket, rest = target.partition("[")
    with suppress(HarnessError):
        variant = catalogue.variant(base)
        own = {row.name for each in found for row in each.rows if row.label.study == variant.study}
        for name in (variant.name, f"{variant.study}:{variant.name}"):
            if name + bracket + rest in own:
                return name + bracket + rest
    raise unknown_name(
        "variant among the stored runs", target, sorted(stored), "`harness run` stores one."
    )
