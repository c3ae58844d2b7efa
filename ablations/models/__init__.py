"""Plain `nn.Module`s, one family a file."""

from torch import nn

from ablations.models.convnet import ConvNet
from ablations.models.initialise import initialise
from ablations.specs.recipe import Recipe
from ablations.specs.variant import ModelSpec


def build(spec: ModelSpec, classes: int = 1000, recipe: Recipe | None = None) -> nn.Module:
    """The network of `spec`. A recipe adds drop path and sets the initial weights."""
    if recipe is None:
        return ConvNet(spec, classes)
    model = ConvNet(spec, classes, recipe.drop_path)
    initialise(model, recipe)
    return model
