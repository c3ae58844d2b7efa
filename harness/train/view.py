"""How a run prepares its images."""

from harness.core.inputs import TrainingInputs
from harness.core.preprocessing import Preprocessing
from harness.model.weights import Weights


def view_for(inputs: TrainingInputs, start: Weights | None) -> Preprocessing:
    """Returns the protocol's geometry. Released weights keep their own normalisation."""
    own = (start and start.preprocessing) or Preprocessing()
    return own.under(inputs.conditions, inputs.data)
