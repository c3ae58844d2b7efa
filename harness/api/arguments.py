"""The arguments of the public functions: their types, and those that take several values."""

import functools
import inspect
import logging
import os
import re
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ablations.errors import HarnessError, unknown_name
from harness.core.digest import digest
from harness.core.files import write_atomically
lazy from ablations import notebook

log = logging.getLogger(__name__)

MOST_SEEDS = 1000
_LARGEST_SEED = 2**31 - 1

type Target = str | Path | Callable[..., Any]


def checked[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Refuses arguments that the function's signature does not allow, with a `HarnessError`.

    NumPy's and pandas' values become plain ones, and a list among `*targets` is spread out.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        parameters = signature.parameters
        keywords = [name for name, each in parameters.items() if each.kind != each.VAR_POSITIONAL]
        if unknown := [name for name in kwargs if name not in keywords]:
            raise unknown_name(f"argument of {function.__name__}", unknown[0], keywords)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise HarnessError(f"{function.__name__}: {error}.") from None
        for name, given in bound.arguments.items():
            if name in keywords:
                bound.arguments[name] = _plain(given)
                values = [bound.arguments[name]]
            else:
                values = bound.arguments[name] = _spread(_plain(given))
            for value in values:
                _check(function, name, parameters[name].annotation, value)
        return function(*bound.args, **bound.kwargs)

    return call


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return Path(value)
    if isinstance(value, str | bytes | Mapping) or callable(value):
        return str(value) if isinstance(value, str) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    return [_plain(each) for each in value] if isinstance(value, Iterable) else value


def _spread(values: list[Any]) -> list[Any]:
    return [one for each in values for one in (each if isinstance(each, list) else [each])]


def _check(function: Callable[..., Any], name: str, annotation: str, value: Any) -> None:
    try:
        _adapter(function, annotation).validate_python(value, strict=True)
    except ValidationError:
        wanted = annotation.replace("Sequence", "list").replace(" | None", "").replace(" |", " or")
        wanted = "names, paths, functions or classes" if "Target" in wanted else wanted
        raise HarnessError(f"{name} takes {wanted}, not {value!r:.60}.") from None


@functools.cache
def _adapter(function: Callable[..., Any], annotation: str) -> TypeAdapter[Any]:
    kind = eval(annotation, function.__globals__)
    return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))


def several(value: Any) -> list[Any]:
    """Returns the distinct values of a list, or else the one value in a list."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    if not (values := list(dict.fromkeys(value))):
        raise HarnessError("A list of data sets, epochs, image sizes or widths is empty.")
    return values


def seeds_in(seeds: int | str | Sequence[int]) -> tuple[int, ...]:
    """Returns the seeds that a count, a list, or text such as "3-5" or "0,2-4" stands for."""
    if isinstance(seeds, str) and re.fullmatch(r"-?\d{1,18}", seeds.strip()):
        seeds = int(seeds)
    if isinstance(seeds, str):
        parts = [re.fullmatch(r"\s*(\d{1,10})(?:-(\d{1,10}))?\s*", p) for p in seeds.split(",")]
        spans: list[Sequence[int]] = [range(int(p[1]), int(p[2] or p[1]) + 1) for p in parts if p]
        if not all(parts) or not all(spans):
            raise HarnessError(f"seeds: expected a count, or seeds as 3-5 or 0,2 (got {seeds!r})")
    else:
        spans = [range(min(seeds, _LARGEST_SEED)) if isinstance(seeds, int) else seeds]
    if not 1 <= (count := sum(map(len, spans))) <= MOST_SEEDS:
        got = seeds if isinstance(seeds, int) else count
        raise HarnessError(f"Impossible setting. seeds: must be 1 to {MOST_SEEDS} (got {got})")
    found = sorted({seed for span in spans for seed in span})
    if found[0] < 0 or found[-1] > _LARGEST_SEED:
        raise HarnessError(f"Impossible setting. seeds: each must be 0 to {_LARGEST_SEED}")
    return tuple(found)


def target_names(targets: Iterable[Any], results: Path) -> list[str]:
    """Returns each target as text. Code that has no file gets one in the results folder."""
    return [_file_target(each, results) if callable(each) else str(each) for each in targets]


def _file_target(model: Callable[..., Any], results: Path) -> str:
    is_code = inspect.isclass(model) or inspect.isfunction(inspect.unwrap(model))
    if not is_code or not model.__name__.isidentifier():
        raise HarnessError(
            "A target is a def or a class that builds the model anew for each seed, not this"
            f" {type(model).__name__}. Give its arguments as in settings=['width=16']."
        )
    if (path := notebook.own_file(model)) is None:
        source = notebook.standalone_source(model)
        path = results.absolute() / "models" / digest(source) / "notebook.py"
        if not path.exists():
            write_atomically(path, source.encode())
        log.info("%s is built from its copy in %s.", model.__name__, path)
    for difference in notebook.unsaved_constants(model):
        log.warning("%s, and the file is what counts. To vary it, use `settings`.", difference)
    return f"{path}:{model.__name__}"
