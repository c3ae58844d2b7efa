"""A model's parts in order: its stages, and its layers by depth."""

from torch import nn
lazy import timm.models


def stages_of(model: nn.Module) -> dict[str, nn.Module]:
    """Returns the model's own parts, with a list such as timm's `stages` opened up."""
    stages: dict[str, nn.Module] = {}
    for name, part in model.named_children():
        is_list = isinstance(part, nn.Sequential | nn.ModuleList)
        if is_list and name in ("stages", "layers", "blocks", "features"):
            stages |= {f"{name}.{inner}": stage for inner, stage in part.named_children()}
        else:
            stages[name] = part
    return stages


def layers_above(model: nn.Module) -> dict[nn.Parameter, int]:
    """Counts, for each parameter, the layers between its own and the output: 0 in the head.

    A model of timm's names its layers itself. Otherwise they are its stages, or their blocks.
    """
    if matcher := getattr(model, "group_matcher", None):
        groups = timm.models.group_parameters(model, matcher(coarse=False), return_values=True)
        layers = [groups[number] for number in sorted(groups)]
    else:
        layers = [layer for stage in stages_of(model).values() for layer in _blocks(stage) if layer]
    found = {each: above for above, layer in enumerate(reversed(layers)) for each in layer}
    # What no stage holds, such as a class token, goes with the first layer.
    return {each: found.get(each, max(len(layers) - 1, 0)) for each in model.parameters()}


def _blocks(stage: nn.Module) -> list[list[nn.Parameter]]:
    """Splits a stage's parameters at the end of each block, so a downsampling joins the next."""
    if not hasattr(stage, "block1"):
        return [list(stage.parameters())]
    blocks: list[list[nn.Parameter]] = [list(stage.parameters(recurse=False))]
    for name, part in stage.named_children():
        blocks[-1] += part.parameters()
        if name.startswith("block"):
            blocks.append([])
    return blocks
