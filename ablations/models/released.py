"""Translates the names that timm, transformers and the authors give to weights into ours."""

import re
from collections.abc import Callable, Mapping

from torch import Tensor

_Rule = tuple[str, str | Callable[[re.Match[str]], str]]


def _from_one(prefix: str) -> Callable[[re.Match[str]], str]:
    """Returns a replacement that adds one to the matched number."""
    return lambda match: f"{prefix}{int(match[1]) + 1}."


_STAGES: _Rule = (r"^(?:cvt\.encoder\.)?(?:stages|layers)\.(\d+)\.", _from_one("stage"))
_BLOCKS: _Rule = (r"(?:blocks|layers)\.(\d+)\.", _from_one("block"))
_TIMM_BLOCK: list[_Rule] = [
    _BLOCKS,
    (r"attn\.proj", "attention.output"),
    (r"attn\.", "attention."),
    (r"mlp\.fc1", "mlp.to_hidden"),
    (r"mlp\.fc2", "mlp.to_output"),
    (r"^norm\.", "head.norm."),
]

# Applied in order, each to the result of those before it.
_RULES: dict[str, list[_Rule]] = {
    "convnet": [
        # ResNet
        (r"^conv1\.", "stem.0."),
        (r"^bn1\.", "stem.1."),
        (r"^fc\.", "head.2."),
        (r"^layer(\d)\.(\d+)\.downsample\.", r"stage\1.blocks.\2.shortcut."),
        (r"^layer(\d)\.", r"stage\1.blocks."),
        (r"conv1\.", "branch.to_hidden."),
        (r"conv2\.", "branch.spatial."),
        (r"conv3\.", "branch.to_output."),
        (r"bn(\d)\.", lambda match: f"branch.norm{3 * int(match[1]) - 2}."),
        # ConvNeXt
        _STAGES,
        _BLOCKS,
        (r"^head\.norm\.", "head.1."),
        (r"^head\.fc\.", "head.3."),
        (r"conv_dw\.", "branch.spatial."),
        (r"\.norm\.", ".branch.norm1."),
        (r"mlp\.fc1\.", "branch.to_hidden."),
        (r"mlp\.fc2\.", "branch.to_output."),
        (r"\.gamma", ".scale.gamma"),
    ],
    "swin": [
        _STAGES,
        *_TIMM_BLOCK,
        (r"^patch_embed\.proj", "stem.conv"),
        (r"^patch_embed", "stem"),
        (r"relative_position_bias_table", "bias_table"),
        (r"^head\.fc", "head.classifier"),
    ],
    "vit": [
        (r"^head\.", "head.classifier."),
        (r"^blocks\.", "stage1.blocks."),
        *_TIMM_BLOCK,
        (r"^patch_embed\.proj", "stem.embedding.conv"),
        (r"^cls_token", "stem.class_token.token"),
        (r"^pos_embed", "stem.position"),
    ],
    "cvt": [
        _STAGES,
        _BLOCKS,
        (r"convolution_embeddings\.projection", "conv"),
        (r"attention\.convolution_projection_(\w+)\.convolution_projection", r"mix_\1"),
        (r"(convolution_embeddings\.)?normalization", "norm"),
        (r"\.convolution\.", ".conv."),
        (r"attention\.projection_", ""),
        (r"attention\.output\.dense", "attention.output"),
        (r"intermediate\.dense", "mlp.to_hidden"),
        (r"output\.dense", "mlp.to_output"),
        (r"layernorm_before", "norm1"),
        (r"layernorm_after", "norm2"),
        (r"cls_token", "class_token.token"),
        (r"^layernorm", "head.norm"),
        (r"^classifier", "head.classifier"),
    ],
}
DERIVED = ("relative_position_index", "attn_mask")  # buffers that follow from the spec

# From the authors' names to timm's, under a pattern that only the authors' files match.
_AUTHORS: dict[str, tuple[str, list[_Rule]]] = {
    "convnet": (
        r"\.dwconv\.",
        [
            (r"^stem\.(?=weight|bias)", "stem.0."),  # isotropic
            (r"^blocks\.", "stages.0."),
            (r"^stages\.(\d+)\.", r"stages.\1.blocks."),
            (r"^downsample_layers\.0\.", "stem."),
            (r"^downsample_layers\.(\d+)\.", r"stages.\1.downsample."),
            (r"dwconv", "conv_dw"),
            (r"pwconv", "mlp.fc"),
            (r"^head\.", "head.fc."),
            (r"^norm\.", "head.norm."),
        ],
    ),
    # They merge patches at the end of a stage, and timm at the start of the next.
    "swin": (
        r"^layers\.0\.downsample\.",
        [
            (r"^layers\.(\d+)\.(?=downsample)", _from_one("layers.")),
            (r"^head\.(?=weight|bias)", "head.fc."),
            (r"^absolute_pos_embed", "stem.position"),
        ],
    ),
}


def translate(family: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors under the names that this family's modules have here."""
    rules = _RULES.get(family, [])
    if family in _AUTHORS:
        mark, to_timm = _AUTHORS[family]
        if any(re.search(mark, name) for name in weights):
            rules = to_timm + rules
    translated = {}
    for name, tensor in weights.items():
        if not name.endswith(DERIVED):
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            translated[name] = tensor
    return translated
