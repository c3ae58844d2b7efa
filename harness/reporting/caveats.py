"""What a reader has to know before using a sheet's numbers."""

from collections.abc import Set

from ablations.specs.base import changes
from harness.analysis.comparison import grouped
from harness.analysis.rows import Row
from harness.reporting import wording
from harness.reporting.sheet import Sheet

_SPEEDS = {"images_per_s", "step_images_per_s", "latency_ms"}
_FORMAT1 = "Trained by release 0.2.0 or earlier"
_FORMAT1_ADVICE = "; the changelog says what has changed since"


def caveats(sheet: Sheet, printed: Set[str] | None = None) -> list[str]:
    """Returns the notes under a table, each once.

    `printed` are the columns of a paper's table. Its reader gets no note on any other column, and
    no advice on what to run.
    """

    def shows(*keys: str) -> bool:
        return printed is None or not printed.isdisjoint(keys)

    macs = [wording.MACS_MEANING] * shows("macs")
    if sheet.comparison is None:
        return _of_papers(sheet) + macs
    rows = sheet.rows
    notes = _of_rows(sheet) + _of_rates(rows, shows("learning_rate"))
    if any(row.recipe != sheet.usual_recipe for row in rows):
        notes.append("A star marks a row whose recipe is not the usual one.")
    notes += macs + _of_speeds(sheet, advice=printed is None) * shows(*_SPEEDS)
    if any(row.published for row in rows) and shows("paper_top1", "paper_difference"):
        notes.append(
            "Paper figures are for ImageNet-1k at 224 px and full width, not this setting."
        )
    if not sheet.speaks_to_papers:
        notes.append(
            "The quick protocol is a first look, and supports no conclusion about a paper."
        )
    return notes if printed is None else [note.replace(_FORMAT1_ADVICE, "") for note in notes]


def _of_rows(sheet: Sheet) -> list[str]:
    """Gives each note once, after the names of all the rows that it is about."""
    pairs = [(note, row.name) for row in sheet.rows for note in row_caveats(sheet, row)]
    notes = []
    for note, members in grouped(dict.fromkeys(pairs), lambda pair: pair[0]).items():
        everyone = 1 < len(members) == len(sheet.rows)
        notes.append(f"{'Each row' if everyone else ', '.join(n for _, n in members)}: {note}")
    return notes


def row_caveats(sheet: Sheet, row: Row) -> list[str]:
    notes, usual, inputs = list(row.label.notes), sheet.usual_recipe, row.inputs
    if row.at_chance:
        notes.append(f"{wording.AT_CHANCE} {wording.CHANCE_MEANING}")
    if row.recipe.base != usual.base:
        notes.append(f"Trained with the {row.recipe.base} recipe.")
    elif row.recipe != usual:
        differences = wording.diff(changes(usual.model_dump(), row.recipe.model_dump()))
        notes.append(f"Its recipe differs from the usual one ({'; '.join(differences)}).")
    if (decay := inputs.recipe.weight_decay) != row.recipe.weight_decay:
        notes.append(f"Its tuned rate is so high that its weight decay is {decay:g}.")
    if row.recipe.epochs or row.recipe.batch_size:
        notes.append(f"Trained for {inputs.epochs} epochs at batch {inputs.batch_size}.")
    if inputs.initial_weights:
        notes.append(f"Fine-tuned from {inputs.initial_weights.source}.")
    if inputs.saw_imagenet:
        notes.append(f"{wording.SAW_IMAGENET} {wording.IMAGENET_MEANING}")
    if parts := row.recipe.freeze:
        frozen = parts if isinstance(parts, str) else ", ".join(parts)
        notes.append(f"Frozen: {frozen}. A training step's time and memory are with none frozen.")
    if row.diverged:
        notes.append(f"{row.diverged} of {len(row.runs)} runs diverged; means leave them out.")
    if row.record.is_format1 and not sheet.is_all_format1:
        notes.append(f"{_FORMAT1}{_FORMAT1_ADVICE}.")
    if not row.current:
        notes.append(f"An earlier definition of {row.label.variant}.")
    return notes + wording.cost_caveats(row.record.cost)


def _of_rates(rows: list[Row], rates_shown: bool) -> list[str]:
    if any(row.record.tuning for row in rows):
        given = ", ".join(row.name for row in rows if not row.record.tuning)
        but = ", unless it is given" if rates_shown else f", except for {given}" * bool(given)
        return [f"Each learning rate was tuned on a slice of the training set{but}."]
    if sum(not row.label.rate_given for row in rows) > 1:
        return ["The learning rate is shared, not tuned, so a difference may be the rate's."]
    return []


def _of_speeds(sheet: Sheet, advice: bool) -> list[str]:
    if sheet.bench is None:
        return []
    notes = [f"Images/s is inference on {wording.describe_bench(sheet.bench)}."]
    noisy = [e.name for e in sheet.entries if e.speed and e.speed.result.noisy]
    notes += wording.noisy(["every row"] if 1 < len(noisy) == len(sheet.entries) else noisy, advice)
    if apart := [entry.name for entry in sheet.entries if entry.speed is None]:
        notes.append(
            f"Speeds in one column are timed together, which leaves out {wording.listed(apart)}."
            + " 'harness bench' with all the targets and the same options times them together."
            * advice
        )
    return notes


def _of_papers(sheet: Sheet) -> list[str]:
    papers = {entry.name: entry.paper for entry in sheet.entries if entry.paper}
    sources = sorted({paper.source.partition(",")[0] for paper in papers.values()})
    return [
        f"Accuracies are the papers' ({', '.join(sources)}), each under its own recipe, with no"
        " pre-training and no EMA. Only the parameters and MACs are counted here.",
        *(f"{name}: {paper.note}" for name, paper in papers.items() if paper.note),
    ]
