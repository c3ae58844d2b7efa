"""Which of the stored rows a report, a figure or a comparison is about."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ablations import catalogue
from ablations.errors import HarnessError, unknown_name
from ablations.paths import user_path
from ablations.specs.variant import Variant
from harness.analysis.comparison import Comparison, comparisons, grouped, without_old_names
from harness.analysis.rows import Row
from harness.reporting import wording
from harness.reporting.sheet import Sheet, measured_sheet
from harness.store.folder import Store
from harness.store.rows import variant_digest


class Selection:
    """`protocol` and `data` each pick among the settings, by name.

    A target that names a user's file means what that file defines now.
    """

    def __init__(
        self,
        store: Store,
        targets: Sequence[str],
        protocol: str | Path | None = None,
        data: str | Path | None = None,
    ) -> None:
        contents = store.contents()
        self._speeds = contents.speeds
        self._variants = {target: _variants_of(target) for target in targets}
        today = {
            (variant.study, variant.name): variant
            for variants in self._variants.values()
            for variant in variants
            if variant.study not in catalogue.BUILT_IN
        }
        found = comparisons(contents, today)
        if not found:
            first_step = " ".join(targets) or "convnext-step4"
            raise HarnessError(
                f"{store.root} holds no runs yet. Start with `harness run {first_step}`, or give"
                " --results."
            )
        self.everything = found
        if protocol:
            names = {each: {row.inputs.conditions.name for row in each.rows} for each in found}
            found = _picked("protocol", str(protocol), names)
        if data:
            names = {c: {c.data.fingerprint, *(row.label.data for row in c.rows)} for c in found}
            # The same data may have been run under several names.
            chosen = {each.data for each in _picked("data", str(data), names)}
            found = [each for each in found if each.data in chosen]
        self.headings = _headings(found)

    def rows(self, target: str | None) -> dict[Comparison, list[Row]]:
        """Returns the rows that a study or a variant has in each setting, or with None all rows."""
        if target is None:
            return {each: without_old_names(list(each.rows)) for each in self.headings}
        if catalogue.is_study(target):
            return self._of_study(target)
        found = {each: rows for each in self.headings if (rows := self._named(target, each))}
        if found:
            return found
        if self._variants[target] and self._named_once(target):
            raise HarnessError(
                f"{target} has been edited since it was run. Run it again, or name its earlier"
                f" runs as {self._named_once(target)}."
            )
        stored = sorted({row.name for each in self.headings for row in each.rows})
        with suppress(HarnessError):
            return self._of_study(target)
        raise unknown_name(
            "variant among the stored runs", target, stored, "`harness run` stores one."
        )

    def of_study(self, study: str | None, baseline: str | None = None) -> list[Sheet]:
        """Returns a study's rows with their parents, or every row."""
        own = self._of_study(study) if study else self.rows(None)
        bases = self.rows(baseline) if baseline else {}
        sheets = []
        for comparison, rows in own.items():
            base = bases[comparison][0] if comparison in bases else None
            if base or not baseline:
                wanted = {*rows, *([base] if base else map(comparison.parent, rows))}
                shown = [row for row in comparison.rows if row in wanted]
                sheets.append(self.sheet(comparison, shown, base))
        if not sheets:
            beside = f" in a setting with {baseline}" if baseline else ""
            raise HarnessError(
                f"No runs of {study} are stored{beside}. Start with `harness run {study}`."
            )
        return sheets

    def of_variants(self, targets: Sequence[str]) -> list[Sheet]:
        """Sets the others against the first, wherever that has been run with any."""
        first, *others = found = [self.rows(target) for target in targets]
        sheets = []
        for comparison in first:
            shown = list(dict.fromkeys(row for rows in found for row in rows.get(comparison, [])))
            if len(shown) > 1:
                sheets.append(self.sheet(comparison, shown, shown[0]))
        if apart := [rows for rows in others if rows.keys().isdisjoint(first)]:
            places = [
                f"  {row.name}: {self.headings[comparison]}"
                for rows in (first, *apart)
                for comparison in rows
                for row in rows[comparison]
            ]
            lines = ["These were not run in one setting, so they cannot be compared:", *places]
            raise HarnessError("\n".join(lines))
        if not sheets:
            raise HarnessError(
                "It takes two variants with stored runs to compare. The first is the baseline."
            )
        return sheets

    def sheet(self, comparison: Comparison, rows: list[Row], base: Row | None = None) -> Sheet:
        return measured_sheet(comparison, rows, self._speeds, self.headings[comparison], base)

    def _of_study(self, target: str) -> dict[Comparison, list[Row]]:
        name = Path(target).stem if target.lower().endswith((".toml", ".py")) else target
        known = {row.label.study for each in self.headings for row in each.rows}
        if name == target and name not in known | set(catalogue.BUILT_IN):
            raise unknown_name("study", name, sorted(known | set(catalogue.BUILT_IN)))
        own = {c: [row for row in c.rows if row.label.study == name] for c in self.headings}
        if name not in known:
            raise HarnessError(f"No runs of {name} are stored. Start with `harness run {target}`.")
        if name in catalogue.BUILT_IN or not (defined := self._variants.get(target)):
            return {each: without_old_names(rows) for each, rows in own.items() if rows}
        return {each: kept for each, rows in own.items() if (kept := _of_file(rows, defined))}

    def _named(self, target: str, comparison: Comparison) -> list[Row]:
        """Finds a variant's row. A stored name needs no study file."""
        if not self._variants[target]:
            return [row for row in comparison.rows if row.name == target]
        (variant,), suffix = self._variants[target], "".join(target.partition("[")[1:])
        built_in = variant.study in catalogue.BUILT_IN

        def likeness(row: Row) -> tuple[bool, bool, bool]:
            label = row.label
            named = (label.study, label.variant) == (variant.study, variant.name + suffix)
            if built_in:
                return named and row.current, named, row.current
            # Under another name it is still the same variant.
            renamed = label.variant == f"{label.origin}{suffix}" and not row.record.is_format1
            return (named or renamed) and row.record.is_of(variant), named, row.current

        return [row for row in [max(comparison.rows, key=likeness)] if likeness(row)[0]]

    def _named_once(self, target: str) -> str | None:
        (variant,), rows = self._variants[target], (r for c in self.headings for r in c.rows)
        own = (variant.study, variant.name)
        return next((r.name for r in rows if (r.label.study, r.label.origin) == own), None)


