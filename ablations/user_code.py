"""Reads a user's Python file without running it."""

import ast
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from ablations.errors import HarnessError, unknown_name
from ablations.specs.external import SUPPLIED, PythonSpec


def describe(path: Path, function: str, kind: str = "function") -> PythonSpec:
    """Returns the spec of a function or class in a file."""
    sources = local_sources(path)
    defined = {
        node.name: node
        for node in ast.parse(sources[path]).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    if function not in defined:
        raise HarnessError(f"{path}: {unknown_name(kind, function, defined)}")
    parameters, defaults = _signature(defined[function])
    return PythonSpec(
        family="python",
        file=path.name,
        function=function,
        source=digest(sources),
        syntax=syntax_digest(sources[path]),
        helpers="".join(sorted(syntax_digest(sources[file]) for file in sources if file != path)),
        parameters=tuple(parameters),
        defaults={name: defaults[name] for name in sorted(defaults) if name not in SUPPLIED},
        folder=path.parent.resolve(),
    )


def digest(sources: dict[Path, str]) -> str:
    return hashlib.sha256(json.dumps(list(sources.values())).encode()).hexdigest()[:16]


@lru_cache(maxsize=1024)
def syntax_digest(source: str | bytes) -> str:
    """Digests code, leaving out comments, docstrings and layout."""
    return hashlib.sha256(repr(_essence(ast.parse(source))).encode()).hexdigest()[:16]


def _essence(node: Any) -> Any:
    """Leaves out empty fields too, so that those which a new Python adds change nothing."""
    match node:
        case ast.Constant(value):
            return ascii(value)
        case ast.AST():
            fields = ((name, _essence(value)) for name, value in ast.iter_fields(node))
            return type(node).__name__, sorted(field for field in fields if field[1])
        case list():
            return [_essence(item) for item in node if not _is_docstring(item)]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def local_sources(path: Path) -> dict[Path, str]:
    """Reads a file, and all that it imports from its own folder, directly or not."""
    sources: dict[Path, str] = {}
    waiting = [path]
    while waiting:
        if (file := waiting.pop(0)) in sources:
            continue
        try:
            sources[file] = decode_source(file.read_bytes())
            tree = ast.parse(sources[file], file.name)
        except OSError as error:
            raise HarnessError(f"Cannot read {file}: {error.strerror}.") from error
        except (SyntaxError, ValueError) as error:
            raise HarnessError(f"{file} is not valid Python: {error}") from error
        waiting += _imported_files(tree, file, path.parent)
    return sources


def _imported_files(tree: ast.Module, file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.joinpath(*[".."] * node.level).resolve() if node.level else root
            names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
        else:
            continue
        for name in names:
            place = base
            for part in name.split("."):
                place = place / part
                yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))


def _signature(node: ast.FunctionDef | ast.ClassDef) -> tuple[list[str], dict[str, Any]]:
    if isinstance(node, ast.ClassDef):
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                names, defaults = _signature(method)
                return names[1:], defaults
        return ["num_classes", "**"], {}
    given = node.args
    pairs: list[tuple[ast.arg, ast.expr | None]] = [
        *zip(reversed(given.args), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    defaults = {}
    for parameter, default in pairs:
        # A default such as `nn.ReLU` stays the function's own business.
        with suppress(ValueError, TypeError):
            if default is not None:
                literal = json.dumps(ast.literal_eval(default), allow_nan=False)
                defaults[parameter.arg] = json.loads(literal)
    names = [parameter.arg for parameter in (*given.args, *given.kwonlyargs)]
    return names + ["**"] * bool(given.kwarg), defaults
