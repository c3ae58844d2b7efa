"""`profile`: parameters and MACs, and on request where the time goes."""

from collections.abc import Sequence
from pathlib import Path

from ablations import catalogue, protocols, reach
from ablations.paths import user_path
from ablations.specs.variant import Published, plain_figure
from harness.core.machine import Bench
from harness.core.network import Network
from harness.core.progress import each
from harness.store.folder import DEFAULT_RESULTS, Store
from harness.store.results import Cost
from harness.sweep.match import check_cost, matched
from harness.sweep.work import Work, naming
lazy from harness.measure.breakdown import time_parts
lazy from harness.model.networks import blaming
lazy from harness.model.runtime import choose_runtime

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


def profile(
    *targets: str,
    protocol: str | Path = "paper",
    settings: Sequence[str] = (),
    image_size: int | None = None,
    width: float | None = None,
    match: str | None = None,
    time: bool = False,
    batch_size: int = TIMING_BATCH,
    device: str = "auto",
    precision: str = "auto",
    results: str | Path = DEFAULT_RESULTS,
    progress: bool = True,
) -> list[Profile]:
    """Counts each variant in total, by stage and by kind of operator; `time` also times it."""
    variants = catalogue.select(targets, settings)
    chosen = protocols.protocol(
        str(protocol),
        image_size=image_size,
        width_multiplier=width,
        batch_size=batch_size,
        device_batch=batch_size,
    )
    conditions, paper = chosen.conditions, protocols.protocol("paper")
    work = Work(Store(user_path(results)), progress)
    if match is not None:
        check_cost(match)
        variants = matched(variants, match, conditions, chosen.classes, work)
    rows = []
    for variant in each("Counting", variants, progress):
        network = Network.of(variant, conditions, chosen.classes)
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
        if time:
            runtime = choose_runtime(device, precision)
            work.cost_that_fits(variant.name, network, batch_size, runtime)
            with naming(variant.name), blaming(network):
                stages, operators = time_parts(network, batch_size, runtime)
            timed = {
                "stage_ms": stages,
                "operator_ms": operators,
                "bench": runtime.bench(batch_size),
            }
            row = row.model_copy(update=timed)
        rows.append(row)
    return rows
