"""`profile`: parameters and MACs, and on request where the time goes."""

from collections.abc import Sequence
from pathlib import Path

from ablations import catalogue, protocols, reach
from ablations.paths import user_path
from ablations.specs.protocol import Protocol
from ablations.specs.variant import Published, Variant, plain_figure
from harness.api.arguments import checked, several
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.progress import each
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.results import Cost
from harness.sweep.match import check_cost, matched
from harness.sweep.work import Work, naming
lazy from harness.measure.breakdown import time_parts
lazy from harness.model.networks import blaming
lazy from harness.model.runtime import Runtime, choose_runtime

TIMING_BATCH = 8


class Profile(Cost):
    """One variant's counts. `published` is given only at the scale that the paper counted."""

    variant: str
    reused: bool
    image_size: int
    width_multiplier: float
    classes: int
    published: Published | None
    notes: tuple[str, ...]
    stage_ms: dict[str, float] | None = None
    operator_ms: dict[str, float] | None = None
    bench: Bench | None = None


@checked
def profile(
    *targets: str,
    protocol: str | Path = "paper",
    settings: str | Sequence[str] = (),
    image_size: int | Sequence[int] | None = None,
    width: float | None = None,
    match: str | None = None,
    time: bool = False,
    batch_size: int = TIMING_BATCH,
    device: str = "auto",
    precision: str = "auto",
    results: str | Path = DEFAULT_RESULTS,
    progress: bool = True,
) -> list[Profile]:
    """Counts each variant at each size: in total, by stage and by kind of operator.

    `time` also times those parts.
    """
    variants = catalogue.select(targets, settings)
    check_cost(match)
    options = {"width_multiplier": width, "batch_size": batch_size, "device_batch": batch_size}
    scales = [
        protocols.protocol(str(protocol), image_size=size, **options)
        for size in several(image_size)
    ]
    work = Work(Store(user_path(results)), progress)
    runtime = choose_runtime(device, precision) if time else None
    rows = []
    for scale in scales:
        sized = variants
        if match is not None:
            sized = matched(variants, match, scale.conditions, scale.classes, work)
        rows += [_profile(v, scale, work, runtime) for v in each("Counting", sized, progress)]
    return rows


def _profile(variant: Variant, scale: Protocol, work: Work, runtime: Runtime | None) -> Profile:
    """Counts one variant, and with a runtime times its parts."""
    conditions, paper = scale.conditions, protocols.protocol("paper")
    network = Network.of(variant, conditions, scale.classes)
    with naming(variant.name):
        cost, reused = work.cost(network)
    as_published = network == Network.of(variant, paper.conditions, paper.classes)
    row = Profile(
        **dict(cost),
        variant=variant.name,
        reused=reused,
        image_size=network.image_size,
        width_multiplier=conditions.width_multiplier,
        classes=network.classes,
        published=plain_figure(variant.published) if as_published else None,
        notes=tuple(reach.limits(variant, conditions)),
    )
    if runtime is None:
        return row
    batch_size = conditions.device_batch
    work.cost_that_fits(variant.name, network, batch_size, runtime)
    with naming(variant.name), blaming(network):
        stages, operators = time_parts(network, batch_size, runtime)
    timed = {"stage_ms": stages, "operator_ms": operators, "bench": runtime.bench(batch_size)}
    return row.model_copy(update=timed)
