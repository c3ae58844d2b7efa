"""Each command calls one public function and prints what it returns."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import harness
from harness.api.profile import TIMING_BATCH
from harness.cli import options, views
from harness.cli.help import Command
from harness.cli.output import catalogue, costs, runs
from harness.cli.output.console import print_json, print_models, quietly
from harness.cli.output.data import print_check, print_evaluations
from harness.store.folder import DEFAULT_RESULTS

app = typer.Typer(
    help="Which architecture change helped, by how much, at what cost?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
command = partial(app.command, cls=Command)


@command("list")
def list_variants(study: options.Study = None, json: options.Json = False) -> None:
    """List the variants, with their published figures."""
    variants = harness.list_variants(study)
    if json:
        print_json(catalogue.variant_fields(variant) for variant in variants)
    else:
        catalogue.print_variants(variants)


@command()
def show(
    variant: Annotated[str, Argument(help="Any target that is one variant.")],
    json: options.Json = False,
) -> None:
    """Show one variant and what it changes in its parent."""
    found = harness.show(variant)
    if json:
        changes = [change._asdict() for change in found.changes]
        print_json([catalogue.variant_fields(found.variant) | {"changes": changes}])
    else:
        catalogue.print_description(found)


@command()
def run(
    targets: options.Targets,
    data: options.Data = None,
    protocol: Annotated[
        str | None, Option(help=f"{options.PROTOCOL_HELP} By default, chosen from the data.")
    ] = None,
    seeds: Annotated[int, Option(help="How many seeds, counted from 0.")] = 1,
    settings: options.Settings = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Fine-tune released weights.")] = False,
    epochs: Annotated[int | None, Option(help="Epochs, instead of the protocol's.")] = None,
    image_size: options.ImageSize = None,
    batch_size: options.BatchSize = None,
    device_batch: Annotated[
        int | None, Option(help="Images in one forward pass; gradients add up to the batch.")
    ] = None,
    device: Annotated[
        str, Option(help="cpu, cuda for a worker on each GPU, or a list such as cuda:0,cuda:2.")
    ] = "cpu",
    precision: options.Precision = "auto",
    kernels: Annotated[
        str, Option(help="For training: stock, tuned, or auto: tuned on an x86 CPU with AVX2.")
    ] = "auto",
    slurm: Annotated[bool, Option("--slurm", help="Submit the runs as a Slurm job array.")] = False,
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An sbatch option, such as partition=gpu."),
    ] = None,
    results: options.Results = DEFAULT_RESULTS,
    wandb: Annotated[bool, Option(help="Log to wandb: online if logged in, else offline.")] = True,
    json: options.Json = False,
) -> None:
    """Count, time, train and evaluate; store the results, log them and compare them."""
    outcome = quietly(harness.run)(
        *targets,
        data=data,
        protocol=protocol,
        seeds=seeds,
        settings=settings or (),
        pretrained=pretrained,
        epochs=epochs,
        image_size=image_size,
        batch_size=batch_size,
        device_batch=device_batch,
        device=device,
        precision=precision,
        kernels=kernels,
        slurm=slurm,
        sbatch=sbatch or (),
        results=results,
        wandb=wandb,
    )
    if json and outcome.runs:
        print_models(outcome.runs)
    else:
        runs.print_outcome(outcome)
    runs.print_tracking(outcome.tracking, results)
    if failures := runs.failures(outcome):
        raise harness.HarnessError(failures)


@command()
def profile(
    targets: options.Targets,
    protocol: options.Protocol = "paper",
    settings: options.Settings = None,
    image_size: options.ImageSize = None,
    parts: Annotated[bool, Option("--parts", help="Break every variant down.")] = False,
    time: Annotated[bool, Option("--time", help="Also time each part in inference.")] = False,
    batch_size: Annotated[int, Option(help="The batch for --time.")] = TIMING_BATCH,
    device: options.Device = "cpu",
    precision: options.Precision = "auto",
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Count parameters and MACs. One variant is broken down by stage and by operator."""
    profiles = quietly(harness.profile)(
        *targets,
        protocol=protocol,
        settings=settings or (),
        image_size=image_size,
        time=time,
        batch_size=batch_size,
        device=device,
        precision=precision,
        results=results,
    )
    if json:
        print_models(profiles)
    else:
        costs.print_profiles(profiles, parts or time or len(profiles) == 1)


@command("eval")
def evaluate(
    targets: options.Targets,
    data: options.Data = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Score the released weights.")] = False,
    weights: Annotated[Path | None, Option(help="Score a file or a saved model's folder.")] = None,
    settings: options.Settings = None,
    image_size: Annotated[int | None, Option(help="Instead of the weights' own.")] = None,
    device: options.Device = "cpu",
    json: options.Json = False,
) -> None:
    """Score existing weights on held-out images."""
    rows = quietly(harness.evaluate)(
        *targets,
        data=data,
        pretrained=pretrained,
        weights=weights,
        settings=settings or (),
        image_size=image_size,
        device=device,
    )
    (print_models if json else print_evaluations)(rows)


@command()
def check_data(
    data: Annotated[str, Argument(help=options.DATA_HELP)], json: options.Json = False
) -> None:
    """Say what is in a data set, and what is wrong with it."""
    check = quietly(harness.check_data)(data)
    if json:
        print_models([check])
    else:
        print_check(check)
    if check.problems:
        raise harness.HarnessError("\n".join(check.problems))


@command()
def bench(
    targets: options.Targets,
    protocol: options.Protocol = "quick",
    settings: options.Settings = None,
    image_size: options.ImageSize = None,
    batch_size: options.BatchSize = None,
    device: options.Device = "cpu",
    precision: options.Precision = "auto",
    fresh: Annotated[bool, Option("--fresh", help="Replace stored timings.")] = False,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Time inference and training on stock kernels, with spread, latency and peak memory."""
    rows = quietly(harness.bench)(
        *targets,
        protocol=protocol,
        settings=settings or (),
        image_size=image_size,
        batch_size=batch_size,
        device=device,
        precision=precision,
        fresh=fresh,
        results=results,
    )
    (print_models if json else costs.print_benchmarks)(rows)


for view in (views.compare, views.report, views.plot, views.sync):
    command()(view)
