"""Turns a function or class in memory into a file, so that it is keyed and built like any other.

One from a notebook or a script is copied out with all that it uses.
"""

import ast
import dis
import inspect
import linecache
import re
import symtable
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ablations.errors import HarnessError
from ablations.specs.external import SUPPLIED

_ADVICE = "Define it in one cell at the top level, or put it in a file and pass 'file.py:Name'."
# The instructions that hold what code says, and that are the same in a closure and in its copy.
_TELLING = re.compile(
    r"LOAD_(SMALL_INT|CONST|COMMON_CONSTANT|GLOBAL|DEREF|ATTR)|STORE_ATTR|\w+_OP|UNARY_\w+"
)


def own_file(model: Callable[..., Any]) -> Path | None:
    """Returns the user's module that defines it, if running that file would define it again."""
    return _users_file(model.__module__) if _is_importable(model) else None


def _users_file(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_users = file.endswith(".py") and not {"site-packages", "dist-packages"} & {*Path(file).parts}
    return (
        Path(file) if is_users and module.partition(".")[0] not in sys.stdlib_module_names else None
    )


def unsaved_constants(model: Callable[..., Any]) -> list[str]:
    """Describes each constant of the user's modules that is not in memory what its file says."""
    used = [model]
    if not _is_importable(model):
        (module := _Module()).bind(model.__name__, model)
        used = list(module.values.values())
    names = (each.__name__ for each in used if isinstance(each, ModuleType))
    homes = (each.__module__ for each in used if _is_importable(each))
    return [line for name in sorted({*names, *homes}) for line in _unsaved(name)]


def _unsaved(module: str) -> Iterator[str]:
    if (path := _users_file(module)) is None:
        return
    try:
        tree = ast.parse(path.read_bytes())
    except OSError, SyntaxError, ValueError:  # building the model will say so
        return
    bound = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ) if bound.count(name) == 1:
                with suppress(ValueError, TypeError):
                    saved = ast.literal_eval(value)
                    now = vars(sys.modules[module]).get(name, saved)
                    if not (_is_literal(now) and now == saved):
                        yield f"{name} is {now!r:.40} in memory, but {saved!r:.40} in {path.name}"


def standalone_source(model: Callable[..., Any]) -> str:
    """Returns the text of a module that defines it under its own name."""
    if _is_importable(model):
        return _calling(model)
    module = _Module()
    module.bind(model.__name__, model)
    text = "\n\n".join(module.statements) + "\n"
    copies: dict[str, Any] = {"__name__": "notebook"}
    try:
        exec(text, copies)
    except Exception as error:
        raise HarnessError(f"{model.__name__} cannot stand alone: {error!r}. {_ADVICE}") from error
    for name, value in module.values.items():
        if _is_local(value) and _essence(value) != _essence(copies[name]):
            raise HarnessError(
                f"{value.__name__}, or something that it uses, has changed since its cell ran."
                " Run that cell again."
            )
    return text


