"""The commands that add runs to the store, list them and delete them."""

import sys
from functools import partial
from typing import Annotated

import typer
from typer import Argument, Option

import harness
from harness.cli import options
from harness.cli.output import runs as output
from harness.cli.output.console import print_models, quietly
from harness.core.text import counted
from harness.store.folder import DEFAULT_RESULTS

_EACH = "Several, with commas between, make a setting each."


def run(
    targets: options.Targets,
    data: Annotated[
        list[str] | None,
        Option(metavar="DATA", help=f"{options.DATA_HELP} Repeat it for a setting each."),
    ] = None,
    labels: options.Labels = None,
    protocol: Annotated[
        str | None, Option(help=f"{options.PROTOCOL_HELP} By default, chosen from the data.")
    ] = None,
    seeds: Annotated[
        str,
        Option(metavar="N|A-B", help="How many seeds, counted from 0; or which, as 3-5 or 0,2."),
    ] = "1",
    settings: options.Settings = None,
    tune: Annotated[
        bool | None,
        Option(help="Give each row its own learning rate. By default, with any seed but 0."),
    ] = None,
    match: options.Match = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Fine-tune released weights.")] = False,
    epochs: Annotated[
        str | None, Option(metavar="N,...", help=f"Epochs, instead of the protocol's. {_EACH}")
    ] = None,
    image_size: Annotated[
        str | None, Option(metavar="N,...", help=f"Image side in pixels. {_EACH}")
    ] = None,
    width: Annotated[str | None, Option(metavar="X,...", help=f"Width multiplier. {_EACH}")] = None,
    batch_size: options.BatchSize = None,
    device_batch: Annotated[
        int | None, Option(help="Images in one micro-batch; gradients add up to the batch.")
    ] = None,
    device: Annotated[
        str,
        Option(help=f"{options.DEVICE_HELP} Here cuda is every GPU, and cuda:0,cuda:2 two."),
    ] = "auto",
    jobs: Annotated[
        int | None,
        Option(help="How many runs train at once. By default, what is fastest within memory."),
    ] = None,
    precision: options.Precision = "auto",
    kernels: Annotated[
        str, Option(help="For training: stock, tuned, or auto: tuned where it is faster.")
    ] = "auto",
    fresh: Annotated[bool, Option("--fresh", help="Train again, whatever is stored.")] = False,
    slurm: Annotated[bool, Option("--slurm", help="Submit the runs as a Slurm job array.")] = False,
    sbatch: Annotated[
        list[str] | None,
        Option(metavar="KEY[=VALUE]", help="An sbatch option, such as partition=gpu or exclusive."),
    ] = None,
    results: options.Results = DEFAULT_RESULTS,
    wandb: Annotated[bool, Option(help="Log to wandb: online if logged in, else offline.")] = True,
    json: options.Json = False,
) -> None:
    """Count, time, train and evaluate; store the results, log them and compare them."""
    outcome = quietly(harness.run)(
        *targets,
        data=data,
        labels=labels,
        protocol=protocol,
        seeds=seeds,
        settings=settings or (),
        tune=tune,
        match=match,
        pretrained=pretrained,
        epochs=options.numbers(int, "--epochs", epochs),
        image_size=options.numbers(int, "--image-size", image_size),
        width=options.numbers(float, "--width", width),
        batch_size=batch_size,
        device_batch=device_batch,
        device=device,
        jobs=jobs,
        precision=precision,
        kernels=kernels,
        fresh=fresh,
        slurm=slurm,
        sbatch=sbatch or (),
        results=results,
        wandb=wandb,
    )
    if json and outcome.runs:
        print_models(outcome.runs)
    else:
        output.print_outcome(outcome)
    output.print_tracking(outcome.tracking, results)
    if failures := output.failures(outcome):
        raise harness.HarnessError(failures)


def runs(
    targets: Annotated[
        list[str] | None, Argument(metavar="TARGET", help="Only these variants or studies.")
    ] = None,
    protocol: options.OnlyProtocol = None,
    data: options.OnlyData = None,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """List the stored runs, one line each."""
    found = harness.runs(*targets or (), protocol=protocol, data=data, results=results)
    if json:
        print_models(found)
    elif found:
        output.print_runs(str(results), found)
    else:
        print(f"{results} holds no runs.")


def remove(
    targets: options.Targets,
    seed: Annotated[int | None, Option(help="Only this seed.")] = None,
    protocol: options.OnlyProtocol = None,
    data: options.OnlyData = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would go.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask first on a terminal.")] = False,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Delete runs and their weights, after showing which."""
    call = partial(
        harness.remove, *targets, seed=seed, protocol=protocol, data=data, results=results
    )
    doomed = call(dry_run=True)
    if json:
        print_models(doomed)
    else:
        notes = dict.fromkeys(f"{run.variant}: {note}" for run in doomed for note in run.notes)
        output.print_runs("To remove", doomed, notes)
    if dry_run:
        return
    if sys.stdin.isatty() and not yes:
        typer.confirm(f"Delete {counted(len(doomed), 'run')}?", abort=True, err=True)
    print(f"Removed {counted(len(call()), 'run')}.", file=sys.stderr)
