"""Carries out a request: on this machine, under torchrun or on Slurm."""

from collections.abc import Iterator
from contextlib import closing

from ablations import protocols
from ablations.errors import HarnessError
from harness.core.files import cache_folder, check_writable
from harness.model.devices import find_devices
from harness.model.runtime import choose_kernels, runtime_for
from harness.sweep.machine import ThisMachine
from harness.sweep.request import Request, sweeps
from harness.sweep.schedule import SweepResult, run_sweep
from harness.sweep.slurm import Cluster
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
    cluster = Cluster(request.sbatch or (), request.device, work)
    for sweep in list(sweeps(request, work, cluster.precision(request.precision), processes=1)):
        yield run_sweep(sweep, work, cluster, request.watcher)
        cluster.wait_for_timing()


def _here(request: Request, work: Work) -> Iterator[SweepResult]:
    devices = find_devices(request.device)
    runtime = runtime_for(devices, request.precision, request.kernels)
    with process_group(runtime.device) as world:
        if world.size > 1 and (len(devices) > 1 or (request.jobs or 1) > 1):
            raise HarnessError(
                "Under torchrun each process has one device and one run at a time. Leave out"
                " --jobs, and use --device cuda or cpu."
            )
        if not world.is_main:
            _follow(world, str(runtime.device))
            return
        try:
            planned = list(sweeps(request, work, runtime.precision, world.size))
        except HarnessError:
            world.broadcast(None)  # so that the others leave, and the message stands alone
            raise
        for sweep in planned:
            world.broadcast(sweep.assignment)
            with closing(Workers()) as workers:
                place = ThisMachine(devices, runtime, request.jobs, work, world, workers)
                place.start_workers(sweep)
                result = run_sweep(sweep, work, place, request.watcher)
            world.broadcast(None)
            yield result
        world.broadcast(None)


def _follow(world: World, device: str) -> None:
    while assignment := world.broadcast():
        trainer = assignment.trainer(device, progress=False, world=world)
        while job := world.broadcast():
            trainer.follow(job)
