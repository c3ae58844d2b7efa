"""Finds a file of weights and what goes with it, and writes the weights that a run ends with."""

import hashlib
import json
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import Tensor
lazy import huggingface_hub

from ablations.errors import HarnessError, explain
from ablations.specs.external import TimmSpec
from ablations.specs.variant import Variant
from harness.core.inputs import InitialWeights
from harness.core.preprocessing import Preprocessing
from harness.model.provenance import Provenance
lazy from ablations.models.from_timm import timm_config

_FILES = ("model.safetensors", "pytorch_model.bin")
_CONFIGS = ("config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class Weights:
    source: str  # a repository or a file's name, with no folder
    path: Path
    preprocessing: Preprocessing | None  # None if nothing says
    provenance: Provenance | None = None
    classes: tuple[str, ...] = ()  # the names of the outputs, if anything gives them

    def identity(self) -> InitialWeights:
        with self.path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        return InitialWeights(source=self.source, digest=content)

    def tensors(self) -> dict[str, Tensor]:
        """A pickle is read with `weights_only`, so it cannot run code."""
        if self.path.suffix == ".safetensors":
            return safetensors.torch.load_file(self.path)
        try:
            found = torch.load(self.path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError) as error:
            raise HarnessError(
                f"{self.source} is damaged, or holds more than tensors and so could run code."
                " Save the model's state_dict() alone, or use safetensors."
            ) from error
        for wrapper in ("state_dict", "model"):
            found = found.get(wrapper, found) if isinstance(found, dict) else found
        if not isinstance(found, dict) or not all(isinstance(v, Tensor) for v in found.values()):
            raise HarnessError(f"{self.source} holds no state_dict of tensors.")
        # Saved through DistributedDataParallel or torch.compile, names gain a prefix.
        return {k.removeprefix("_orig_mod.").removeprefix("module."): v for k, v in found.items()}


def released(variant: Variant) -> Weights:
    """Downloads them unless they are in the hub's cache."""
    repository = variant.pretrained
    if repository is None and isinstance(variant.model, TimmSpec):
        repository = timm_config(variant.model).hf_hub_id
    if not repository:
        raise HarnessError(f"{variant.name} has no released weights. `harness show` says which do.")
    if Path(repository).exists():
        return local(Path(repository))

    def fetch(name: str) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the hub's client raises those of its HTTP library too
            raise HarnessError(f"Cannot download {repository}: {error}") from error

    path = next(filter(None, map(fetch, _FILES)), None)
    if path is None:
        raise HarnessError(f"{repository} holds none of {', '.join(_FILES)}.")
    return _configured(repository, path, filter(None, map(fetch, _CONFIGS)))


def local(path: Path) -> Weights:
    """A file, or a folder as timm and transformers save one."""
    source = path.resolve().name
    if path.is_dir():
        path = next((path / name for name in _FILES if (path / name).exists()), path / _FILES[0])
    if not path.is_file():
        raise HarnessError(f"There is no file {path}.")
    if path.suffix == ".safetensors":
        try:
            with safetensors.safe_open(path, "pt") as file:
                stored = (file.metadata() or {}).get("harness")
            if stored:
                provenance = Provenance.model_validate_json(stored)
                return Weights(
                    source, path, provenance.preprocessing, provenance, provenance.classes
                )
        except (SafetensorError, ValidationError) as error:
            raise HarnessError(f"{path} is damaged: {error}") from error
    beside = [path.with_name(name) for name in _CONFIGS if path.name in _FILES]
    return _configured(source, path, filter(Path.exists, beside))


def _configured(source: str, path: Path, files: Iterable[Path]) -> Weights:
    """Reads the files only until one says how to prepare an image."""
    config: dict[str, Any] = {}
    view = None
    try:
        for file in files:
            config |= json.loads(file.read_bytes())
            if view := _preprocessing(config):
                break
        numbered = config.get("id2label") or {}
        names = config.get("label_names") or [numbered[n] for n in sorted(numbered, key=int)]
    except ValidationError as error:
        raise HarnessError(f"The configuration of {source}: {explain(error)}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise HarnessError(f"The configuration of {source} cannot be read: {error!r}") from error
    placeholders = names[:1] == ["LABEL_0"]
    return Weights(source, path, view, classes=() if placeholders else tuple(map(str, names)))


def _preprocessing(config: dict[str, Any]) -> Preprocessing | None:
    if timm := config.get("pretrained_cfg"):
        return Preprocessing(
            image_size=timm["input_size"][-1],
            crop=timm["crop_pct"],
            squash=timm.get("crop_mode") == "squash",
            **{name: timm[name] for name in ("interpolation", "mean", "std")},
        )
    if "image_mean" not in config:
        return None
    size = config["size"]
    size = size["shortest_edge"] if isinstance(size, dict) else size
    # From 384 px up, transformers' processor neither crops nor keeps the aspect.
    return Preprocessing(
        image_size=size,
        crop=config.get("crop_pct", 0.875) if size < 384 else 1.0,
        squash=size >= 384,
        interpolation="bilinear" if config.get("resample") == 2 else "bicubic",
        mean=config["image_mean"],
        std=config["image_std"],
    )
