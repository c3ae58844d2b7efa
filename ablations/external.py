"""The targets `timm:<name>` and `file.py:function` as variants. Neither is imported."""

from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from ablations import user_code
from ablations.errors import HarnessError
from ablations.paths import user_path
from ablations.specs.external import PythonSpec, TimmSpec
from ablations.specs.variant import Variant


def external_variant(target: str, folder: Path) -> Variant | None:
    """None if `target` has neither form. A file is looked for from `folder`."""
    place, _, name = target.rpartition(":")
    model: TimmSpec | PythonSpec
    if target.startswith("timm:"):
        try:
            model = TimmSpec(family="timm", name=target[5:], version=version("timm"))
        except ValidationError as error:
            raise HarnessError(f"{target!r} is not of the form timm:resnet18.") from error
        study, title = "timm", f"timm's {name}"
    elif place.endswith(".py"):
        path = folder / user_path(place)
        model = user_code.describe(path, name)
        target, study, title = f"{path.name}:{name}", path.stem, f"{name} in {path.name}"
    elif target.endswith(".py"):
        raise HarnessError(f"Name the function that builds the model: {target}:function")
    else:
        return None
    recipe = {"base": "modern"}
    return Variant(
        name=target, study=study, title=title, target=(target,), model=model, recipe=recipe
    )
