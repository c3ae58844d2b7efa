"""From what `run` was asked to a sweep for each setting."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ablations import protocols
from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.protocol import Protocol
from ablations.specs.variant import Variant
from harness.core.inputs import DataInfo
from harness.core.machine import Precision
from harness.data.dataset import Dataset
from harness.data.images import Files
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.data.splitting import validation_split
from harness.sweep import plan
from harness.sweep.assignment import Assignment
from harness.sweep.jobs import Watcher
from harness.sweep.match import matched
from harness.sweep.plan import Plan
from harness.sweep.starts import RELEASED_SCALE, Starts, needed_scale
from harness.sweep.work import Work
lazy from harness.measure.accuracy import without_seen

log = logging.getLogger(__name__)

_OPTIONS = {"width_multiplier": "--width"}


@dataclass(frozen=True)
class Request:
    variants: list[Variant]
    data: Sequence[str]
    labels: Path | None
    protocol: str | None
    conditions: Mapping[str, Sequence[Any]]  # the values to take, where not the protocol's
    seeds: tuple[int, ...]
    pretrained: bool
    tune: bool | None
    match: str | None
    device: str
    jobs: int | None
    precision: str
    kernels: str
    sbatch: Sequence[str] | None  # None unless the jobs go to Slurm
    watcher: Watcher | None = None

    @property
    def settings(self) -> int:
        return len(self.data) * math.prod(map(len, self.conditions.values()))

    def overrides(self) -> list[dict[str, Any]]:
        """Returns each combination of the conditions."""
        combinations = itertools.product(*self.conditions.values())
        return [dict(zip(self.conditions, values, strict=True)) for values in combinations]


@dataclass(frozen=True)
class Sweep:
    """The rows of one setting."""

    data: Dataset
    validation: DataInfo | None  # of the slice that rates are tuned on
    assignment: Assignment
    plans: list[Plan]
    seeds: tuple[int, ...]


def sweeps(request: Request, work: Work, precision: Precision, processes: int) -> Iterator[Sweep]:
    """Loads the data, and plans the rows of each setting."""
    starts = Starts(request.pretrained)
    rows = [(variant, starts.of(variant)) for variant in request.variants]
    weights = tuple(dict.fromkeys(start.weights for _, start in rows if start))
    for variant, start in rows:
        if not start and plan.names_unused_weights(variant):
            log.warning("%s: %s", variant.name, plan.UNUSED_WEIGHTS)
    targets = dict.fromkeys(variant.target[0] for variant in request.variants)
    for source in request.data:
        data = load(source, work.progress, request.labels)
        if weights:
            data = without_seen(data, weights)
        in_files = all(isinstance(split.images, Files) for split in (data.train, data.test))
        assignment = Assignment(
            results=work.store.root.absolute(),
            data=str(user_path(source).absolute()) if user_path(source).exists() else source,
            labels=request.labels and request.labels.absolute(),
            starts=weights,
            expected=data.info,
            precision=precision,
            kernels=request.kernels,
            listed=data if in_files and request.sbatch is None else None,
        )
        name = request.protocol or _protocol_for(data)
        for overrides in request.overrides():
            if request.pretrained:
                overrides |= RELEASED_SCALE
            elif weights:
                usual = protocols.protocol(name, **overrides).conditions
                overrides |= needed_scale(rows, usual, overrides)
            protocol = _protocol(name, overrides, processes)
            options = _options(request, protocol, data, precision)
            conditions, classes, variants = protocol.conditions, len(data.classes), request.variants
            if request.match:
                variants = matched(variants, request.match, conditions, classes, work)
            plans = []
            for (asked, start), variant in zip(rows, variants, strict=True):
                identity, own = (start.identity, start.weights) if start else (None, None)
                match = (request.match, *targets) if request.match and variant is not asked else ()
                inputs = plan.training_inputs(variant, protocol, data, precision, 0, identity)
                if inputs.batch_size % (inputs.device_batch * processes):
                    raise HarnessError(
                        f"{processes} processes with {inputs.device_batch} images each do not make"
                        f" up the batch of {inputs.batch_size}. Set --device-batch or --batch-size."
                    )
                label = plan.label(variant, protocol, data, options, starts, match)
                parent = plan.parent_inputs(variant, protocol, data, precision, starts)
                plans.append(Plan(label, inputs, own, *parent))
            validation = _validation(request, protocol, data, plans)
            if validation:
                plans = [
                    replace(p, label=p.label.model_copy(update={"tuned": True})) for p in plans
                ]
            yield Sweep(data, validation, assignment, plans, request.seeds)


def _validation(
    request: Request, protocol: Protocol, data: Dataset, plans: list[Plan]
) -> DataInfo | None:
    """Returns the slice of the training set to tune on, or None if the rates are not tuned."""
    usual = any(request.seeds) and protocol.conditions.base != "paper"
    if not (usual if request.tune is None else request.tune):
        return None
    if all(each.inputs.recipe.base in protocol.given_rates for each in plans):
        return None
    try:
        trial_data = validation_split(data)
        info = trial_data.info
        if (batch := max(each.inputs.batch_size for each in plans)) > info.train_images:
            raise HarnessError(
                f"A batch of {batch} is more than the {info.train_images} images of a trial."
            )
    except HarnessError as error:
        if request.tune:
            raise
        log.warning("The learning rates cannot be tuned, so they are shared. %s", error)
        return None
    for start in dict.fromkeys(each.start for each in plans if each.start):
        if np.isin(trial_data.test.facts["pixels"], start.seen_images()).any():
            log.warning(
                "%s has trained on images that trials are scored on, which favours low rates.",
                start.source,
            )
    return info


def _options(
    request: Request, protocol: Protocol, data: Dataset, precision: Precision
) -> tuple[str, ...]:
    """Returns the command line that gives this setting on any machine, with no folder in it."""
    conditions = protocol.conditions
    words = ["--protocol", conditions.name, "--precision", precision]
    words += ["--data", data.name] * (data.name != EMBEDDED_NAME)
    words += ["--labels", request.labels.name] if request.labels else []
    for name in request.conditions:
        if name in protocol.overridden and not (request.pretrained and name in _OPTIONS):
            option = _OPTIONS.get(name, f"--{name.replace('_', '-')}")
            words += [option, str(getattr(conditions, name))]
    return (*words, *["--pretrained"] * request.pretrained)


def _protocol_for(data: Dataset) -> str:
    if data.name == EMBEDDED_NAME:
        return "quick"
    name = protocols.protocol_for_images(data.short_side)
    log.info("The images are about %d px, so the protocol is %s.", data.short_side, name)
    return name


def _protocol(name: str, overrides: dict[str, Any], processes: int) -> Protocol:
    conditions = protocols.protocol(name, **overrides).conditions
    share, rest = divmod(conditions.batch_size, processes)
    if overrides["device_batch"] is None and share < conditions.device_batch and not rest:
        overrides = overrides | {"device_batch": share}
        log.info(
            "Each of %d processes takes %d of the batch of %d.",
            processes,
            share,
            conditions.batch_size,
        )
    return protocols.protocol(name, **overrides)
