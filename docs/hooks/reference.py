"""The manual's reference pages, as Markdown that is made from the code."""

import dataclasses
import inspect
import json
import typing
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal

import typer.main

import firstwords
import firstwords.extend
from firstwords.cli import app
from firstwords.core.settings import dump, field_types, flatten, registry_of
from firstwords.finetuning.recipe import FinetuneRecipe
from firstwords.pretraining.recipe import DEFAULT_RECIPE, Recipe, read_recipe, resolve

TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    NoneType: "null",
}


def commands() -> str:
    intro = "# Commands\n\n`firstwords COMMAND --help` prints the same."
    return "\n\n".join([intro, *_commands(typer.main.get_command(app), "firstwords")])


def _commands(group: Any, prefix: str) -> Iterator[str]:
    for name, command in group.commands.items():
        called = f"{prefix} {name}"
        if hasattr(command, "commands"):
            yield from _commands(command, called)
        else:
            context = command.context_class(command, info_name=called, terminal_width=88)
            yield f"## {called.partition(' ')[2]}\n\n```text\n{command.get_help(context)}\n```"


def python() -> str:
    names = [name for name in firstwords.__all__ if not name.startswith("_")]
    sections = {
        "Functions": [f"firstwords.{name}" for name in names if name[0].islower()],
        "Results and errors": [f"firstwords.{name}" for name in names if name[0].isupper()],
        "Your own models and methods": [
            f"firstwords.extend.{n}" for n in firstwords.extend.__all__
        ],
    }
    parts = ["# Python\n\nAll that is listed here keeps working in later releases."]
    for title, paths in sections.items():
        parts += [f"## {title}", *(f"::: {path}" for path in paths)]
    return "\n\n".join(parts)


def recipe_keys() -> str:
    default = flatten(dump(resolve(read_recipe(DEFAULT_RECIPE))))
    # Several objectives have the same section on masking, which is shown once.
    sections = dict.fromkeys(_sections(Recipe, "", "## Pre-training", default))
    fine_tuning = _sections(FinetuneRecipe, "", "## Fine-tuning", {}, skipped=("train", "model"))
    return "\n\n".join(
        [
            "# Recipe keys",
            "Change any of these with `--set KEY=VALUE`, or in a recipe's file. A key's default "
            "applies where the [recipe](../recipes.md) does not set it.",
            *sections,
            *fine_tuning,
            "`train` has the keys above, and [its own defaults](../finetuning.md#your-own-files).",
        ]
    )


def _sections(
    cls: type, prefix: str, title: str, in_default: dict[str, Any], skipped: tuple[str, ...] = ()
) -> Iterator[str]:
    """Yield a class's description with its table of keys, and then those of the sections in it."""
    # A kind's base classes are described for programmers, and any other section's for users.
    described = [cls] if ".kind" in title else filter(dataclasses.is_dataclass, cls.__mro__[::-1])
    parts = [title, *map(_description, described)]
    hints = {name: hint for name, hint in field_types(cls).items() if name not in skipped}
    rows, inner = [], list[str]()
    for field in (each for each in dataclasses.fields(cls) if each.name in hints):
        key, hint = prefix + field.name, hints[field.name]
        if registry := registry_of(hint):
            for kind, subclass in registry.built_in.items():
                is_default = in_default.get(f"{key}.kind") == kind
                heading = f"### `{key}.kind: {kind}`"
                inner += _sections(subclass, f"{key}.", heading, in_default if is_default else {})
        elif dataclasses.is_dataclass(hint):
            inner += _sections(hint, f"{key}.", f"### `{key}`", in_default)
        else:
            own = "required" if field.default is dataclasses.MISSING else _value(field.default)
            used = _value(in_default[key]) if key in in_default else own
            rows.append([f"`{key}`", _takes(hint), own, "" if used == own else used])
    if rows:
        header = ["Key", "Takes", "Default", f"In `{DEFAULT_RECIPE}`"]
        width = 4 if any(row[3] for row in rows) else 3
        lines = (f"| {' | '.join(row[:width])} |" for row in [header, ["---"] * width, *rows])
        parts.append("\n".join(lines))
    yield "\n\n".join(parts)
    yield from inner


def _description(cls: type) -> str:
    """Return the docstring, with its `Attributes` as a list."""
    text, _, attributes = (inspect.getdoc(cls) or "").partition("\nAttributes:\n")
    lines = (
        line if line.startswith(" " * 8) else "- `{}`:{}".format(*line.strip().split(":", 1))
        for line in filter(str.strip, attributes.splitlines())
    )
    return "\n".join([text, *lines])


def _value(value: Any) -> str:
    return f"`{value if value and isinstance(value, str) else json.dumps(value)}`"


def _takes(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _takes(arguments[0])
    if origin is Literal:
        return ", ".join(map(_value, arguments))
    if origin in (UnionType, typing.Union):
        return "; ".join(dict.fromkeys(map(_takes, arguments)))
    if origin is tuple and arguments[-1] is not ...:
        return f"[{', '.join(map(_takes, arguments))}]"
    if origin in (tuple, list):
        return f"a list, each {_takes(arguments[0])}"
    return TYPE_NAMES.get(hint, "a function" if "Callable" in str(hint) else str(hint))
