"""Import the user's code, and find passes by name."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from lce_convert.common.text import choose_from, gist, meant
from lce_convert.errors import LARQ_CLASH, UsageError
from lce_convert.graph import Pass
from lce_convert.passes import BUILT_IN

ENTRY_POINTS = "lce_convert.passes"
Importable = str | os.PathLike[str] | ModuleType
Result = TypeVar("Result")
PassMaker = type[Pass] | Callable[[Any], Any]


def import_all(items: Importable | Iterable[Importable]) -> list[ModuleType]:
    listed: Any = [items] if isinstance(items, str | os.PathLike | ModuleType) else items
    return [item if isinstance(item, ModuleType) else _import(os.fspath(item)) for item in listed]


def available(modules: Sequence[ModuleType]) -> dict[str, Callable[[], PassMaker]]:
    """The passes by name. An installed one is imported only when it is asked for."""
    found: dict[str, Callable[[], PassMaker]] = {
        point.name: point.load for point in entry_points(group=ENTRY_POINTS)
    }
    supplied = [item for module in modules for item in vars(module).values() if _is_pass(item)]
    return found | {kind.name: _giving(kind) for kind in (*supplied, *BUILT_IN)}


def find(name: str, modules: Sequence[ModuleType]) -> PassMaker:
    if own := [kind for kind in BUILT_IN if kind.name == name]:  # without a search of packages
        return own[0]
    known = available(modules)
    functions = {n: f for m in modules[::-1] for n, f in vars(m).items() if inspect.isfunction(f)}
    if (name := meant(name, [*known, *functions])) in known:
        try:
            return known[name]()
        except Exception as error:
            raise UsageError(
                f"The pass {name!r} does not load: {gist(error)}. Install it again."
            ) from error
    if name in functions:
        return functions[name]
    raise UsageError(f"There is no pass {name!r}. {choose_from(name, [*known, 'default'])}")


def _giving(kind: type[Pass]) -> Callable[[], PassMaker]:
    return lambda: kind


def _is_pass(item: Any) -> bool:
    return inspect.isclass(item) and issubclass(item, Pass) and hasattr(item, "name")


def _import(name: str) -> ModuleType:
    path = Path(name)
    if not path.is_file() and Path(name + ".py").is_file():
        path = Path(name + ".py")  # an installed command does not search the current folder
    try:
        if path.is_file():
            return _import_file(path.absolute())
        if path.suffix == ".py" or os.sep in name:
            raise FileNotFoundError("there is no such file")
        return _import_from(Path.cwd(), lambda: importlib.import_module(name))
    except (Exception, SystemExit) as error:
        if "larq.utils" in sys.modules and "larq" not in sys.modules:  # it broke off halfway
            raise UsageError(LARQ_CLASH) from error
        cause = f"{type(error).__name__}: {gist(error)}"
        raise UsageError(
            f"Cannot import {name!r} ({cause}). Give --import a module or a .py file that runs."
        ) from error


def _import_file(path: Path) -> ModuleType:
    """Import a file under its own name if that is free, since Lambda layers look for it."""
    name = path.stem
    while name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name += "_"
    if name not in sys.modules:
        loader = importlib.machinery.SourceFileLoader(name, str(path))
        spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))
        spec.has_location = True
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            _import_from(path.parent, lambda: loader.exec_module(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_from(folder: Path, action: Callable[[], Result]) -> Result:
    sys.path.append(str(folder))
    try:
        return action()
    finally:
        sys.path.remove(str(folder))
