"""A study's folder, which holds its record and the output and state of each stage."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.errors import InputError
from firstwords.core.files import read_json, write_json

FORMAT_VERSION = 1


class Condition(NamedTuple):
    """One combination of the levels of a study's factors.

    Attributes:
        levels: The level of each factor.
        stages: The ids of the condition's stages, by seed and then by the stage's name.
    """

    levels: dict[str, str]
    stages: dict[str, dict[str, list[str]]]

    @property
    def name(self) -> str:
        return levels_text(self.levels) or "all"

    def stage_ids(self, name: str) -> list[str]:
        """Return the ids of the named stage over all seeds. One that seeds share counts once."""
        ids = (stage for stages in self.stages.values() for stage in stages.get(name, ()))
        return list(dict.fromkeys(ids))


def levels_text(levels: dict[str, str]) -> str:
    """Format levels as `factor=level, factor=level`."""
    return ", ".join(f"{factor}={level}" for factor, level in levels.items())


@dataclass(frozen=True)
class StudyFolder:
    """The paths in a study's folder, and access to the state of its stages."""

    folder: Path

    @property
    def file(self) -> Path:
        return self.folder / "study.json"

    def exists(self) -> bool:
        return self.file.is_file()

    @cached_property
    def record(self) -> dict[str, Any]:
        """The contents of `study.json`: the study's factors, conditions and stages."""
        record = read_json(self.file)
        if not isinstance(record, dict) or "format_version" not in record:
            raise InputError(f"{self.folder} holds another program's study. Choose another folder.")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.folder} was made by a newer firstwords. Upgrade to open it.")
        return record

    @property
    def conditions(self) -> list[Condition]:
        return [Condition(**each) for each in self.record["conditions"]]

    def output(self, stage: str) -> Path:
        return self.folder / "stages" / stage

    def log(self, stage: str) -> Path:
        return self.folder / "logs" / f"{stage}.log"

    def state(self, stage: str) -> dict[str, Any]:
        """Return a stage's record. Its `status` is `waiting`, `finished` or `failed`."""
        file = self._state_file(stage)
        state = read_json(file) if file.is_file() else {"status": "waiting"}
        is_deleted = state["status"] == "finished" and not self.output(stage).is_dir()
        return {**state, "status": "waiting"} if is_deleted else state

    def status(self, stage: str, fingerprint: str | None = None) -> str:
        """Return a stage's status, which is `waiting` if it ran with another `fingerprint`."""
        state = self.state(stage)
        is_current = fingerprint is None or state.get("fingerprint", fingerprint) == fingerprint
        return state["status"] if is_current else "waiting"

    def set_state(self, stage: str, status: str, **facts: Any) -> None:
        """Replace a stage's record, but keep its fingerprint."""
        kept = {key: value for key, value in self.state(stage).items() if key == "fingerprint"}
        write_json(self._state_file(stage), {"status": status, **kept, **facts})

    def use_fingerprint(self, stage: str, fingerprint: str) -> None:
        """Record the fingerprint of a stage's inputs, and set aside output made from other inputs.

        That output is restored if its inputs return. A stage with no fingerprint keeps its output.
        """
        state, output = self.state(stage), self.output(stage)
        if state.get("fingerprint") == fingerprint:
            return
        if "fingerprint" in state:
            aside = self.folder / "superseded"
            aside.mkdir(exist_ok=True)
            if output.exists():
                output.rename(aside / f"{stage}-{state['fingerprint']}")
            if (earlier := aside / f"{stage}-{fingerprint}").exists():
                earlier.rename(output)
            state = {"status": "waiting"}
        write_json(self._state_file(stage), {**state, "fingerprint": fingerprint})

    def runs(self) -> list[dict[str, Any]]:
        """Describe each stage, as in `StudyResult.runs`."""
        listed = []
        for stage, about in self.record["stages"].items():
            facts = {"id": stage, "name": about["name"], "verb": about["verb"]}
            log = {"log": str(self.log(stage))} if self.log(stage).is_file() else {}
            listed.append({**facts, "folder": str(self.output(stage)), **log, **self.state(stage)})
        return listed

    def _state_file(self, stage: str) -> Path:
        return self.folder / "logs" / f"{stage}.json"
