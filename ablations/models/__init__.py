"""Plain `nn.Module`s, one family a file."""

from torch import nn

from ablations.models.convnet import ConvNet
from ablations.models.cvt import CvT
from ablations.models.from_file import build_python
from ablations.models.from_timm import build_timm
from ablations.models.initialise import initialise
from ablations.models.swin import Swin
from ablations.models.user_layer import fill_user_layers
from ablations.models.vit import ViT
from ablations.specs.recipe import Recipe
from ablations.specs.variant import ModelSpec


def build(
    spec: ModelSpec, classes: int = 1000, image_size: int = 224, recipe: Recipe | None = None
) -> nn.Module:
    """The network of `spec`. A recipe adds drop path and sets the initial weights."""
    drop_path = recipe.drop_path if recipe else 0.0
    model: nn.Module
    match spec.family:
        case "timm":
            return build_timm(spec, classes, image_size, drop_path)
        case "python":
            return build_python(spec, classes, image_size, drop_path)
        case "convnet":
            model = ConvNet(spec, classes, drop_path)
        case "cvt":
            model = CvT(spec, classes, image_size, drop_path)
        case "swin":
            model = Swin(spec, classes, image_size, drop_path)
        case "vit":
            model = ViT(spec, classes, image_size, drop_path)
    if recipe:
        initialise(model, recipe)
    if spec.code:
        fill_user_layers(model, spec.code)
    return model
