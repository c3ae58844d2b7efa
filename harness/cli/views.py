"""The commands that read the store."""

from pathlib import Path
from typing import Annotated

from typer import Option

import harness
from harness.api.views import grid_sheets
from harness.cli import options
from harness.cli.output.runs import print_tracking
from harness.store.folder import DEFAULT_RESULTS
lazy from harness.cli.output.sheets import print_classes, print_comparison, print_effects

Baseline = Annotated[str | None, Option(help="Set every variant against this one.")]
Published = Annotated[bool, Option("--published", help="The papers' accuracies, not your runs.")]
Rows = Annotated[str | None, Option(metavar="A,B", help="Only these variants, in this order.")]
Columns = Annotated[
    str | None,
    Option(metavar="top1,macs", help="Only these columns of table.csv, in this order."),
]


def compare(
    targets: options.Targets,
    by: Annotated[
        str | None, Option(metavar="class", help="Show the difference in each class.")
    ] = None,
    baseline: Baseline = None,
    protocol: options.OnlyProtocol = None,
    data: options.OnlyData = None,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Set stored runs against the first, or a study's steps against their parents."""
    chosen = {"baseline": baseline, "protocol": protocol, "data": data, "results": results}
    if by is None:
        print_comparison(harness.compare(*targets, by=None, **chosen), json)
    else:
        print_classes(harness.compare(*targets, by=by, **chosen), json)


def effects(
    study: options.Study = None,
    protocol: options.OnlyProtocol = None,
    data: options.OnlyData = None,
    results: options.Results = DEFAULT_RESULTS,
    json: options.Json = False,
) -> None:
    """Give the main effects and two-way interactions of a stored grid."""
    print_effects(grid_sheets(study, protocol, data, results), json)


def report(
    study: options.Study = None,
    out: Annotated[Path | None, Option(help="A folder. By default, one in --results.")] = None,
    rows: Rows = None,
    columns: Columns = None,
    bare: Annotated[
        bool, Option("--bare", help="table.tex is a tabular alone, with no float or caption.")
    ] = False,
    baseline: Baseline = None,
    protocol: options.OnlyProtocol = None,
    data: options.OnlyData = None,
    published: Published = False,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Write the stored results as HTML, Markdown, CSV, LaTeX and figures."""
    page, *others = harness.report(
        study,
        out=out,
        rows=rows,
        columns=columns,
        bare=bare,
        baseline=baseline,
        protocol=protocol,
        data=data,
        published=published,
        results=results,
    )
    print(f"{page}\nand {len(others)} more files beside it")


def plot(
    study: options.Study = None,
    kind: Annotated[
        str, Option(help="scatter, steps, differences, curves, losses, settings or sizes.")
    ] = "scatter",
    x: Annotated[
        str, Option(help="The scatter's cost: flops, params, throughput or latency.")
    ] = "flops",
    out: Annotated[Path | None, Option(help="A .png, .svg, .pdf or .html file.")] = None,
    rows: Rows = None,
    columns: Columns = None,
    baseline: Baseline = None,
    protocol: options.OnlyProtocol = None,
    data: options.OnlyData = None,
    published: Published = False,
    results: options.Results = DEFAULT_RESULTS,
) -> None:
    """Draw one figure: by default, accuracy against FLOPs."""
    print(
        harness.plot(
            study,
            kind=kind,
            x=x,
            out=out,
            rows=rows,
            columns=columns,
            baseline=baseline,
            protocol=protocol,
            data=data,
            published=published,
            results=results,
        )
    )


def sync(results: options.Results = DEFAULT_RESULTS) -> None:
    """Publish the stored results to wandb."""
    print_tracking(harness.sync(results=results), results)
