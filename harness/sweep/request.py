"""From what `run` was asked to the jobs, and to the way that they are launched."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ablations import protocols
from ablations.errors import HarnessError
from ablations.specs.protocol import Protocol
from ablations.specs.variant import Variant
from harness.core.files import cache_folder, check_writable
from harness.core.machine import Precision
from harness.data.dataset import Dataset
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.model.runtime import choose_kernels, choose_precision, choose_runtime, split_devices
from harness.store.folder import Store
from harness.sweep import plan, slurm
from harness.sweep.assignment import Assignment
from harness.sweep.plan import Job
from harness.sweep.sweep import SweepResult, sweep
from harness.sweep.trainer import Done, Trainer, work_through
from harness.sweep.work import Work
from harness.sweep.workers import on_devices
from harness.train.distributed import World, process_group
lazy from harness.model.weights import released

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    variants: list[Variant]
    data: str | None
    protocol: str | None
    overrides: dict[str, int | None]
    seeds: int
    pretrained: bool
    device: str
    precision: str
    kernels: str
    sbatch: Sequence[str] | None  # None unless the jobs go to Slurm
    store: Store
    progress: bool


def carry_out(request: Request) -> SweepResult:
    """Checks what is quick to check before the data, which may take long."""
    if request.protocol:
        protocols.protocol(request.protocol, **request.overrides)
    choose_kernels(request.kernels, request.device)
    for name in ("checkpoints", "weights"):
        check_writable(cache_folder(name))
    work = Work(request.store, request.progress)
    launch: Callable[[list[Job]], Iterable[Done]]
    if request.sbatch is not None:
        parameters = slurm.sbatch_parameters(request.sbatch, request.device)
        precision = choose_precision(
            request.precision, has_bf16=request.device == "cuda" or request.precision == "bf16"
        )
        _, assignment, jobs, parents = _prepare(request, precision, processes=1)
        launch = partial(slurm.on_slurm, assignment, device=request.device, parameters=parameters)
        return sweep(work, jobs, parents, None, 1, launch)

    devices = split_devices(request.device)
    runtime, *_ = (choose_runtime(device, request.precision, request.kernels) for device in devices)
    with process_group(runtime.device) as world:
        if world.size > 1 and len(devices) > 1:
            raise HarnessError("Under torchrun each process has one device. Use --device cuda.")
        if not world.is_main:
            _follow(world, devices[0])
            return SweepResult()
        try:
            data, assignment, jobs, parents = _prepare(request, runtime.precision, world.size)
        except HarnessError:
            world.broadcast(None)  # so that the others leave, and the message stands alone
            raise
        world.broadcast(assignment)
        if len(devices) > 1 and len(jobs) > 1:
            launch = partial(on_devices, assignment, devices=devices, progress=request.progress)
        else:
            trainer = Trainer(request.store, data, runtime, request.progress, world)
            launch = partial(work_through, attempt=trainer.attempt)
        found = sweep(
            work, jobs, parents, runtime, world.size * min(len(devices), len(jobs)), launch
        )
        world.broadcast(None)
        return found


def _follow(world: World, device: str) -> None:
    if assignment := world.broadcast():
        trainer = assignment.trainer(device, progress=False, world=world)
        while job := world.broadcast():
            trainer.follow(job)


def _prepare(
    request: Request, precision: Precision, processes: int
) -> tuple[Dataset, Assignment, list[Job], list[Job]]:
    """The data, how other processes find it, the jobs, and those of their other parents."""
    source = EMBEDDED_NAME if request.data is None else request.data
    data = load(source, request.progress)
    protocol = _protocol(request, data, processes)

    options = _options(request, protocol, data, precision)

    def jobs_of(variant: Variant) -> list[Job]:
        start = None
        if request.pretrained:
            start = released(variant)
        identity = start.identity() if start else None
        label = plan.label(variant, protocol, data, options)
        first = plan.training_inputs(variant, protocol, data, precision, 0, identity)
        if first.batch_size % (first.device_batch * processes):
            raise HarnessError(
                f"{processes} processes with {first.device_batch} images each do not make up"
                f" the batch of {first.batch_size}. Set --device-batch or --batch-size."
            )
        return [
            Job(label, first.model_copy(update={"seed": s}), start) for s in range(request.seeds)
        ]

    asked = {variant.name for variant in request.variants}
    # A fine-tuned parent would need its weights downloaded just to be looked up.
    unasked = (
        {}
        if request.pretrained
        else {v.parent.name: v.parent for v in request.variants if v.parent}
    )
    jobs = [job for variant in request.variants for job in jobs_of(variant)]
    parents = []
    for name in unasked.keys() - asked:
        try:
            parents += jobs_of(unasked[name])
        except HarnessError:
            continue  # it cannot have been run in this setting
    if Path(source).expanduser().exists():
        source = str(Path(source).expanduser().absolute())
    return (
        data,
        Assignment(request.store.root.absolute(), source, data.info, precision, request.kernels),
        jobs,
        parents,
    )


def _options(
    request: Request, protocol: Protocol, data: Dataset, precision: Precision
) -> tuple[str, ...]:
    """The command line that gives this setting on any machine, with no folder in it."""
    conditions = protocol.conditions
    words = ["--protocol", conditions.name, "--precision", precision]
    words += ["--data", data.name] * (data.name != EMBEDDED_NAME)
    for name in request.overrides:
        if name in protocol.overridden:
            words += [f"--{name.replace('_', '-')}", str(getattr(conditions, name))]
    return (*words, *["--pretrained"] * request.pretrained)


def _protocol(request: Request, data: Dataset, processes: int) -> Protocol:
    name = request.protocol or "quick"
    if request.protocol is None and data.name != EMBEDDED_NAME:
        name = protocols.protocol_for_images(data.short_side)
        log.info("The images are about %d px, so the protocol is %s.", data.short_side, name)
    overrides: dict[str, float | None] = dict(request.overrides)
    if request.pretrained:
        overrides |= {"width_multiplier": 1.0, "window": 7}  # as the released weights have them
    conditions = protocols.protocol(name, **overrides).conditions
    share, rest = divmod(conditions.batch_size, processes)
    if overrides["device_batch"] is None and share < conditions.device_batch and not rest:
        overrides["device_batch"] = share
        log.info(
            "Each of %d processes takes %d of the batch of %d.",
            processes,
            share,
            conditions.batch_size,
        )
    return protocols.protocol(name, **overrides)
