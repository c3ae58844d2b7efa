"""Opens the records that releases up to 0.2.0 wrote. Their files are left as they are."""

from typing import Literal

from pydantic import AwareDatetime

from ablations.specs.base import Frozen
from harness.core.digest import digest
from harness.core.inputs import SpeedInputs, TrainingInputs
from harness.core.inputs import definition as new_definition
from harness.core.network import Network
from harness.core.probe import Probe
from harness.store.records import CostRecord, Record, SpeedRecord, TrainingRecord
from harness.store.results import Cost, Speed, Training
from harness.store.rows import Label, RowRecord

ID_PREFIX = "format1-"


def _digest(*parts: Frozen) -> str:
    return digest([part.model_dump(mode="json", exclude_defaults=True) for part in parts])


class _Record(Frozen):
    schema_version: Literal[1]
    revision: Literal[1]
    created: AwareDatetime
    inputs: Frozen

    def key(self, folder: str) -> str:
        return digest([folder, 1, self.inputs.model_dump(mode="json", exclude_defaults=True)])


class _Cost(_Record):
    inputs: Network
    result: Cost


class _Speed(_Record):
    inputs: SpeedInputs
    result: Speed


class _Training(_Record):
    inputs: TrainingInputs
    label: Label
    result: Training
    labelled: AwareDatetime | None = None


def upgrade(folder: str, text: str) -> tuple[str, list[Record]]:
    """Returns the key that the file's name must hold, and its content as today's records."""
    kinds: dict[str, type[_Cost | _Speed | _Training]] = {"cost": _Cost, "speed": _Speed}
    old = kinds.get(folder, _Training).model_validate_json(text)
    key = old.key(folder)
    shared = {"id": ID_PREFIX + key, "created": old.created}
    shared |= {"inputs": old.inputs, "result": old.result}
    if isinstance(old, _Cost):
        return key, [CostRecord.model_validate(shared)]
    if isinstance(old, _Speed):
        return key, [SpeedRecord.model_validate(shared | {"sitting": "format1", "probe": None})]
    # What its code did was not recorded. This probe keeps its seeds together, and agrees with
    # none that is made today.
    unseeded = old.inputs.at_seed(0)
    probe = Probe(code=(ID_PREFIX + _digest(unseeded),))
    row = RowRecord(
        id=ID_PREFIX + digest([old.label.study, old.label.variant, probe.code]),
        created=old.labelled or old.created,
        inputs=unseeded,
        label=_with_factors(old.label),
        probe=probe,
        network_probe=None,
        cost=None,
    )
    return key, [TrainingRecord.model_validate(shared | {"probe": probe}), row]


def _with_factors(label: Label) -> Label:
    """Reads a grid's factors back from the `--set` words of the row's command."""
    factors = tuple(tuple(word.split("=", 1)) for word in label.target[2::2])
    return label.model_copy(update={"factors": factors, "origin": label.variant.partition("[")[0]})


def completed(rows: list[RowRecord], costs: list[CostRecord]) -> list[RowRecord]:
    """Gives upgraded rows what other files hold: their costs, and their parents' definitions."""
    cost_of = {cost.inputs: cost.result for cost in costs if cost.id.startswith(ID_PREFIX)}
    definitions: dict[str | None, str] = {
        _digest(row.inputs.network, row.inputs.recipe): new_definition(
            row.inputs.network, row.inputs.recipe
        )
        for row in rows
    }

    def complete(row: RowRecord) -> RowRecord:
        parent = definitions.get(row.label.parent_definition)
        label = row.label.model_copy(update={"parent_definition": parent})
        return row.model_copy(update={"label": label, "cost": cost_of.get(row.inputs.network)})

    return [complete(row) for row in rows]
