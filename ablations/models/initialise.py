"""Initial weights, which belong to the recipe (arXiv:2201.03545, table 5)."""

from torch import nn

from ablations.models.layers import LayerScale
from ablations.specs.recipe import Recipe


def initialise(model: nn.Module, recipe: Recipe) -> None:
    """Draws from torch's global generator. Norms keep their start as the identity."""
    for module in model.modules():
        if isinstance(module, LayerScale):
            nn.init.constant_(module.gamma, recipe.layer_scale_init)
        elif recipe.init == "trunc_normal" and isinstance(module, nn.Conv2d | nn.Linear):
            # The paper's code cuts at 100 deviations, which is no cut. torch's own trunc_normal_
            # draws differently from one release to the next.
            nn.init.normal_(module.weight, std=0.02)
            _zero_bias(module)
        elif recipe.init == "fan_in" and isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
            _zero_bias(module)
        elif recipe.init == "kaiming" and isinstance(module, nn.Conv2d):
            # As in torchvision, the linear head keeps torch's default. torch's own fan-out ignores
            # groups, which would start a depthwise layer far too small.
            fan_out = module.out_channels // module.groups * module.weight[0, 0].numel()
            nn.init.normal_(module.weight, std=(2 / fan_out) ** 0.5)
            _zero_bias(module)


def _zero_bias(module: nn.Conv2d | nn.Linear) -> None:
    if module.bias is not None:
        nn.init.zeros_(module.bias)
