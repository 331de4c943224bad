"""One call of a verb, which all the conditions that need it share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

VERBS = ("prepare", "train", "continue", "adapt", "finetune", "evaluate")
PRETRAINING = ("train", "continue", "adapt")
# `{OUTPUT: id}` stands for the folder of another stage.
OUTPUT = "$output"


@dataclass(frozen=True)
class Stage:
    """The `arguments` are those of the verb's function. `name` is for people."""

    verb: str
    arguments: Mapping[str, Any]
    name: str = ""

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(outputs_in(self.arguments)))


def outputs_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping) and OUTPUT in value:
        yield value[OUTPUT]
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from outputs_in(part)


def with_outputs(value: Any, place: Callable[[str], Any]) -> Any:
    if isinstance(value, Mapping):
        if OUTPUT in value:
            return place(value[OUTPUT])
        return {key: with_outputs(part, place) for key, part in value.items()}
    return [with_outputs(part, place) for part in value] if isinstance(value, list) else value
