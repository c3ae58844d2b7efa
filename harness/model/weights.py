"""Finds a file of weights and what goes with it."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray
from pydantic import ValidationError
from torch import Tensor
lazy import huggingface_hub
lazy import timm

from ablations.errors import HarnessError, ModelError, explain
from ablations.paths import user_path
from ablations.specs.external import TimmSpec
from ablations.specs.variant import WEIGHTS_IN_A_FOLDER, Variant, weights_file
from harness.core.digest import file_digest
from harness.core.inputs import InitialWeights
from harness.core.preprocessing import Preprocessing
from harness.model.provenance import Provenance
from harness.model.weight_files import read_arguments, read_tensors
lazy from ablations.models.from_timm import timm_config
lazy from harness.model.processors import configured_preprocessing, timm_preprocessing

log = logging.getLogger(__name__)

_CONFIGS = ("config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class Weights:
    source: str  # a repository or a file's name, with no folder
    path: Path
    preprocessing: Preprocessing | None  # None if nothing says
    provenance: Provenance | None = None
    classes: tuple[str, ...] = ()  # the names of the outputs, if anything gives them
    digest: str | None = None  # of the content that the file must still have when it is read

    def identity(self) -> InitialWeights:
        """Returns all that a fine-tuned run takes from these weights."""
        try:
            content = file_digest(self.path)
        except OSError as error:
            raise HarnessError(f"Cannot read {self.path}: {error.strerror}.") from error
        view = self.preprocessing
        mean, std = (view.mean, view.std) if view else ((), ())
        return InitialWeights(source=self.source, digest=content, mean=mean, std=std)

    def tensors(self) -> dict[str, Tensor]:
        """Reads the model's tensors, under the names that the file gives them."""
        try:
            return read_tensors(self.path, self.source)
        finally:  # afterwards, so that a change at any earlier moment is seen
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self.digest and not (self.path.exists() and self.identity().digest == self.digest):
            raise ModelError(f"{self.source} changed after the command began. Run it again.")

    def seen_images(self) -> NDArray[np.uint64]:
        """Returns the pixel digests of all images that these weights are known to have seen."""
        return self.provenance.training_images() if self.provenance else np.empty(0, "<u8")

    def for_variant(self, variant: Variant) -> Weights:
        """Returns these weights, with the preprocessing of timm's scripts if they state none.

        That is the timm model's own, changed by the arguments that the script saved.
        """
        if self.preprocessing:
            return self
        given = read_arguments(self.path, self.source)
        with _reading_configuration(self.source):
            if "mean" in given and timm.is_model(name := str(given.get("model"))):
                own = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
            elif isinstance(variant.model, TimmSpec):
                name, own = variant.model.name, timm_config(variant.model)
            else:
                return self
            log.info("Preparing images for %s as timm's scripts do for %s.", self.source, name)
            return replace(self, preprocessing=timm_preprocessing(own.to_dict(), given))


def released(variant: Variant) -> Weights:
    """Returns the weights that a variant names, downloading them unless they are cached."""
    repository = variant.pretrained
    if repository is None and isinstance(variant.model, TimmSpec):
        repository = timm_config(variant.model).hf_hub_id
    if not repository:
        raise HarnessError(f"{variant.name} has no released weights. `harness show` says which do.")
    if repository.startswith(("~", ".", "/")) or Path(repository).exists():
        return local(Path(repository)).for_variant(variant)

    def fetch(name: str) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name))
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # the hub's client raises those of its HTTP library too
            raise HarnessError(f"Cannot download {repository}: {error}") from error

    path = next(filter(None, map(fetch, WEIGHTS_IN_A_FOLDER)), None)
    if path is None:
        raise HarnessError(f"{repository} holds none of {', '.join(WEIGHTS_IN_A_FOLDER)}.")
    return _configured(repository, path, filter(None, map(fetch, _CONFIGS))).for_variant(variant)


def local(path: Path) -> Weights:
    """Returns the weights in a file, or in a folder as timm and transformers save one."""
    path = user_path(path)
    source, path = path.resolve().name, weights_file(path)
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
        except (safetensors.SafetensorError, ValidationError) as error:
            raise HarnessError(f"{path} is damaged: {error}") from error
    beside = [path.with_name(name) for name in _CONFIGS if path.name in WEIGHTS_IN_A_FOLDER]
    return _configured(source, path, filter(Path.exists, beside))


def _configured(source: str, path: Path, files: Iterable[Path]) -> Weights:
    """Returns the weights with the preprocessing and class names that their configuration gives."""
    config: dict[str, Any] = {}
    view = None
    with _reading_configuration(source):
        for file in files:  # each may be a download
            config |= json.loads(file.read_bytes())
            if view := configured_preprocessing(config):
                break
        numbered = config.get("id2label") or {}
        names = config.get("label_names") or [numbered[n] for n in sorted(numbered, key=int)]
        placeholders = names[:1] == ["LABEL_0"]
    return Weights(source, path, view, classes=() if placeholders else tuple(map(str, names)))


@contextmanager
def _reading_configuration(source: str) -> Iterator[None]:
    """Turns a fault in a configuration into a message."""
    try:
        yield
    except ValidationError as error:
        raise HarnessError(f"The configuration of {source}: {explain(error)}") from error
    except NotImplementedError as error:
        raise HarnessError(f"{source} {error}, which harness cannot do.") from error
    except (ValueError, LookupError, TypeError, ArithmeticError, OSError) as error:
        raise HarnessError(f"The configuration of {source} cannot be read: {error!r}") from error
