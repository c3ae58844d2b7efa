"""Records with made-up results, for tests of what reads them."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ablations import catalogue, protocols
from harness.core.inputs import SpeedInputs
from harness.core.machine import Bench, Machine, Mode
from harness.core.probe import Probe
from harness.data.inspection import load
from harness.data.sources import EMBEDDED_NAME
from harness.store.records import CostRecord, SpeedRecord, TrainingRecord
from harness.store.results import Cost, Epoch, Speed, Timing, Training
from harness.store.rows import RowRecord, row_id
from harness.sweep import plan

DATA = load(EMBEDDED_NAME)
START = datetime(2027, 1, 1, tzinfo=UTC)
MODE = Mode(precision="fp32", layout="channels_last", tf32=False, threads=2, kernels="stock")
PROBE = Probe(precise=(1.0,))


@dataclass
class Run:
    """A training record, and the row that names it."""

    record: TrainingRecord
    row: RowRecord


def machine(cpu="Some CPU", gpu=None):
    return Machine(device="cuda" if gpu else "cpu", cpu=cpu, gpu=gpu, cores=2, torch="2.16.0")


def training(
    name,
    top1,
    seed=0,
    *,
    minute=0,
    precision="fp32",
    recipe=None,
    label=None,
    data=None,
    **settings,
):
    """`name` may be a variant itself. `top1` of None is a run that diverged."""
    variant = catalogue.variant(name) if isinstance(name, str) else name
    protocol = protocols.protocol(settings.pop("protocol", "quick"), **settings)
    variant = variant.model_copy(update={"recipe": variant.recipe | (recipe or {})})
    inputs = plan.training_inputs(variant, protocol, DATA, precision, seed)
    inputs = inputs.model_copy(update={"data": inputs.data.model_copy(update=data or {})})
    named = plan.label(variant, protocol, DATA).model_copy(update=label or {})
    count = 1 if top1 is None else protocol.conditions.epochs
    epochs = [
        Epoch(
            train_loss=1 + left / count,
            test_loss=0.5 + left / count,
            top1=(top1 or 0) * (1 - 0.5 * (left / count) ** 2),
            learning_rate=0.1,
            train_s=1.0,
        )
        for left in reversed(range(count))
    ]
    result = Training(
        status="diverged" if top1 is None else "ok",
        epochs=epochs,
        train_images_per_s=500.0,
        machine=machine(),
        mode=MODE,
    )
    shared = {"created": START + timedelta(minutes=minute), "probe": PROBE}
    row = RowRecord(
        id=row_id(named, PROBE),
        inputs=inputs.at_seed(0),
        label=named,
        network_probe=PROBE,
        cost=None,
        **shared,
    )
    return Run(TrainingRecord(inputs=inputs, result=result, **shared), row)


def seeds(name, *scores, **options):
    return [training(name, top1, seed, **options) for seed, top1 in enumerate(scores)]


def cost(run, macs=5_000_000, params=1_000_000):
    result = Cost(params=params, macs=macs, activations=1, stages=(), operators=(), uncounted=())
    network = run.row.inputs.network if isinstance(run, Run) else run
    return CostRecord(inputs=network, result=result)


def speed(
    run,
    images_per_s=1000.0,
    *,
    cpu="Some CPU",
    gpu=None,
    minute=0,
    batch_size=128,
    other_load=0.0,
    sitting="a",
):
    """`run` may be a network itself. One image alone takes twice its share of a batch's time."""
    network = run.row.inputs.network if isinstance(run, Run) else run
    seconds = batch_size / images_per_s
    timing = Timing(median_s=seconds, q1_s=seconds, q3_s=seconds, samples=5, other_load=other_load)
    latency = timing.model_copy(
        update=dict.fromkeys(["median_s", "q1_s", "q3_s"], 2 / images_per_s)
    )
    peak = batch_size * network.image_size**2 * 256
    bench = Bench(machine=machine(cpu, gpu), mode=MODE, batch_size=batch_size)
    return SpeedRecord(
        id=sitting,
        created=START + timedelta(minutes=minute),
        inputs=SpeedInputs(network=network, bench=bench),
        sitting=sitting,
        probe=PROBE,
        result=Speed(
            inference=timing,
            step=timing,
            latency=latency,
            inference_peak_bytes=peak,
            step_peak_bytes=3 * peak,
        ),
    )


def save(store, *runs, macs=5_000_000, params=1_000_000):
    for run in runs:
        store.save(run.record)
        store.save(run.row.model_copy(update={"cost": cost(run, macs, params).result}))


def fill(store, *runs):
    """Stores the runs, each with a cost and a speed that grow from one to the next."""
    for number, run in enumerate(runs):
        save(store, run, macs=5_000_000 + 100_000 * number)
        store.save(speed(run, 1000.0 + number))


def study(store, variants, top1=lambda variant: 80, count=3, label=lambda variant: {}, **options):
    """Stores seeds around each variant's `top1`, with a cost near the paper's and a speed."""
    draw = random.Random(str(options))
    for variant in variants:
        mean, paper = top1(variant), variant.published and variant.published[0].gflops
        scores = [mean + draw.gauss(0, 0.15) for _ in range(count)]
        runs = seeds(variant, *scores, label=label(variant), **options)
        pixels = runs[0].row.inputs.network.image_size ** 2
        macs = int(1250 * pixels * (paper or draw.uniform(3, 7)))
        save(store, *runs, macs=macs, params=int(draw.uniform(0.8e6, 2e6)))
        rate, batch = 2e10 / macs * draw.uniform(0.8, 1.2), runs[0].row.inputs.device_batch
        store.save(speed(runs[0], rate, batch_size=batch, sitting=str(pixels)))


def roadmap_rows():
    """Returns the reference study's variants: ResNet-50, the roadmap's steps, CvT and Swin."""
    steps = [v for v in catalogue.select(["convnext"]) if "kernel" not in v.name]
    return steps + catalogue.select(["cvt-13", "swin-tiny"])


def grid_rows():
    settings = ["kernel_size=3,7", "norm=layer,batch", "activation=gelu,relu"]
    return catalogue.select(["convnext-tiny"]) + catalogue.select(["convnext-tiny"], settings)


def long_rows(count=40):
    """Writes `long.toml`, and returns its variants: one parent, and children with long names."""
    text = '[variants.mix]\nparent = "convnext-tiny"\n'
    for n in range(1, count):
        name = f"mix-wide-{'depthwise_attention-' * (n % 3)}with-a-gated-bottleneck-{n}"
        text += f'[variants.{name}]\nparent = "mix"\nmodel.width = {96 + 32 * n}\n'
        text += f'title = "A wider block with a gated bottleneck, of kind {n}"\n'
    Path("long.toml").write_text(text)
    return catalogue.select(["long.toml"])
