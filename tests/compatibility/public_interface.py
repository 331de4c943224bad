"""Collect the public interface of the importable firstwords, and compare it with the pinned list.

An entry is one line of the form `KIND OWNER` or `KIND OWNER: DETAIL`, such as
`default firstwords.score: unit='nats'`. Entries use public names only, so moving or renaming
private code changes none of them. Those here are read from the code, and `command_output.py` adds
those that come from running it.

Run this file before a release. It adds the new entries to `public-interface.txt`, and it never
removes one.
"""

import ast
import dataclasses
import functools
import inspect
import re
import sys
import textwrap
import typing
from collections.abc import Mapping
from pathlib import Path

import typer
from command_output import output_entries

import firstwords
import firstwords.cli
import firstwords.extend

# isort: split
# These are the only private imports. No public name leads to the classes of the settings files.
from firstwords.finetuning.recipe import FinetuneRecipe
from firstwords.pretraining.recipe import Recipe
from firstwords.studies.design import Design

SETTINGS_FILES = {"recipe": Recipe, "finetune-recipe": FinetuneRecipe, "study": Design}
PINNED_LIST = Path(__file__).with_name("public-interface.txt")

# Public classes exchange these objects with users' code, though their classes have no public name.
# A route ends in an attribute, in `method()` for a result, or in `method(argument)`.
ROUTES = (
    "EasiestFirst.phase()",
    "EasiestFirst.phase(part)",
    "Examples.rivals",
    "Inputs.store",
    "LanguageModel.tokenizer",
    "Objective.loss_rule()",
)
SPECIAL_METHODS = {"__call__", "__getitem__", "__iter__", "__len__", "_repr_html_"}


# Comparing with the pinned list


def pinned_entries():
    """Return the entries of the committed list."""
    return set(PINNED_LIST.read_text("utf-8").splitlines())


def owner_of(entry):
    """Return the function, class, command or section that an entry describes."""
    return entry.partition(" ")[2].partition(": ")[0]


def breaking_changes(pinned, current):
    """Return a line for each change that would break a program written against `pinned`.

    The `required` entries work the other way round: one may go, but a pinned owner may not gain
    one, since existing programs do not supply the new argument, setting or abstract method.
    """
    gone = {entry for entry in pinned - current if not entry.startswith("required ")}
    owners = set(map(owner_of, pinned))
    required = {entry for entry in current - pinned if entry.startswith("required ")}
    return sorted(
        [f"gone: {entry}" for entry in gone]
        + [f"new: {entry}" for entry in required if owner_of(entry) in owners]
    )


def extended(pinned, current):
    """Return the pinned entries together with the new ones that break nothing."""
    breaks = set(breaking_changes(pinned, current))
    return pinned | {entry for entry in current if f"new: {entry}" not in breaks}


# Functions and classes


def python_entries():
    """Return the entries for `firstwords.__all__` and `firstwords.extend.__all__`."""
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (firstwords, firstwords.extend)
        for name in module.__all__
        if hasattr(module, name)
    }
    entries = {f"name {name}" for name in public}
    for name, value in public.items():
        if inspect.isclass(value):
            entries.update(class_entries(name, value, public), member_entries(name, value))
        elif callable(value):
            entries.update(argument_entries(name, value))
    for route in ROUTES:
        if cls := class_at(route):
            entries.update(member_entries(f"firstwords.extend.{route}", cls))
    return entries


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "firstwords"


def value_text(value):
    """Write a default value without naming a class, since that name may be private."""
    if isinstance(value, Path):
        return repr(value.as_posix())
    if value is None or isinstance(value, str | int | float | tuple | list | dict):
        return repr(value)
    return "<object>"


def field_default(field):
    """Return the default of a dataclass field, or `dataclasses.MISSING`."""
    has_factory = field.default_factory is not dataclasses.MISSING
    return field.default_factory() if has_factory else field.default


def argument_entries(owner, function, *, skip_self=False):
    """Yield the name, the position and the default of each argument of a function or class."""
    parameters = list(inspect.signature(function).parameters.values())[int(skip_self) :]
    fields = getattr(function, "__dataclass_fields__", {})
    for position, parameter in enumerate(parameters):
        name, kind = parameter.name, parameter.kind
        if kind is parameter.VAR_KEYWORD:
            # The annotation `Unpack[SomeTypedDict]` lists the keywords that are accepted.
            for options in typing.get_args(parameter.annotation):
                yield from (f"argument {owner}: {key}" for key in typing.get_type_hints(options))
            continue
        if kind is parameter.VAR_POSITIONAL:
            yield f"position {owner}: {position} *"
            continue
        if name.startswith("_") and parameter.default is not parameter.empty:
            continue
        if kind is not parameter.POSITIONAL_ONLY:
            yield f"argument {owner}: {name}"
        if kind is not parameter.KEYWORD_ONLY:
            yield f"position {owner}: {position} {name}"
        if parameter.default is parameter.empty:
            yield f"required {owner}: {name}"
        else:
            default = field_default(fields[name]) if name in fields else parameter.default
            yield f"default {owner}: {name}={value_text(default)}"


def class_entries(owner, cls, public):
    """Yield a class's constructor arguments, public base classes and abstract methods."""
    if any(is_ours(base) and "__init__" in vars(base) for base in cls.__mro__):
        yield from argument_entries(owner, cls)
    for base in cls.__mro__[1:-1]:
        package = base.__module__.partition(".")[0]
        if package in ("builtins", "torch"):
            yield f"base {owner}: {package} {base.__name__}"
        yield from (f"base {owner}: {name}" for name, value in public.items() if value is base)
    for name in getattr(cls, "__abstractmethods__", ()):
        yield f"required {owner}: {name}()"
    if hasattr(cls, "exit_code"):
        yield f"default {owner}: exit_code={cls.exit_code}"


