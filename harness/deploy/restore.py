"""Finds the network that a run's weights belong to. The file alone never makes code run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from ablations import user_code
from ablations.errors import HarnessError, explain
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.family import with_files
from ablations.specs.variant import ModelSpec
from ablations.user_layers import with_layer_code
from harness.core.files import WriteError
from harness.core.memo import Memo
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.core.probe import Probe
from harness.measure.probe import probe_network
from harness.model.weights import Weights, local

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """All that it takes to use a run's model."""

    network: Network
    weights: Weights
    classes: tuple[str, ...]
    preprocessing: Preprocessing


def restore(path: Path, code: Sequence[Path]) -> Trained:
    """Reads a run's file. `code` is the user's files that the network is made of, if any."""
    weights = local(path)
    if (saved := weights.provenance) is None:
        raise HarnessError(
            f"{weights.source} is not from `harness run`, so it does not say what network it is."
            " `harness runs --json` gives each run's file, and `harness eval` scores others."
        )
    network = saved.network
    if network.has_user_code:
        files = _chosen_files(network.model.code_files(), code, weights.source)
        network = network.model_copy(update={"model": _read_from(network.model, files)})
    elif code:
        raise HarnessError(f"{weights.source} has no code of yours in it. Leave out --code.")

    same_code = behaves_alike = network.is_as_stored(saved.network)
    same_timm = isinstance(network.model, TimmSpec) and network.model.version == version("timm")
    if saved.probe and not same_timm:
        probe = _probe(network)
        same_code &= probe.code == saved.probe.code
        behaves_alike = saved.probe.model_copy(update={"code": probe.code}).agrees(probe)
    if not behaves_alike:
        raise HarnessError(
            f"{weights.source} was trained before an edit to its network's code. Use the code as"
            " it was then."
        )
    if not same_code:
        log.warning(
            "The code has been edited since %s was trained, but computes the same on test inputs.",
            weights.source,
        )
    return Trained(network, weights, saved.classes, saved.preprocessing)


def _chosen_files(needed: dict[str, str], code: Sequence[Path], source: str) -> dict[str, Path]:
    """Finds each needed file among those given: by its syntax, its name, or as the only one."""
    digests = {user_code.syntax_digest(user_code.local_sources(p)[p]): p for p in code}
    names = {path.name: path for path in code}
    only = code[0] if len(code) == len(needed) == 1 else None
    chosen = {}
    for name, syntax in needed.items():
        if (path := digests.get(syntax) or names.get(name) or only) is None:
            raise HarnessError(
                f"{source} needs the code in {name!r}, which is run only if you point to it."
                " Give that file with --code, or in Python as `code=`."
            )
        chosen[name] = path.absolute()
    return chosen


def _read_from(stored: ModelSpec, files: dict[str, Path]) -> ModelSpec:
    """Returns the spec with its code read from these files, wherever it says that they are."""
    if isinstance(stored, PythonSpec):
        found = user_code.describe(files[stored.file], stored.function)
        fields = found.changed(stored.arguments) | {"width_multiplier": stored.width_multiplier}
    else:
        named = with_files(stored.settings(), lambda file, _: str(files[file]))
        fields = with_layer_code(named, None, Path())
    try:
        return type(stored).model_validate(fields)
    except ValidationError as error:
        raise HarnessError(f"The code no longer fits the weights: {explain(error)}") from error


def _probe(network: Network) -> Probe:
    """Probes the network, unless a run here has. Where it is served, the cache may be read-only."""
    key = network.memo_key("network")
    try:
        return Memo().get(Probe, key, lambda: probe_network(network), network.built_in)
    except WriteError:
        return probe_network(network)
