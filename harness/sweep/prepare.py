"""What comes before training, while the machine is idle: count, probe and time each row."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

import torch

from ablations.errors import HarnessError, ModelError
from harness.core.inputs import TrainingInputs
from harness.core.network import Network
from harness.core.probe import Probe
from harness.core.progress import each
from harness.model.runtime import Runtime
from harness.store.records import SpeedRecord
from harness.store.rows import Names, RowRecord, row_id
from harness.sweep.jobs import Executor
from harness.sweep.plan import Plan
from harness.sweep.request import Sweep
from harness.sweep.speeds import MOST_AT_ONCE, Guard
from harness.sweep.work import Work, naming
from harness.train.view import view_for
lazy from harness.model.networks import blaming, instantiate

log = logging.getLogger(__name__)


class Place(Protocol):
    """Where a sweep is timed and trained: this machine, or a cluster."""

    @property
    def name(self) -> str: ...

    def require_room(self, name: str, inputs: TrainingInputs, sweep: Sweep) -> None:
        """Refuses a run that is known not to fit in memory."""

    def time(
        self, networks: dict[str, Network], batch_size: int, guard: Guard
    ) -> dict[str, SpeedRecord]:
        """Times the networks in one sitting. Returns the timings, unless they come later."""

    def executor(self, sweep: Sweep, found: Prepared, runs: Mapping[str, float]) -> Executor:
        """`runs` is how many full runs each variant still needs."""


@dataclass
class Prepared:
    """By the names of the variants."""

    rows: dict[str, RowRecord] = field(default_factory=dict)  # before any tuning
    faults: dict[str, str] = field(default_factory=dict)
    speeds: dict[str, SpeedRecord] = field(default_factory=dict)

    @contextmanager
    def noting_a_fault(self, name: str) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            log.warning("%s", error)
            self.faults[name] = str(error).removeprefix(f"{name}: ")
            self.rows.pop(name, None)


def prepare_rows(sweep: Sweep, work: Work, names: Names, place: Place) -> Prepared:
    """Counts and probes each row. One whose model fails is set aside, and the rest go on."""
    found = Prepared()
    for plan in each("Counting", sweep.plans, work.progress):
        with found.noting_a_fault(plan.name):
            place.require_room(plan.name, plan.inputs, sweep)
            with naming(plan.name):
                found.rows[plan.name] = _row(plan, sweep, work, names)
    return found


def _row(plan: Plan, sweep: Sweep, work: Work, names: Names) -> RowRecord:
    inputs, label = plan.inputs, plan.label
    cost, _ = work.cost(inputs.network)
    network_probe = work.network_probe(inputs.network)
    probe = work.training_probe(inputs, sweep.data, view_for(inputs, plan.start))
    label = label.model_copy(update={"parent_probe": _parent_probe(plan, sweep, work)})
    alike = names.like(inputs, probe)
    for stored in alike[:1]:
        # Another machine rounds otherwise. The stored numbers keep the row's file as it is.
        probe, network_probe = stored.probe, stored.network_probe or network_probe
    for earlier in (row.label for row in alike if row.label.variant == label.variant):
        # A grid's row that is run alone keeps the parent that it had in the grid of its study.
        alone = label.factors and label.parent == label.origin != earlier.parent
        same = label.parent_definition == earlier.parent_definition and label.parent_probe
        if alone or (same and same.agrees(earlier.parent_probe)):
            kept = ("parent", "parent_definition", "changes") if alone else ()
            label = label.model_copy(
                update={k: getattr(earlier, k) for k in (*kept, "parent_probe")}
            )
    return RowRecord(
        id=row_id(label, probe),
        inputs=inputs,
        label=label,
        probe=probe,
        network_probe=network_probe,
        cost=cost,
        trainable=_trainable(plan),
    )


def _trainable(plan: Plan) -> int | None:
    """Counts the parameters that will train. Weights that do not fit are refused here, early."""
    network, cpu = plan.inputs.network, torch.device("cpu")
    if not (plan.start or network.has_user_code):
        return None
    with blaming(network), Runtime(cpu, "fp32").session(seed=0):
        model = instantiate(network, cpu, plan.inputs.recipe, plan.start)
    return sum(each.numel() for each in model.parameters() if each.requires_grad)


def _parent_probe(plan: Plan, sweep: Sweep, work: Work) -> Probe | None:
    """Probes the parent, so that the row is never paired with one that other code trained."""
    parent, start = plan.parent, plan.parent_start
    with suppress(HarnessError):  # a parent that cannot be built has no runs either
        if parent and parent.initial_weights and not start:  # so its view of an image is unknown
            return work.network_probe(parent.network)
        if parent:
            return work.training_probe(parent, sweep.data, view_for(parent, start))
    return None


def time_rows(sweep: Sweep, work: Work, names: Names, found: Prepared, place: Place) -> None:
    """Times the rows in one sitting, with the stored rows that they will be set beside."""
    networks = {name: row.inputs.network for name, row in found.rows.items()}
    if not networks:
        return
    networks = _companions(sweep, work, names, found) | networks
    batch_size = sweep.plans[0].inputs.conditions.device_batch
    found.speeds = place.time(networks, batch_size, found.noting_a_fault)


def _companions(sweep: Sweep, work: Work, names: Names, found: Prepared) -> dict[str, Network]:
    """Finds the stored parents, and the latest other rows of the same studies that still build."""
    rows = list(found.rows.values())
    studies = {row.label.study for row in rows}
    parents = {plan.label.parent: plan.parent.network for plan in sweep.plans if plan.parent}
    models = [plan.inputs.network.model for plan in sweep.plans]
    folders = {tuple(m.code_files().values()): getattr(m, "folder", None) for m in models}
    others = {
        row.label.variant: row
        for row in sorted(names.stored, key=lambda row: row.created)
        if row.setting == rows[0].setting
        and row.label.variant not in found.rows
        and (row.label.study in studies or row.label.variant in parents)
    }
    ranked = sorted(others.values(), key=lambda r: (r.label.variant in parents, r.created))
    companions = {}
    for row in ranked[-max(MOST_AT_ONCE - len(rows), len(others.keys() & parents.keys()), 1) :]:
        name, network = row.label.variant, row.inputs.network
        network = parents.get(name) or network
        if getattr(model := network.model, "folder", None) is None:
            model = model.in_folder(folders.get(tuple(model.code_files().values())))
            network = network.model_copy(update={"model": model})
        with suppress(HarnessError):
            if work.network_probe(network).agrees(row.network_probe or work.network_probe(network)):
                companions[name] = network
    return companions
