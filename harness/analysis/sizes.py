"""The stored costs and speeds of some models at several image sizes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ablations.specs.variant import ModelSpec
from harness.analysis.comparison import grouped
from harness.analysis.sittings import sittings
from harness.core.digest import digest
from harness.core.machine import Bench
from harness.core.network import Network
from harness.store.records import CostRecord, SpeedRecord

type Curves[Record] = dict[str, dict[int, Record]]
"""By the model's name, then by image size in rising order."""


class Scale(NamedTuple):
    width_multiplier: float
    window: int


class Growth(NamedTuple):
    """Models at one width and with one head. No curve joins two benches."""

    scale: Scale
    classes: int
    models: dict[str, ModelSpec]
    costs: Curves[CostRecord]
    speeds: dict[Bench, Curves[SpeedRecord]]


def growths(
    models: Mapping[Scale, Mapping[str, ModelSpec]],
    costs: Sequence[CostRecord],
    speeds: Sequence[SpeedRecord],
) -> list[Growth]:
    """Finds the models that were counted at two sizes or more, in records that are newest first.

    A scale that adds no network to fuller ones is left out, as when its models ignore the window.
    """
    by_model = grouped(reversed(costs), lambda r: (_identity(r.inputs.model), r.inputs.classes))
    found = []
    for scale, named in models.items():
        identities = {name: _identity(model) for name, model in named.items()}
        for classes in sorted({classes for _, classes in by_model}):
            counted = _curves(
                (name, record.inputs.image_size, record)
                for name, identity in identities.items()
                for record in by_model.get((identity, classes), [])
            )
            if counted:
                specs = {name: named[name] for name in counted}
                found.append(Growth(scale, classes, specs, counted, _speeds(counted, speeds)))
    covered: set[str] = set()
    useful = []
    for growth in sorted(found, key=lambda each: -len(each.costs)):
        if new := {r.key for curve in growth.costs.values() for r in curve.values()} - covered:
            covered |= new
            useful.append(growth)
    return useful


def _speeds(
    counted: Curves[CostRecord], speeds: Sequence[SpeedRecord]
) -> dict[Bench, Curves[SpeedRecord]]:
    """Takes each bench's speeds at one size from one sitting, as a table's column does."""
    points: dict[Bench, list[tuple[str, int, SpeedRecord]]] = {}
    timed = {record.inputs.network.key: record.inputs.network for record in reversed(speeds)}
    for size in sorted({size for curve in counted.values() for size in curve}):
        networks: dict[str, tuple[Network, None]] = {
            name: (timed[curve[size].key], None)
            for name, curve in counted.items()
            if size in curve and curve[size].key in timed
        }
        for bench, (fullest, *_) in grouped(sittings(networks, speeds), lambda s: s.bench).items():
            points.setdefault(bench, []).extend((n, size, r) for n, r in fullest.speeds.items())
    return {bench: curves for bench, each in points.items() if (curves := _curves(each))}


def _curves[Record](points: Iterable[tuple[str, int, Record]]) -> Curves[Record]:
    """Keeps the last record of each name and size, and the names that have two sizes or more."""
    by_name = {
        name: {size: record for _, size, record in sorted(own, key=lambda point: point[1])}
        for name, own in grouped(points, lambda point: point[0]).items()
    }
    return {name: curve for name, curve in by_name.items() if len(curve) > 1}


def _identity(model: ModelSpec) -> str:
    return digest(model.identity())
