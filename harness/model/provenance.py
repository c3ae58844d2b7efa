"""The weights that a run ends with, in a file that says where they came from."""

import base64
from pathlib import Path

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import nn

from ablations.specs.base import Frozen, Items
from ablations.specs.protocol import Conditions
from harness.core.files import write_atomically
from harness.core.inputs import DataInfo
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.core.probe import Probe


class Provenance(Frozen):
    """What a file from `harness run` says about itself."""

    network: Network
    conditions: Conditions
    preprocessing: Preprocessing
    classes: Items[str]
    data: DataInfo
    trained_on: str  # the training images' pixel digests, eight bytes each, in base 64
    probe: Probe | None = None  # of the network; format 1 had none
    saw_imagenet: bool = False  # whether the weights that the run started from did

    def training_images(self) -> NDArray[np.uint64]:
        """Returns the pixel digests of the images that these weights have trained on."""
        return np.frombuffer(base64.b64decode(self.trained_on), "<u8")


def save(path: Path, model: nn.Module, provenance: Provenance) -> None:
    tensors = {
        name: tensor.to("cpu", copy=True).contiguous()
        for name, tensor in model.state_dict().items()
    }
    write_atomically(
        path, safetensors.torch.save(tensors, {"harness": provenance.model_dump_json()})
    )
