"""Training steps against the peer's bare step, in alternation.

On a CPU, harness's steps are those of the `quick` loop with its data. On a GPU they are at 224 px
and batch 128, on one batch that is already there.
"""

import gc
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
import typer

from ablations import catalogue, protocols
from benchmarks.peer import peer_step
from harness.core.inputs import TrainingInputs
from harness.core.network import Network
from harness.data.batches import Batch, Batches, Shard
from harness.data.dataset import Dataset
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.measure.cost import count
from harness.measure.memory import peak_bytes
from harness.measure.timing import time_call
from harness.model.networks import instantiate
from harness.model.runtime import Runtime, choose_runtime
from harness.sweep import plan
from harness.train.distributed import SINGLE_PROCESS
from harness.train.loop import view_for
from harness.train.micro_batches import SETTLING_STEPS, MicroBatches
from harness.train.optimizer import learning_rate
from harness.train.state import State
from harness.train.step import random_batch

MAIN_ROWS = ["convnext-step8", "convnext-step4", "resnet50", "cvt-13", "swin-tiny"]
OTHER_ROWS = [
    *(
        f"convnext-step{step}"
        for step in ("0", "1", "2", "3a", "3b", "5a", "5b", "6", "7a", "7b", "7c")
    ),
    "vit-small",
    "convnext-step8@64",
]
TURN_S = 0.3

Step = Callable[[], None]


def our_step(inputs: TrainingInputs, data: Dataset | None, runtime: Runtime) -> Step:
    """Without data, on one batch as the peer is."""
    model = instantiate(inputs.network, runtime.device, inputs.recipe).train()
    state, micro_batches = (
        State(model, inputs.recipe, runtime.device, runtime.precision),
        MicroBatches(model, inputs, runtime, SINGLE_PROCESS),
    )
    state.step = SETTLING_STEPS
    micro_batches.get_ready(state.step)
    batches: Iterator[Batch]
    if data is None:
        batches = itertools.repeat(random_batch(inputs.network, inputs.batch_size, runtime.device))
    else:
        source = Batches(data.train, True, view_for(inputs, None), runtime.device)
        batches = (b for n in itertools.count() for b in source.shuffled(inputs, n, 0, Shard()))

    def step() -> None:
        rate = learning_rate(inputs.recipe, SETTLING_STEPS, inputs.epochs * inputs.steps_per_epoch)
        state.take_step(
            rate, micro_batches.add_gradients(state.step, batches), micro_batches.graphs
        )

    return step


def peak_mib(make: Callable[[], Step], device: torch.device) -> float:
    """Over building a side and its first steps, so that weights and any graph's pool count."""

    def start() -> None:
        step = make()
        for _ in range(3):
            step()

    gc.collect()  # or the side before would make room during this one
    return peak_bytes(start, [], device) / 2**20


def seconds_per_step(step: Step, runtime: Runtime) -> float:
    step()  # brings this side back into the cache
    runtime.synchronise()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < TURN_S:
        step()
        calls += 1
    runtime.synchronise()
    return (time.perf_counter() - started) / calls


def macs_per_s(runtime: Runtime) -> float:
    """In a large matrix product, which no network's layers can beat."""
    side = 8192 if runtime.on_gpu else 2048
    dtype = torch.bfloat16 if runtime.precision == "bf16" else torch.float32
    x = torch.randn(side, side, dtype=dtype, device=runtime.device)
    return side**3 / time_call(lambda: x @ x, runtime.synchronise).q1_s


def row(case: str, data: Dataset, runtime: Runtime, compiled: bool, rounds: int) -> list[str]:
    name, _, size = case.partition("@")
    variant = catalogue.variant(name)
    if runtime.on_gpu:
        batch = {"batch_size": 128, "device_batch": 128}
        variant = variant.model_copy(update={"recipe": variant.recipe | batch})
    protocol = protocols.protocol(
        "paper" if runtime.on_gpu else "quick", image_size=int(size) if size else None
    )
    inputs = plan.training_inputs(variant, protocol, data, runtime.precision, 0)
    network = Network.of(variant, protocol.conditions, protocol.classes)
    inputs = inputs.model_copy(update={"network": network})

    makers = {"harness": partial(our_step, inputs, None, runtime)}
    modes = ["eager", "compiled"][: 1 + compiled]
    makers |= {mode: partial(peer_step, name, inputs, runtime, mode) for mode in modes}
    weighed = makers if runtime.on_gpu else ("harness", "eager")
    ours_mib, *peers_mib = (peak_mib(makers[side], runtime.device) for side in weighed)
    if not runtime.on_gpu:
        makers["harness"] = partial(our_step, inputs, data, runtime)
    if not runtime.on_gpu and runtime.precision == "bf16":  # some stock kernels are slower in it
        makers["fp32"] = partial(
            peer_step, name, inputs, replace(runtime, precision="fp32"), "eager"
        )
    steps = {side: make() for side, make in makers.items()}
    for step in [*steps.values()] * 3:
        step()
    turns = [
        {side: seconds_per_step(step, runtime) for side, step in steps.items()}
        for _ in range(rounds)
    ]

    def ratio(*sides: str) -> str:
        found = [statistics.median(t[s] / t["harness"] for t in turns) for s in sides if s in steps]
        return f"{min(found):.2f}" if found else ""

    ours_s = statistics.median(turn["harness"] for turn in turns)
    floor_s = 3 * count(network).macs * inputs.batch_size / macs_per_s(runtime)
    return [
        f"`{name}`" + f" at {size} px" * bool(size),
        f"{inputs.batch_size / ours_s:,.0f}",
        ratio("eager"),
        ratio("eager", "fp32"),
        ratio("compiled"),
        f"{ours_s / floor_s:.1f}",
        f"{ours_mib / min(peers_mib):.2f}",
    ]


def main(
    cases: Annotated[list[str] | None, typer.Argument(help="VARIANT or VARIANT@SIZE.")] = None,
    device: str = "cpu",
    precision: str = "auto",
    compiled: Annotated[bool, typer.Option(help="Compile the peer of the main rows too.")] = True,
    rounds: int = 7,
) -> None:
    """Print a Markdown table. A ratio above 1 is in harness's favour, except for the last two."""
    runtime, data = choose_runtime(device, precision, "tuned"), load(EMBEDDED_NAME)
    print(f"{runtime.machine()}, {runtime.precision}\n")
    print("| Network | Images/s | Eager | Best eager | Compiled | Over the floor | Memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in cases or MAIN_ROWS + OTHER_ROWS * (not runtime.on_gpu):
        with runtime.session(seed=0):
            cells = row(case, data, runtime, compiled and case in MAIN_ROWS, rounds)
        print("|", " | ".join(cells), "|", flush=True)
        torch.compiler.reset()


if __name__ == "__main__":
    typer.run(main)
