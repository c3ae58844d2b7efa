"""Writes a model as ONNX or as a `torch.export` program, and checks what would be written."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.nn.attention import SDPBackend, sdpa_kernel
lazy import onnx
lazy from onnx.reference import ReferenceEvaluator

from ablations.errors import HarnessError
from harness.core.files import write_atomically
from harness.deploy.agreement import check_agreement
from harness.deploy.restore import Trained
from harness.model.loading import build_with_weights
from harness.model.networks import blaming
from harness.model.runtime import Runtime

type Forward = Callable[[Tensor], Tensor]

_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 3)  # torch takes a traced size of 1 as fixed
_MOST_ONNX_BYTES = 2**31


def check_format(out: Path) -> None:
    """Refuses a file name of no known format, and ONNX without its libraries."""
    if out.suffix not in _FORMATS:
        raise HarnessError(f"--out must end in {' or '.join(_FORMATS)}, and {out.name!r} does not.")
    if out.suffix == ".onnx" and not (find_spec("onnx") and find_spec("onnxscript")):
        raise HarnessError("ONNX needs onnx and onnxscript: pip install 'ablation-harness[onnx]'")


def write(trained: Trained, out: Path) -> float:
    """Writes the model if it gives torch's logits when read back. Returns the largest error."""
    side = trained.network.image_size
    metadata = {
        "classes": json.dumps(trained.classes),
        "preprocessing": trained.preprocessing.model_dump_json(),
    }
    with Runtime(torch.device("cpu"), "fp32").session(seed=0), blaming(trained.network), _quiet():
        model = build_with_weights(trained.network, trained.weights, None).eval()
        batches = [torch.randn(count, 3, side, side) for count in _CHECKED_BATCHES]
        with torch.no_grad():
            expected = [model(images.clone()) for images in batches]
        program = _traced(model, torch.randn(_TRACED_BATCH, 3, side, side))
        _forget_paths(program)
        content, forward = _FORMATS[out.suffix](program, metadata)
        with torch.no_grad():
            error = max(
                check_agreement("The exported model", forward(images), logits, "fp32")
                for images, logits in zip(batches, expected, strict=True)
            )
    write_atomically(out, content)
    return error


def _traced(model: nn.Module, example: Tensor) -> ExportedProgram:
    """Traces with a free batch size. Only the slower, strict way keeps `len(x)` from fixing it."""
    trace = partial(torch.export.export, model, (example,), dynamic_shapes=[{0: Dim.DYNAMIC}])
    try:
        return trace()
    except torch._dynamo.exc.UserError:
        return trace(strict=True)


def _as_pt2(program: ExportedProgram, metadata: dict[str, str]) -> tuple[bytes, Forward]:
    file = io.BytesIO()
    torch.export.save(program, file, extra_files=metadata)
    content = file.getvalue()
    return content, torch.export.load(io.BytesIO(content)).module()


def _as_onnx(program: ExportedProgram, metadata: dict[str, str]) -> tuple[bytes, Forward]:
    if sum(tensor.nbytes for tensor in program.state_dict.values()) >= _MOST_ONNX_BYTES:
        raise HarnessError("One ONNX file holds less than 2 GiB of weights. Export a .pt2.")
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
    try:
        # The exporter mistakes the strides of fused attention, and then fails on a later reshape.
        with sdpa_kernel(SDPBackend.MATH):
            converted = torch.onnx.export(
                program, dynamic_shapes=[{0: "batch"}], verbose=False, **names
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:  # the outer messages only ask for a bug report
            cause = cause.__cause__
        reason = str(cause).partition("\n")[0]
        raise HarnessError(f"It has no ONNX form: {reason:.300} Try a .pt2.") from error
    assert converted is not None
    converted.model.metadata_props.update(metadata)
    content = converted.model_proto.SerializeToString()
    evaluator = ReferenceEvaluator(onnx.load_from_string(content))

    def forward(images: Tensor) -> Tensor:
        (logits,) = evaluator.run(None, {"images": images.numpy()})
        return torch.tensor(logits)

    return content, forward


_FORMATS = {".onnx": _as_onnx, ".pt2": _as_pt2}


def _forget_paths(program: ExportedProgram) -> None:
    """Each node remembers the files that made it, with the user's folders in their names."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides the exporters' notices about their own internals. The check is what counts."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