class _Module:
    """Statements that bind names as they are bound in memory, each after those that it needs."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        self.values: dict[str, Any] = {}

    def bind(self, name: str, value: Any) -> None:
        if name in self.values:
            if self.values[name] is not value:
                raise HarnessError(f"The name {name} stands for two things. {_ADVICE}")
            return
        self.values[name] = value
        self.statements.append(self._statement(name, value))

    def _statement(self, name: str, value: Any) -> str:
        if isinstance(value, ModuleType):
            return f"import {value.__name__} as {name}"
        if _is_importable(value):
            return f"from {value.__module__} import {value.__name__} as {name}"
        if _is_literal(value):
            return f"{name} = {value!r}"
        if not _is_local(value) or value.__name__ == "<lambda>":
            raise HarnessError(
                f"The model uses {name}, a {type(value).__name__} that was made outside it."
                " Make it inside the function or class."
            )
        if name != value.__name__:
            self.bind(value.__name__, value)
            return f"{name} = {value.__name__}"
        source, visible = _definition(value), _namespace(value)
        for used in sorted(_global_names(symtable.symtable(source, name, "exec")) - {name}):
            if used in visible and not used.startswith("__"):
                self.bind(used, visible[used])
        return source


def _is_importable(value: Any) -> bool:
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
    return module != "__main__" and getattr(sys.modules.get(module or ""), name, ...) is value


def _is_local(value: Any) -> bool:
    is_code = isinstance(value, type) or inspect.isfunction(inspect.unwrap(value))
    return is_code and not _is_importable(value)


def _is_literal(value: Any) -> bool:
    with suppress(ValueError, SyntaxError):
        copy = ast.literal_eval(repr(value))
        return type(copy) is type(value) and bool(copy == value)
    return False


def _functions(value: Any) -> Iterator[FunctionType]:
    """Yields a function itself, or the methods of a class."""
    for member in vars(value).values() if isinstance(value, type) else [value]:
        member = member.fget if isinstance(member, property) else member
        if isinstance(member, FunctionType | staticmethod | classmethod) or member is value:
            yield from filter(inspect.isfunction, [inspect.unwrap(member)])  # type: ignore[arg-type]


def _definition(value: Any) -> str:
    """Finds its source. `inspect` cannot for a notebook's class, but can for the methods."""
    places = []
    for function in _functions(value):
        with suppress(OSError):
            places.append(inspect.findsource(function)[0])
    if isinstance(value, type):  # one that a call made, as a named tuple, has no line
        first = vars(value).get("__firstlineno__")
    else:
        first = inspect.unwrap(value).__code__.co_firstlineno
    if not places and isinstance(value, type) and value.__module__ == "__main__":
        cells = (name for name in reversed(list(linecache.cache)) if not Path(name).exists())
        places = [linecache.getlines(name) for name in cells]
    for lines in places:
        with suppress(SyntaxError):
            for node in ast.walk(ast.parse("".join(lines))):
                if (
                    isinstance(node, ast.FunctionDef | ast.ClassDef)
                    and node.name == value.__name__
                    and min(each.lineno for each in (node, *node.decorator_list)) == first
                ):
                    return ast.unparse(node)
    raise HarnessError(f"The source of {value.__name__} cannot be found. {_ADVICE}")


def _namespace(value: Any) -> dict[str, Any]:
    """Returns the variables that its code sees: the globals, and those of any outer function."""
    functions = [f for f in _functions(value) if f.__module__ == value.__module__]
    found = dict(functions[0].__globals__ if functions else vars(sys.modules[value.__module__]))
    for function in functions:
        found |= inspect.getclosurevars(function).nonlocals
    return found


def _global_names(table: symtable.SymbolTable) -> set[str]:
    own = {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return own.union(*map(_global_names, table.get_children()))


def _essence(value: Any) -> Any:
    """Sums up what was settled when a definition ran: defaults, attributes, methods and bases."""
    if isinstance(value, CodeType):
        steps = (each for each in dis.get_instructions(value) if _TELLING.fullmatch(each.opname))
        return [_essence(each.opname if each.argval is None else each.argval) for each in steps]
    if isinstance(value, staticmethod | classmethod | property):
        return _essence(value.fget if isinstance(value, property) else value.__func__)
    if isinstance(value, list | tuple | dict):
        return [_essence(each) for each in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, partial):
        return _essence([value.func, value.args, value.keywords])
    if isinstance(value, type) and _is_local(value):
        members = {k: _essence(v) for k, v in vars(value).items() if k[:2] != "__" or callable(v)}
        members.pop("__annotate_func__", None)
        return members, [_essence(base) for base in value.__bases__]
    if inspect.isfunction(value) and _is_local(value):
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        return _essence([value.__code__, defaults, vars(value)])
    if hasattr(type(value), "extra_repr"):  # a layer
        return repr(value)
    return value if _is_literal(value) or _is_importable(value) else type(value).__name__


def _calling(model: Callable[..., Any]) -> str:
    """Wraps a library's function or class, and hands on the arguments that it names."""
    try:
        taken = inspect.signature(model).parameters
    except ValueError as error:
        raise HarnessError(f"{model.__name__} is not a function that builds a model.") from error
    names = [name for name in SUPPLIED if name in taken or name == "num_classes"]
    return (
        f"from {model.__module__} import {model.__name__} as _build\n\n\n"
        f"def {model.__name__}({', '.join(names)}, **arguments):\n"
        f"    return _build({', '.join(f'{name}={name}' for name in names)}, **arguments)\n"
    )
