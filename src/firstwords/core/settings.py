"""Turns nested mappings into frozen dataclasses, and back, with errors that name the key."""

import dataclasses
import importlib
import re
import sys
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from .errors import InputError, suggestion

T = TypeVar("T")

# Keys of `train` that change only how the work is divided and recorded. A resume may change them.
FREE_SETTINGS = (
    "micro_batch_tokens",
    "checkpoint_minutes",
    "checkpoint_steps",
    "compile",
    "mirrors",
)


def parse_count(value: Any) -> Any:
    """Let `30M`, `2.5k` and `1e6` stand for whole numbers."""
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    if isinstance(value, str):
        match = re.fullmatch(r"(\d+\.?\d*(?:e\d)?)([kmb]?)", value.strip().lower())
        if match:
            return round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}[match[2]], 3)
    return value


Count = Annotated[int, BeforeValidator(parse_count), Field(ge=0)]
PositiveCount = Annotated[int, BeforeValidator(parse_count), Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Registry(Generic[T]):
    """The classes that a section's `kind` can name: `Annotated[Base, Kinds(...)]`.

    The first is the default. `module:Class` names a user's own subclass of `base`.
    """

    base: type
    built_in: Mapping[str, type[T]]

    def find(self, kind: object, key: str) -> type:
        if kind is None:
            return next(iter(self.built_in.values()))
        if ":" in str(kind):
            return self._import(str(kind), key)
        if str(kind) not in self.built_in:
            raise InputError(f"{key} is {kind}. {suggestion(str(kind), self.built_in)}")
        return self.built_in[str(kind)]

    def name(self, instance: object) -> str:
        cls = type(instance)
        names = (name for name, built_in in self.built_in.items() if built_in is cls)
        return next(names, f"{cls.__module__}:{cls.__qualname__}")

    def _import(self, kind: str, key: str) -> type:
        cls = import_named(kind, key)
        if not (isinstance(cls, type) and issubclass(cls, self.base)):
            raise InputError(f"{key} is {kind}, which is not a subclass of {self.base.__name__}.")
        return cls


def import_named(named: str, key: str) -> Any:
    """The user's own `module:name`, which the setting `key` asks for."""
    module, _, name = named.partition(":")
    # `python` looks in the working folder; an installed command does not.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(
            f"{key} is {named}, which cannot be imported: {error}. "
            "Put the module in the working folder or on PYTHONPATH."
        ) from None


def field_types(cls: type) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def registry_of(hint: Any) -> Registry[Any] | None:
    return next((m for m in getattr(hint, "__metadata__", ()) if isinstance(m, Registry)), None)


def build(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Check `values` against the fields of the dataclass `cls`, and make one."""
    hints = field_types(cls)
    for name in values:
        if name not in hints:
            nearest = suggestion(str(name), hints) if hints else "This kind has no settings."
            nearest = nearest.replace("mean ", f"mean {prefix}")
            raise InputError(f"{prefix}{name} is not a setting. {nearest}")
    valid = {name: checked(hints[name], value, prefix + name) for name, value in values.items()}
    try:
        return cls(**valid)
    except (ValueError, TypeError) as error:
        raise InputError(f"{prefix}{error}") from None


def checked(hint: Any, value: Any, key: str) -> Any:
    kinds = registry_of(hint)
    if kinds is None and not dataclasses.is_dataclass(hint):
        is_list = any(typing.get_origin(part) is tuple for part in (hint, *typing.get_args(hint)))
        if is_list and isinstance(value, str | int):
            value = [part.strip() for part in str(value).split(",")]
        try:
            return TypeAdapter(hint).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise InputError(f"{key} is {value!r}; {reason}.") from None
    if kinds and isinstance(value, str):
        value = {"kind": value}
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{key} is a section, not a value. Set its keys, as in {key}.KEY=VALUE.")
    section = dict(value or {})
    cls = kinds.find(section.pop("kind", None), f"{key}.kind") if kinds else hint
    return build(typing.cast(type, cls), section, f"{key}.")


def dump(settings: object) -> dict[str, Any]:
    """Plain values from which `build` makes an equal object."""
    values = {}
    for name, hint in field_types(type(settings)).items():
        value = getattr(settings, name)
        if kinds := registry_of(hint):
            values[name] = {"kind": kinds.name(value), **dump(value)}
        else:
            values[name] = _plain(value)
    return values


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return dump(value)
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat
