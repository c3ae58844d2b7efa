"""Plain modules to take away: a trained one with what it needs to be used, or a new one."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.recipe import Recipe
from harness.core.network import Network
from harness.core.preprocessing import Preprocessing
from harness.data.decode import Unreadable, upright_rgb
from harness.data.images import Files
from harness.data.normalise import normaliser
from harness.deploy.restore import Trained
from harness.model.head import build_shaped
from harness.model.loading import build_with_weights
from harness.model.networks import blaming
from harness.model.seeds import seeded

_CPU = torch.device("cpu")


def untrained_module(network: Network, recipe: Recipe) -> nn.Module:
    """Builds the network from one draw of torch's generator, which a user's file cannot reseed."""
    with seeded(int(torch.randint(2**31, ())), _CPU), blaming(network):
        return build_shaped(network, recipe)


def trained_module(trained: Trained) -> nn.Module:
    """Builds the model in eval mode, with `classes`, `preprocessing` and `transform`."""
    with seeded(0, _CPU), blaming(trained.network):
        model = build_with_weights(trained.network, trained.weights, None)
    added = {
        "classes": trained.classes,
        "preprocessing": trained.preprocessing,
        "transform": partial(transform, trained.preprocessing),
    }
    if any(hasattr(model, name) for name in added):  # a user's model may need its own
        model = nn.Sequential(model)
    vars(model).update(added)
    return model.eval()


def transform(view: Preprocessing, image: str | Path | Image.Image) -> Tensor:
    """Turns a file or a PIL image into the model's input (channel, row, column)."""
    if isinstance(image, Image.Image):
        try:
            image = upright_rgb(image)
        except Unreadable as error:
            raise HarnessError(f"Cannot read the image: {error}") from error
    else:
        image = Files([str(user_path(image))], "").open(0)
    return normalised(torch.from_numpy(np.array(view.fit(image)))[None], view)[0]


def normalised(pixels: Tensor, view: Preprocessing) -> Tensor:
    """Turns bytes (batch, row, column, channel) into the model's input, in channels-last."""
    return normaliser(view, pixels.device)(pixels.permute(0, 3, 1, 2))
