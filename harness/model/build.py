"""A network as a plain module."""

from torch import nn

from ablations.models import build
from ablations.specs.recipe import Recipe
from harness.core.network import Network
from harness.model import torch_settings


@torch_settings.restoring()
def build_network(network: Network, recipe: Recipe | None = None) -> nn.Module:
    """Builds the plain module. What a user's file sets in torch ends with that."""
    return build(network.model, network.classes, network.image_size, recipe)
