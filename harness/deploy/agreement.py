"""Holds another form of a model to the logits of eager torch."""

from torch import Tensor

from ablations.errors import ModelError
from harness.core.machine import Precision

TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "bf16": 0.1}
"""Of any logit's error, as a share of the largest logit."""


def check_agreement(form: str, found: Tensor, expected: Tensor, precision: Precision) -> float:
    """Returns the largest error as a share of the largest logit, or refuses one too large."""
    if not expected.isfinite().all():
        raise ModelError(f"Its outputs are not finite, so {form} cannot be checked.")
    if found.shape != expected.shape:
        raise ModelError(
            f"{form} returns {list(found.shape)} where eager torch returns {list(expected.shape)}."
        )
    largest = float(expected.abs().max()) or 1.0
    error = float((found.float() - expected.float()).abs().max()) / largest
    if not error <= TOLERANCES[precision]:  # or is NaN
        raise ModelError(
            f"{form} differs from eager torch by {error:.2%} of the largest logit, and"
            f" {TOLERANCES[precision]:.1%} is allowed."
        )
    return error
