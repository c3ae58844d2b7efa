"""`profile`: parameters and MACs."""

from pathlib import Path

from ablations import catalogue, protocols
from ablations.specs.variant import Published, plain_figure
from harness import plan
from harness.records import Cost
from harness.store import DEFAULT_RESULTS, Store
from harness.work import Work


class Profile(Cost):
    """One variant's counts. `published` is given only at the scale that the paper counted."""

    variant: str
    reused: bool
    image_size: int
    width_multiplier: float
    classes: int
    published: Published | None


def profile(
    *targets: str,
    protocol: str = "paper",
    image_size: int | None = None,
    results: str | Path = DEFAULT_RESULTS,
    progress: bool = True,
) -> list[Profile]:
    """Counts each variant in total, by stage and by kind of operator."""
    variants = catalogue.select(targets)
    scale = protocols.protocol(protocol, image_size=image_size)
    networks = [plan.network(variant, scale) for variant in variants]
    counted = Work(Store(Path(results)), progress).costs(networks)
    paper = protocols.protocol("paper")
    return [
        Profile(
            **dict(record.result),
            variant=variant.name,
            reused=reused,
            image_size=network.image_size,
            width_multiplier=scale.conditions.width_multiplier,
            classes=network.classes,
            published=(
                plain_figure(variant.published) if network == plan.network(variant, paper) else None
            ),
        )
        for variant, network, (record, reused) in zip(variants, networks, counted, strict=True)
    ]
