"""A stage of a study, and its references to the outputs of other stages."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

VERBS = ("prepare", "train", "continue", "adapt", "finetune", "evaluate")
PRETRAINING = ("train", "continue", "adapt")
# `{OUTPUT: id}` stands for the folder of another stage.
OUTPUT = "$output"


@dataclass(frozen=True)
class Stage:
    """One call of a verb, shared by all conditions that need it.

    Attributes:
        name: For display only.
        defaults: Arguments that the study settles for all its stages. They are no part of the id.
    """

    verb: str
    arguments: Mapping[str, Any]
    name: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def needs(self) -> list[str]:
        """The ids of the stages whose outputs this one uses."""
        return list(dict.fromkeys(outputs_in(self.arguments)))


def outputs_in(value: Any) -> Iterator[str]:
    """Yield the id of each stage whose output a nested value refers to."""
    if isinstance(value, Mapping) and OUTPUT in value:
        yield value[OUTPUT]
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from outputs_in(part)


def with_outputs(value: Any, path_of: Callable[[str], Any]) -> Any:
    """Return a nested value with each reference to a stage's output replaced by `path_of(id)`."""
    if isinstance(value, Mapping):
        if OUTPUT in value:
            return path_of(value[OUTPUT])
        return {key: with_outputs(part, path_of) for key, part in value.items()}
    return [with_outputs(part, path_of) for part in value] if isinstance(value, list) else value
