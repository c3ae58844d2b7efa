"""Each command calls one public function and prints what it returns."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import harness
from harness.api.profile import TIMING_BATCH
from harness.cli import deploy, options, run, views
from harness.cli.help import Command, Group
from harness.cli.output import catalogue, costs
from harness.cli.output.console import print_json, print_models, quietly
from harness.cli.output.data import print_check, print_evaluations
from harness.store.folder import DEFAULT_RESULTS

app = typer.Typer(
    help="Which architecture change helped, by how much, at what cost?",
    cls=Group,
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


command()(run.run)


@command()
def profile(
    targets: options.Targets,
    protocol: options.Protocol = "paper",
    settings: options.Settings = None,
    image_size: options.ImageSizes = None,
    width: options.Width = None,
    match: options.Match = None,
    parts: Annotated[bool, Option("--parts", help="Break every variant down.")] = False,
    time: Annotated[bool, Option("--time", help="Also time each part in inference.")] = False,
    batch_size: Annotated[int, Option(help="The batch for --time.")] = TIMING_BATCH,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Count parameters and MACs. One variant is broken down by stage and by operator."""
    profiles = quietly(harness.profile)(
        *targets,
        protocol=protocol,
        settings=settings or (),
        image_size=options.numbers(int, "--image-size", image_size),
        width=width,
        match=match,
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
    labels: options.Labels = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Score the released weights.")] = False,
    weights: Annotated[Path | None, Option(help="Score a file or a saved model's folder.")] = None,
    settings: options.Settings = None,
    image_size: Annotated[int | None, Option(help="Instead of the weights' own.")] = None,
    device: options.Device = "auto",
    json: options.Json = False,
) -> None:
    """Score existing weights on held-out images."""
    rows = quietly(harness.evaluate)(
        *targets,
        data=data,
        labels=labels,
        pretrained=pretrained,
        weights=weights,
        settings=settings or (),
        image_size=image_size,
        device=device,
    )
    (print_models if json else print_evaluations)(rows)


@command()
def check_data(
    data: Annotated[str, Argument(help=options.DATA_HELP)],
    labels: options.Labels = None,
    json: options.Json = False,
) -> None:
    """Say what is in a data set, and what is wrong with it."""
    check = quietly(harness.check_data)(data, labels=labels)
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
    image_size: options.ImageSizes = None,
    width: options.Width = None,
    batch_size: options.BatchSize = None,
    runtime: Annotated[
        str, Option(help="Any of eager, compile and aot (AOTInductor), with commas between.")
    ] = "eager",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    fresh: Annotated[bool, Option("--fresh", help="Time again, whatever is stored.")] = False,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Time inference and training, with spread, latency and peak memory."""
    rows = quietly(harness.bench)(
        *targets,
        protocol=protocol,
        settings=settings or (),
        image_size=options.numbers(int, "--image-size", image_size),
        width=width,
        batch_size=batch_size,
        runtime=runtime,
        device=device,
        precision=precision,
        fresh=fresh,
        results=results,
    )
    (print_models if json else costs.print_benchmarks)(rows)
    if failed := [row for row in rows if row.error]:
        lines = (f"{r.variant} at {r.image_size} px on {r.runtime}: {r.error}" for r in failed)
        raise harness.HarnessError("\n".join(lines))


for function in (
    *(deploy.predict, deploy.export),
    *(views.compare, views.effects, views.report, views.plot),
    *(run.runs, run.remove, views.sync),
):
    command()(function)
