"""Records with made-up results, for tests of what reads them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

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


def machine(cpu="Some CPU"):
    return Machine(device="cpu", cpu=cpu, cores=2, torch="2.16.0")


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
    epoch = Epoch(train_loss=1.0, test_loss=1.0, top1=top1 or 0, learning_rate=0.1, train_s=1.0)
    result = Training(
        status="diverged" if top1 is None else "ok",
        epochs=(epoch,) * (1 if top1 is None else protocol.conditions.epochs),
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
    return CostRecord(inputs=run.row.inputs.network, result=result)


def speed(
    run,
    images_per_s=1000.0,
    *,
    cpu="Some CPU",
    minute=0,
    batch_size=128,
    other_load=0.0,
    sitting="a",
):
    seconds = batch_size / images_per_s
    timing = Timing(median_s=seconds, q1_s=seconds, q3_s=seconds, samples=5, other_load=other_load)
    bench = Bench(machine=machine(cpu), mode=MODE, batch_size=batch_size)
    return SpeedRecord(
        id=sitting,
        created=START + timedelta(minutes=minute),
        inputs=SpeedInputs(network=run.row.inputs.network, bench=bench),
        sitting=sitting,
        probe=PROBE,
        result=Speed(
            inference=timing, step=timing, latency=timing, inference_peak_bytes=1, step_peak_bytes=1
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
