"""Turns nested mappings into frozen dataclasses, and back, with errors that name the key."""

import dataclasses
import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from .errors import InputError, shortened, suggestion
from .user_code import import_named

T = TypeVar("T")

# Keys of `train` that affect only speed, checkpoints and logging. A resumed run may change them.
RESUMABLE_SETTINGS = (
    "micro_batch_tokens",
    "checkpoint_minutes",
    "checkpoint_steps",
    "compile",
    "threads",
    "mirrors",
)


def parse_count(value: Any) -> Any:
    """Convert `30M`, `2.5k` or `1e6` to a number. Other values are left for pydantic to check."""
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    if isinstance(value, str):
        match = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?)([kmb]?)", value.strip().lower())
        if match:
            return round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}[match[2]], 3)
    return value


# NumPy and PyTorch hold a count in 64 bits.
MAX_COUNT = 2**63 - 1

Count = Annotated[int, BeforeValidator(parse_count), Field(ge=0, le=MAX_COUNT)]
PositiveCount = Annotated[int, BeforeValidator(parse_count), Field(ge=1, le=MAX_COUNT)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Proportion = Annotated[float, Field(ge=0, le=1)]
PositiveProportion = Annotated[float, Field(gt=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Registry(Generic[T]):
    """The classes that a section's `kind` can name. Use it as `Annotated[Base, Registry(...)]`.

    The first of `built_in` is the default. `module:Class` names a user's own subclass of `base`.
    """

    base: type
    built_in: Mapping[str, type[T]]

    def find(self, kind: object, key: str) -> type:
        """Return the class that `kind` names. `key` is the setting's name, for error messages."""
        if kind is None:
            return next(iter(self.built_in.values()))
        if ":" in str(kind):
            cls = import_named(str(kind), key)
            if isinstance(cls, type) and issubclass(cls, self.base):
                return cls
            raise InputError(f"{key} is {kind}, which is not a subclass of {self.base.__name__}.")
        if str(kind) not in self.built_in:
            raise InputError(f"{key} is {kind}. {suggestion(str(kind), self.built_in)}")
        return self.built_in[str(kind)]

    def name(self, instance: object) -> str:
        """Return the `kind` that names an instance's class."""
        cls = type(instance)
        names = (name for name, built_in in self.built_in.items() if built_in is cls)
        return next(names, f"{cls.__module__}:{cls.__qualname__}")


def field_types(cls: type) -> dict[str, Any]:
    """Return the type of each field of a dataclass, with its `Annotated` metadata."""
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def registry_of(hint: Any) -> Registry[Any] | None:
    """Return the `Registry` in an `Annotated` type, if it has one."""
    return next((m for m in getattr(hint, "__metadata__", ()) if isinstance(m, Registry)), None)


def build(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Validate `values` and construct the dataclass `cls`. Errors put `prefix` before each key."""
    hints = field_types(cls)
    for name in values:
        if name not in hints:
            nearest = suggestion(str(name), hints) if hints else "This kind has no settings."
            nearest = nearest.replace("mean ", f"mean {prefix}")
            raise InputError(f"{prefix}{name} is not a setting. {nearest}")
    valid = {name: validate(hints[name], value, prefix + name) for name, value in values.items()}
    try:
        return cls(**valid)
    except (ValueError, TypeError) as error:
        raise InputError(f"{prefix}{error}") from None


def validate(hint: Any, value: Any, key: str) -> Any:
    """Validate `value` against the type `hint`, and return it converted. Errors name `key`.

    A comma-separated string can stand for a tuple, and a bare name for `{"kind": name}`.
    """
    registry = registry_of(hint)
    if registry is None and not dataclasses.is_dataclass(hint):
        is_list = any(typing.get_origin(part) is tuple for part in (hint, *typing.get_args(hint)))
        if is_list and isinstance(value, str | int):
            value = [part.strip() for part in str(value).split(",")]
        return _validate_value(hint, value, key)
    if registry and isinstance(value, str):
        value = {"kind": value}
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{key} is a section, not a value. Set its keys, as in {key}.KEY=VALUE.")
    section = dict(value or {})
    cls = registry.find(section.pop("kind", None), f"{key}.kind") if registry else hint
    return build(typing.cast(type, cls), section, f"{key}.")


def _validate_value(hint: Any, value: Any, key: str) -> Any:
    try:
        valid = TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].replace("Input should", "it should")
        if first["type"] == "string_type" and isinstance(first["input"], int | float):
            reason += ". In YAML, text such as 'no' or '12' needs quotation marks"
        raise InputError(f"{key} is {shortened(repr(value))}; {reason}.") from None
    if isinstance(value, bool) and not isinstance(valid, bool) and isinstance(valid, int | float):
        raise InputError(f"{key} is {value}; it should be a number.")
    return valid


def dump(settings: object) -> dict[str, Any]:
    """Convert settings to plain values, from which `build` constructs an equal object."""
    values = {}
    for name, hint in field_types(type(settings)).items():
        value = getattr(settings, name)
        if registry := registry_of(hint):
            values[name] = {"kind": registry.name(value), **dump(value)}
        else:
            values[name] = _plain(value)
    return values


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return dump(value)
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value


def comma_separated(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the names in a list or a string, in either of which commas may separate them."""
    entries = [given] if isinstance(given, str) else given or ()
    return tuple(filter(None, (name.strip() for each in entries for name in str(each).split(","))))


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into dotted keys: `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def names_own_code(settings: object) -> bool:
    """Say whether any `kind` in the settings is a user's `module:Class`."""
    return any(
        ":" in kind for key, kind in flatten(dump(settings)).items() if key.endswith(".kind")
    )
