"""Finds the parts of a study's design that have no effect, so that none is ignored in silence."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.settings import flatten

from .design import Design, override_targets
from .grid import Grid, used_names


def require_effect(design: Design, grid: Grid, overrides: Mapping[str, Any]) -> None:
    """Refuse an override of the user's that reaches no stage."""
    for key, (section, *rest) in override_targets(design, overrides).items():
        value = overrides[key]
        if value is None:
            continue
        if section == "values" and rest and rest[0] not in used_names(grid.used):
            raise InputError(f"--set {key} has no effect: no stage uses ${rest[0]}. Leave it out.")
        if section in ("recipe", "size", "set", "override"):
            parts = flatten({".".join([section, *rest]): value})
            if any(part not in grid.used and not _is_reference(parts[part]) for part in parts):
                raise InputError(
                    f"--set {key} has no effect: no stage trains a model that it applies to, or "
                    "each has its own value. To change one stage, use --set stages.NAME.KEY=VALUE."
                )


def idle_parts(design: Design, grid: Grid, written: Any) -> Iterator[str]:
    """Describe each part of the design that changes nothing. A `$name` in `written` is in use."""
    referred = {*re.findall(r"\$([\w-]+)", str(written))}
    for name in design.values:
        if name not in referred | used_names(grid.used):
            yield f"no stage uses the value {name}. Write ${name} where it belongs."
    for name, levels in design.factors.items():
        keys = {key: None for level in levels.values() if isinstance(level, dict) for key in level}
        for key in keys if f"${name}" not in grid.used else ():
            if not any(f"{part}.".startswith(f"${name}.{key}.") for part in grid.used):
                yield f"no stage uses ${name}.{key}, which a level of {name} sets."
    for name in design.stages:
        if f"stages.{name}" not in grid.used:
            yield f"the stage {name} is not run, as no later stage uses its output."
    if not any(stage.verb == "train" for stage in grid.stages.values()):
        for name in ("recipe", "size", "set"):
            if getattr(design, name):
                yield f"`{name}` has no effect, as it is only for stages that train a new model."
    firsts: dict[str, str] = {}
    for condition in grid.conditions:
        if (first := firsts.setdefault(repr(condition.stages), condition.name)) != condition.name:
            yield f"{condition.name} has the same runs as {first}."
            return


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("$")
