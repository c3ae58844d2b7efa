"""Each command calls one public function and prints what it returns."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import harness
from harness.cli import options, output
from harness.store import DEFAULT_RESULTS

app = typer.Typer(
    help="Which architecture change helped, by how much, at what cost?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command("list")
def list_variants(study: options.Study = None, json: options.Json = False) -> None:
    """List the variants, with their published figures."""
    variants = harness.list_variants(study)
    if json:
        output.print_json(output.variant_fields(variant) for variant in variants)
    else:
        output.print_variants(variants)


@app.command()
def show(
    variant: Annotated[str, Argument(help="A name or an alias.")], json: options.Json = False
) -> None:
    """Show one variant and what it changes in its parent."""
    found = harness.show(variant)
    if json:
        changes = [change._asdict() for change in found.changes]
        output.print_json([output.variant_fields(found.variant) | {"changes": changes}])
    else:
        output.print_description(found)


@app.command()
def run(
    targets: options.Targets,
    protocol: options.Protocol = "quick",
    seeds: Annotated[int, Option(help="How many seeds, counted from 0.")] = 1,
    epochs: Annotated[int | None, Option(help="Epochs, instead of the protocol's.")] = None,
    image_size: options.ImageSize = None,
    batch_size: options.BatchSize = None,
    device: options.Device = "cpu",
    precision: options.Precision = "auto",
    results: options.Results = DEFAULT_RESULTS,
    wandb: Annotated[bool, Option(help="Log to wandb: online if logged in, else offline.")] = True,
    json: options.Json = False,
) -> None:
    """Count, time, train and evaluate; store the results, log them and compare them."""
    outcome = harness.run(
        *targets,
        protocol=protocol,
        seeds=seeds,
        epochs=epochs,
        image_size=image_size,
        batch_size=batch_size,
        device=device,
        precision=precision,
        results=results,
        wandb=wandb,
    )
    if json:
        output.print_models(outcome.runs)
    else:
        output.print_outcome(outcome)
    output.print_tracking(outcome.tracking, results)
    if diverged := [f"{r.variant} (seed {r.seed})" for r in outcome.runs if r.status != "ok"]:
        raise harness.HarnessError(f"Diverged: {', '.join(diverged)}.")


@app.command()
def profile(
    targets: options.Targets,
    protocol: options.Protocol = "paper",
    image_size: options.ImageSize = None,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Count parameters and MACs. One variant is broken down by stage and by operator."""
    profiles = harness.profile(*targets, protocol=protocol, image_size=image_size, results=results)
    (output.print_models if json else output.print_profiles)(profiles)


@app.command()
def bench(
    targets: options.Targets,
    protocol: options.Protocol = "quick",
    image_size: options.ImageSize = None,
    batch_size: options.BatchSize = None,
    device: options.Device = "cpu",
    precision: options.Precision = "auto",
    fresh: Annotated[bool, Option("--fresh", help="Replace stored timings.")] = False,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Time inference and training on stock kernels, with spread, latency and peak memory."""
    rows = harness.bench(
        *targets,
        protocol=protocol,
        image_size=image_size,
        batch_size=batch_size,
        device=device,
        precision=precision,
        fresh=fresh,
        results=results,
    )
    (output.print_models if json else output.print_benchmarks)(rows)


@app.command()
def report(
    study: options.Study = None,
    out: Annotated[Path | None, Option(help="A folder. By default, report in --results.")] = None,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Write the stored results as HTML, Markdown, CSV and figures."""
    for path in harness.report(study, out=out, results=results):
        print(path)


@app.command()
def plot(
    study: options.Study = None,
    x: Annotated[str, Option(help="flops, params or throughput.")] = "flops",
    out: Annotated[Path | None, Option(help="A .png, .svg, .pdf or .html file.")] = None,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Draw accuracy against a cost."""
    print(harness.plot(study, x=x, out=out, results=results))


@app.command()
def sync(results: options.Results = DEFAULT_RESULTS) -> None:
    """Publish the stored results to wandb."""
    output.print_tracking(harness.sync(results=results), results)
