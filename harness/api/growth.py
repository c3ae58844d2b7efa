"""Names the networks that were measured at several image sizes, since their records have none."""

from collections.abc import Sequence
from pathlib import Path

from ablations import catalogue, protocols
from ablations.errors import HarnessError
from ablations.grid import expand
from ablations.specs.variant import ModelSpec, Variant
from harness.analysis.comparison import grouped
from harness.analysis.sizes import Growth, Scale, growths
from harness.core.network import Network
from harness.reporting.choice import names_in
from harness.store.folder import Store
from harness.store.records import CostRecord, SpeedRecord
from harness.store.rows import RowRecord
from harness.sweep.work import Work


def stored_growths(
    store: Store, study: str | Path | None, names: Sequence[str], protocol: str | Path | None
) -> list[Growth]:
    """Returns the curves of the named variants, or of a study's, or of all that can be named.

    They are sought at the width and window of `protocol`, or else of each built-in protocol and
    each stored row.
    """
    rows = store.scan(RowRecord)
    conditions = [protocols.protocol(str(p)).conditions for p in [protocol] if p] or [
        *(protocols.protocol(name).conditions for name in protocols.BUILT_IN[::-1]),
        *(row.inputs.conditions for row in rows),
    ]
    variants = catalogue.select([str(study)] if study else catalogue.BUILT_IN)
    defined = {variant.name: variant for variant in variants}
    rows = [row for row in rows if not study or row.label.study == variants[0].study]
    if names:
        run = {row.label.variant for row in rows}
        for name in names:
            if name not in defined and name not in run:
                defined[name] = _variant(name)
    models: dict[Scale, dict[str, ModelSpec]] = {}
    for scale in dict.fromkeys(Scale(c.width_multiplier, c.window) for c in conditions):
        found: dict[str, ModelSpec] = {n: v.model.scaled(*scale) for n, v in defined.items()}
        for row in rows:
            if (row.inputs.conditions.width_multiplier, row.inputs.conditions.window) == scale:
                found.setdefault(row.label.variant, row.inputs.network.model)
        models[scale] = {n: found[n] for n in names if n in found} if names else _distinct(found)
    costs, speeds = store.scan(CostRecord), store.scan(SpeedRecord)
    found_growths = growths(
        models, *_of_todays_code(store, growths(models, costs, []), costs, speeds)
    )
    if missing := [n for n in names if not any(n in growth.costs for growth in found_growths)]:
        raise HarnessError(
            f"{missing[0]} is not stored at two image sizes and a protocol's width. `harness"
            " profile` and `harness bench` measure it."
        )
    return found_growths


def _of_todays_code(
    store: Store, drawn: list[Growth], costs: list[CostRecord], speeds: list[SpeedRecord]
) -> tuple[list[CostRecord], list[SpeedRecord]]:
    """Drops what was measured before an edit, so that no curve joins two networks.

    A user's file whose place is not known cannot be run, and so keeps its records.
    """
    work, networks = Work(store, progress=True), dict[str, Network]()
    for growth in drawn:
        for name, model in growth.models.items():
            if not model.code_files() or getattr(model, "folder", None):
                points = growth.costs[name].values()
                networks |= {r.key: r.inputs.model_copy(update={"model": model}) for r in points}

    def is_current(record: CostRecord | SpeedRecord) -> bool:
        if isinstance(record, CostRecord):
            network = networks.get(record.key)
            return network is None or work.size(network).macs == record.result.macs
        network = networks.get(record.inputs.network.key)
        return not (network and record.probe) or work.network_probe(network).agrees(record.probe)

    return list(filter(is_current, costs)), list(filter(is_current, speeds))


def _variant(name: str) -> Variant:
    """Reads a target, or the name of a grid's row: `convnext-tiny[kernel_size=3]`."""
    base, _, cell = name.removesuffix("]").partition("[")
    settings = names_in(cell, "--rows") if cell else []
    return expand([catalogue.variant(base)], settings)[0]


def _distinct(models: dict[str, ModelSpec]) -> dict[str, ModelSpec]:
    """Keeps the first name of each network."""
    twins = grouped(models, lambda name: models[name].model_dump_json())
    return {first: models[first] for first, *_ in twins.values()}