def member_entries(owner, cls):
    """Yield the methods and attributes that firstwords defines on a class or on its bases.

    Fields and properties are both listed as attributes, so one may become the other.
    """
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names.update(vars(base), inspect.get_annotations(base), assigned_attributes(base))
    for name in names:
        if name.startswith("_") and name not in SPECIAL_METHODS:
            continue
        member = inspect.getattr_static(cls, name, None)
        is_function = inspect.isfunction(member)
        if is_function or isinstance(member, classmethod | staticmethod):
            yield f"method {owner}.{name}"
            method = getattr(cls, name)
            yield from argument_entries(f"{owner}.{name}", method, skip_self=is_function)
        else:
            yield f"attribute {owner}.{name}"


def assigned_attributes(cls):
    """Return the names that a class's own `__init__` assigns to `self`."""
    try:
        source = textwrap.dedent(inspect.getsource(vars(cls)["__init__"]))
    except (KeyError, OSError):  # It has no constructor, or a generated one.
        return set()
    return {
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }


def class_at(route):
    """Return the class that the type hints give for one of `ROUTES`, or None if it is gone."""
    start, member, call, argument = re.fullmatch(r"(\w+)\.(\w+)(\((\w*)\))?", route).groups()
    try:
        cls = getattr(firstwords.extend, start)
        if call:
            hint = typing.get_type_hints(getattr(cls, member))[argument or "return"]
        elif isinstance(getter := getattr(cls, member, None), property):
            hint = typing.get_type_hints(getter.fget)["return"]
        else:
            hint = typing.get_type_hints(cls)[member]
    except (AttributeError, KeyError):
        return None
    return next(filter(is_ours, (*typing.get_args(hint), hint)), None)


# The command line


def command_line_entries():
    """Return the entries for every command, with its arguments, flags and defaults."""
    return set(command_entries("firstwords", typer.main.get_command(firstwords.cli.app)))


def command_entries(owner, command):
    """Yield the entries of one command and of its subcommands."""
    yield f"command {owner}"
    for flag in command.context_settings.get("help_option_names", ()):
        yield f"flag {owner}: {flag}"
    position = 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            # Users never type the name of a positional argument, so only its place is pinned.
            label = f"argument {position}"
            position += 1
            yield f"position {owner}: {label}"
        else:
            label = max(parameter.opts, key=len)
            value = "" if parameter.is_flag else " VALUE"
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"flag {owner}: {flag}{value}"
        if parameter.multiple or parameter.nargs == -1:
            yield f"repeatable {owner}: {label}"
        if parameter.required:
            yield f"required {owner}: {label}"
        elif parameter.default is not None:
            yield f"default {owner}: {label}={value_text(parameter.default)}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_entries(f"{owner} {name}", subcommand)


# Recipes and study files


def settings_entries():
    """Return the entries for every key of recipes, fine-tuning recipes and study files.

    A section whose keys depend on its `kind` is written as in `recipe.model[sprint]`.
    """
    return {entry for name, cls in SETTINGS_FILES.items() for entry in section_entries(name, cls)}


def section_entries(owner, cls):
    """Yield the keys, defaults and literal values of a settings dataclass and of its sections."""
    yield f"section {owner}"
    hints = typing.get_type_hints(cls, include_extras=True)
    for field in dataclasses.fields(cls):
        name, hint, default = field.name, hints[field.name], field_default(field)
        yield f"setting {owner}: {name}"
        if default is dataclasses.MISSING:
            yield f"required {owner}: {name}"
        if kinds := kinds_in(hint):
            for kind, section in kinds.items():
                yield from section_entries(f"{owner}.{name}[{kind}]", section)
        elif dataclasses.is_dataclass(hint):
            yield from section_entries(f"{owner}.{name}", hint)
        else:
            yield from (f"choice {owner}: {name}={value}" for value in literals_in(hint))
            # The default reading version rises whenever the rules are corrected.
            if default is not dataclasses.MISSING and name != "reading_version":
                yield f"default {owner}: {name}={value_text(default)}"


def kinds_in(hint):
    """Return the mapping from each `kind` to its class that an `Annotated` hint carries."""
    for annotation in filter(is_ours, getattr(hint, "__metadata__", ())):
        for value in getattr(annotation, "__dict__", {}).values():
            if isinstance(value, Mapping) and all(map(inspect.isclass, value.values())):
                return value
    return {}


def literals_in(hint):
    """Return the values of every `Literal` within a type hint."""
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [value for part in typing.get_args(hint) for value in literals_in(part)]


@functools.cache
def current_entries():
    """Return every entry of the importable firstwords."""
    objectives = kinds_in(typing.get_type_hints(Recipe, include_extras=True)["objective"])
    declared = python_entries() | command_line_entries() | settings_entries()
    return declared | output_entries(objectives.values())


def main():
    pinned = pinned_entries() if PINNED_LIST.exists() else set()
    current = current_entries()
    entries = extended(pinned, current)
    PINNED_LIST.write_text("".join(f"{entry}\n" for entry in sorted(entries)), "utf-8")
    print(f"Added {len(entries - pinned):,} entries to {PINNED_LIST.name}.")
    if breaks := breaking_changes(pinned, current):
        sys.exit("\n".join(["These changes break the public interface:", *breaks]))


if __name__ == "__main__":
    main()
