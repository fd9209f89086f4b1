"""Turn what the user wrote, such as `default,cluster:clusters=8`, into passes."""

import dataclasses
import inspect
import re
import typing
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, Literal

from lce_convert.common.text import choose_from, meant
from lce_convert.errors import UsageError
from lce_convert.graph import Pass
from lce_convert.passes import DEFAULT
from lce_convert.pipeline import plugins
from lce_convert.pipeline.function_pass import GraphDefFunction, as_pass, name_of

PassSpec = str | Pass | type[Pass] | GraphDefFunction
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def resolve(
    specs: PassSpec | Iterable[PassSpec] | None, modules: Sequence[ModuleType] = ()
) -> list[Pass]:
    listed = ["default"] if specs is None else specs
    steps: list[Pass] = []
    for spec in (
        listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    ):
        if isinstance(spec, str):
            steps += [step for text in _split(spec, modules) for step in _parse(text, modules)]
        elif inspect.isclass(spec) and issubclass(spec, Pass):
            steps.append(_make(spec, {}))
        elif isinstance(spec, Pass) or callable(spec):
            steps.append(spec if isinstance(spec, Pass) else as_pass(spec))
        else:
            raise UsageError(
                f"{spec!r} is not a pass. Give a name, a Pass, or a function of a GraphDef."
            )
    _check_order(steps)
    return steps


def options_of(maker: Any) -> dict[str, Any]:
    """The type of each option of a pass."""
    if not dataclasses.is_dataclass(maker) or not inspect.isclass(maker):
        return {}
    hints = typing.get_type_hints(maker)
    return {field.name: hints[field.name] for field in dataclasses.fields(maker) if field.init}


def _split(text: str, modules: Sequence[ModuleType]) -> list[str]:
    """Split a list of passes at commas and spaces, after which options may follow too."""
    specs: list[str] = []
    for gap, word in re.findall(r"([\s,]*)([^\s,]+)", re.sub(r"\s*([:=+])\s*", r"\1", text)):
        head, last = word.partition(":")[0], specs[-1] if specs else ""
        options = options_of(plugins.find(last.partition(":")[0], modules)) if ":" in last else ()
        if (options and meant(head, options) in options) or (last and "=" in head):
            specs[-1] += ":" + word
        elif re.search(r":only=[^:]*$", last) and "," not in gap and not _is_pass(head, modules):
            specs[-1] += gap + word  # a layer's name with a space
        else:
            specs.append(word)
    return specs


def _is_pass(word: str, modules: Sequence[ModuleType]) -> bool:
    names = ["default", *plugins.available(modules)]
    return meant(word, names) in names


def _parse(text: str, modules: Sequence[ModuleType]) -> list[Pass]:
    name, *words = (word.strip() for word in text.split(":"))
    if name.lower() == "default" and not words:
        return list(DEFAULT)
    if name.lower() == "default":
        raise UsageError("'default' takes no options. Name the pass that they are for.")
    maker = plugins.find(name, modules)
    kinds, settings = options_of(maker), {}
    for word in filter(None, words):
        key, has_value, value = (part.strip() for part in word.partition("="))
        if (key := meant(key, kinds)) not in kinds:
            raise UsageError(f"The pass {name!r} has no option {key!r}. {choose_from(key, kinds)}")
        settings[key] = _read(f"{name}:{key}", value if has_value else None, kinds[key])
    return [_make(maker, settings) if inspect.isclass(maker) else as_pass(maker)]


def _read(option: str, text: str | None, kind: Any) -> Any:
    if typing.get_origin(kind) is not Literal and type(None) in typing.get_args(kind):
        kind = typing.get_args(kind)[0]
    if kind is bool and (text is None or text.lower() in _BOOLEANS):
        return text is None or _BOOLEANS[text.lower()]
    if text is None:
        raise UsageError(f"{option} needs a value. Write {option}=VALUE.")
    if typing.get_origin(kind) is Literal:
        choices = {str(choice): choice for choice in typing.get_args(kind)}
        if (text := meant(text, choices)) not in choices:
            raise UsageError(f"{option} is {text!r}. Choose from: {', '.join(choices)}.")
        return choices[text]
    try:
        if kind is not bool:
            return kind(text) if kind in (int, float) else text
    except ValueError:
        pass
    wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
    raise UsageError(f"{option} is {text!r}. Give {wanted}.")


def _make(kind: Any, settings: dict[str, Any]) -> Pass:
    try:
        made: Pass = kind(**settings)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name_of(kind)}: {error}") from error
    return made


def _check_order(steps: list[Pass]) -> None:
    names = [name_of(step) for step in steps]
    for position, step in enumerate(steps):
        for late in set(step.follows).intersection(names[position + 1 :]):
            raise UsageError(
                f"{names[position]} cannot come before {late}. "
                f"Use --passes {','.join(map(name_of, in_order(steps)))}."
            )


def in_order(steps: Sequence[Pass]) -> list[Pass]:
    """The passes, each after those that it follows, and otherwise in the given order."""
    waiting, ordered = list(steps), []
    while waiting:
        others = {name_of(step) for step in waiting}
        ready = [step for step in waiting if not others.intersection(step.follows)]
        ordered.append(waiting.pop(waiting.index((ready or waiting)[0])))
    return ordered


def as_text(steps: Sequence[Pass]) -> str:
    """A list of passes as the text that `resolve` takes."""
    starts_as_usual = tuple(steps[: len(DEFAULT)]) == DEFAULT
    rest = steps[len(DEFAULT) * starts_as_usual :]
    return ",".join((["default"] if starts_as_usual else []) + [_as_text(step) for step in rest])


def _as_text(step: Pass) -> str:
    given = {key: getattr(step, key) for key in options_of(type(step))}
    changed = {k: v for k, v in given.items() if v != getattr(type(step), k, None)}
    return ":".join([name_of(step), *(k if v is True else f"{k}={v}" for k, v in changed.items())])