def _of_file(rows: list[Row], variants: list[Variant]) -> list[Row]:
    """Keeps the rows of a file's variants, under its old name for one not run since a rename."""
    names = {variant.name for variant in variants}
    run = {row.label.origin for row in rows}
    renamed = {variant_digest(variant) for variant in variants if variant.name not in run}
    return [row for row in rows if row.label.origin in names or row.label.origin_digest in renamed]


def _variants_of(target: str) -> list[Variant]:
    """Reads what a target defines. It is empty for a stored name, and for a file that is gone."""
    base = target if catalogue.is_study(target) else target.partition("[")[0]
    file = base if catalogue.is_study(base) else base.rpartition(":")[0]
    if re.search(r"~\d+$", target):
        return []
    try:
        return catalogue.select([base])
    except HarnessError:
        if file.endswith((".toml", ".py")) and user_path(file).is_file():
            raise
        return []


def _picked(kind: str, given: str, names: dict[Comparison, set[str]]) -> list[Comparison]:
    """Returns the settings that go by a name. A file or folder goes by its last one."""
    for name in (given, user_path(given).resolve().name):
        if found := [comparison for comparison, own in names.items() if name in own]:
            return found
    known = sorted(set[str]().union(*names.values()))
    raise unknown_name(f"{kind} among the stored runs", given, known)


def _headings(found: list[Comparison]) -> dict[Comparison, str]:
    """Describes each setting, with what sets it apart from any that sound the same."""

    def details(comparison: Comparison) -> dict[str, object]:
        recipe = comparison.setting.protocol_recipe[:6]
        data = comparison.data.fingerprint + " squeezed" * comparison.data.squeezed
        return comparison.conditions.model_dump() | {"data": data, "recipe": recipe}

    alike, headings = grouped(found, wording.describe_setting), {}
    for comparison in found:
        heading = wording.describe_setting(comparison)
        others = [details(other) for other in alike[heading]]
        apart = [
            f"{k} {v}" for k, v in details(comparison).items() if any(o[k] != v for o in others)
        ]
        headings[comparison] = ", ".join([heading, *apart])
    return headings
