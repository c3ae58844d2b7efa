"""Carries out a request: here, in a worker for each device, under torchrun or on Slurm."""

from collections.abc import Iterator
from contextlib import ExitStack

from ablations import protocols
from ablations.errors import HarnessError
from harness.core.files import cache_folder, check_writable
from harness.model.runtime import choose_kernels, choose_precision, choose_runtime, split_devices
from harness.sweep.local import LocalExecutor, Slots
from harness.sweep.request import Request, sweeps
from harness.sweep.schedule import SweepResult, run_sweep
from harness.sweep.slurm import SlurmExecutor, sbatch_parameters
from harness.sweep.trainer import ThisProcess, Trainer
from harness.sweep.work import Work
from harness.sweep.workers import Workers
from harness.train.distributed import World, process_group


def carry_out(request: Request, work: Work) -> list[SweepResult]:
    """Runs a sweep for each setting. All are planned first, so that a mistake costs no training."""
    if request.protocol:  # quick to check, where the data may take long
        for overrides in request.overrides():
            protocols.protocol(request.protocol, **overrides)
    choose_kernels(request.kernels, request.device)
    check_writable(cache_folder("checkpoints"))
    return list((_here if request.sbatch is None else _on_slurm)(request, work))


def _on_slurm(request: Request, work: Work) -> Iterator[SweepResult]:
    parameters = sbatch_parameters(request.sbatch or (), request.device)
    has_bf16 = request.device == "cuda" or request.precision == "bf16"
    precision = choose_precision(request.precision, has_bf16)
    for sweep in list(sweeps(request, work, precision, processes=1)):
        executor = SlurmExecutor(sweep.assignment, request.device, parameters)
        result = run_sweep(sweep, work, executor, executor.time)
        executor.wait_for_timing()
        yield result


def _here(request: Request, work: Work) -> Iterator[SweepResult]:
    devices = split_devices(request.device)
    runtime, *_ = (choose_runtime(device, request.precision, request.kernels) for device in devices)
    with process_group(runtime.device) as world:
        if world.size > 1 and len(devices) > 1:
            raise HarnessError("Under torchrun each process has one device. Use --device cuda.")
        if not world.is_main:
            _follow(world, devices[0])
            return
        try:
            planned = list(sweeps(request, work, runtime.precision, world.size))
        except HarnessError:
            world.broadcast(None)  # so that the others leave, and the message stands alone
            raise
        for sweep in planned:
            world.broadcast(sweep.assignment)
            with ExitStack() as stack:
                trainer = Trainer(work.store, sweep.data, runtime, work.progress, world)
                slots: Slots = ThisProcess(trainer)
                if len(devices) > 1 and (len(sweep.plans) * sweep.seeds > 1 or sweep.validation):
                    slots = stack.enter_context(Workers(sweep.assignment, devices, work.progress))
                result = run_sweep(sweep, work, LocalExecutor(slots), runtime)
            world.broadcast(None)
            yield result
        world.broadcast(None)


def _follow(world: World, device: str) -> None:
    while assignment := world.broadcast():
        trainer = assignment.trainer(device, progress=False, world=world)
        while job := world.broadcast():
            trainer.follow(job)
