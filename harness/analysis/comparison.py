"""Joins rows with their runs, so that only like is ever pooled with like."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ablations.catalogue import BUILT_IN
from ablations.specs.protocol import Conditions
from ablations.specs.variant import Variant
from harness.analysis.rows import Experiment, Row
from harness.core.inputs import DataInfo
from harness.core.probe import Probe
from harness.store.folder import Contents
from harness.store.records import TrainingRecord
from harness.store.rows import RowRecord, Setting

type Today = Mapping[tuple[str, str], Variant]
"""By study and name, what users' files now define."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every stored row of one setting."""

    setting: Setting
    latest: RowRecord  # which gives the setting's protocol and data their names
    rows: tuple[Row, ...]

    @property
    def conditions(self) -> Conditions:
        return self.latest.inputs.conditions

    @property
    def data(self) -> DataInfo:
        return self.latest.inputs.data

    def parent(self, row: Row) -> Row | None:
        """Returns the row that is what the parent was for this one, whatever has its name now."""
        label, probe = row.label, row.label.parent_probe

        def behaves_alike(other: Row) -> bool:
            if probe is None:
                return row.record.is_format1 == other.record.is_format1
            return probe.agrees(other.record.probe) or probe.agrees(other.record.network_probe)

        def likeness(other: Row) -> tuple[bool, ...]:
            named = other.label.variant == label.parent
            return named, other.label.study == label.study, other.current

        candidates = self._by_definition.get(label.parent_definition or "", [])
        others = (each for each in candidates if each.label.variant != label.variant)
        return max(filter(behaves_alike, others), key=likeness, default=None)

    @cached_property
    def _by_definition(self) -> dict[str, list[Row]]:
        return grouped(self.rows, lambda row: row.definition)


def comparisons(contents: Contents, today: Today | None = None) -> list[Comparison]:
    """Returns one for each setting that has runs, the one that was asked for last first."""
    behaviours: dict[str, list[Probe]] = defaultdict(list)

    def experiment(key: str, probe: Probe) -> Experiment:
        known = behaviours[key]
        if not any(map(probe.agrees, known)):
            known.append(probe)
        return key, next(number for number, other in enumerate(known) if probe.agrees(other))

    runs = grouped(contents.runs, lambda run: experiment(run.inputs.at_seed(0).key, run.probe))
    rows = []
    for record in sorted(contents.rows, key=lambda record: record.created, reverse=True):
        found = experiment(record.key, record.probe)
        newest, replaced = _by_seed(runs.get(found, []))
        rows.append(Row(record.label.variant, record, found, newest, replaced, current=True))
    settings = grouped(rows, lambda row: row.record.setting)
    named = {setting: _named(members, today or {}) for setting, members in settings.items()}
    return [Comparison(s, settings[s][0].record, rows) for s, rows in named.items() if rows]


def _by_seed(newest_first: list[TrainingRecord]) -> tuple[tuple[TrainingRecord, ...], ...]:
    seeds = sorted(grouped(newest_first, lambda run: run.inputs.seed).items())
    return tuple(runs[0] for _, runs in seeds), tuple(r for _, runs in seeds for r in runs[1:])


def _named(newest_first: list[Row], today: Today) -> tuple[Row, ...]:
    """Names and orders the rows that have runs. A name's earlier meanings get `~1` and so on."""
    by_name = grouped(newest_first, lambda row: (row.label.study, row.name))
    in_use = without_old_names([row for row in newest_first if row.runs])
    studies = grouped({(row.name, row.label.study) for row in in_use}, lambda pair: pair[0])
    present, rows = _present(newest_first, today), []
    for (study, name), versions in by_name.items():
        versions.sort(key=lambda row: row not in present)
        distinct = [same[0] for same in grouped(versions, lambda row: row.experiment).values()]
        plain = name if studies.get(name, [(name, study)]) == [(name, study)] else f"{study}:{name}"
        first = 0 if distinct[0] in present and distinct[0].runs else 1
        for number, row in enumerate((row for row in distinct if row.runs), start=first):
            rows.append(replace(row, name=plain + f"~{number}" * bool(number), current=not number))
    order = {study: position for position, study in enumerate(BUILT_IN)}

    def place(row: Row) -> tuple[int, str, int, str]:
        label = row.label
        return order.get(label.study, len(order)), label.study, label.position, row.name

    return tuple(sorted(rows, key=place))


def _present(newest_first: list[Row], today: Today) -> set[Row]:
    """Finds the rows that were made from a variant as it is now, or else as it was last run."""
    found: set[Row] = set()
    by_origin = grouped(newest_first, lambda row: (row.label.study, row.label.origin or row.name))
    for origin, rows in by_origin.items():
        if origin in today:
            rows = [row for row in rows if row.record.is_of(today[origin])]
        last = {_code(row) for row in rows if row.record.created == rows[0].record.created}
        found |= {row for row in rows if _code(row) in last}
    return found


def _code(row: Row) -> Hashable:
    return None if row.record.is_format1 else (row.label.origin_digest, row.record.probe.code)


def without_old_names(rows: list[Row]) -> list[Row]:
    """Leaves out each user's row that was later run under another name, unless it is a parent."""
    twins = grouped(rows, lambda row: (row.experiment, row.label.factors, row.label.match[:1]))
    kept = set()
    for same in twins.values():
        own = [row.record.created for row in same if row.label.study not in BUILT_IN]
        kept |= {r for r in same if r.label.study in BUILT_IN or r.record.created == max(own)}
    parents = {(row.label.study, row.label.parent) for row in kept}
    return [row for row in rows if row in kept or (row.label.study, row.label.variant) in parents]


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
