"""A study's folder, which holds its record and the output and state of each stage."""

import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from firstwords.core.errors import InputError
from firstwords.core.files import move_into_place, read_json, read_json_as, write_json

from .stage_output import damaged_files, is_repairable, list_files, looks_whole, product_fingerprint

FORMAT_VERSION = 1
# `adapt` is left out, as its model is a step of fine-tuning.
_TRAINING = ("train", "continue")
# Stage ids and fingerprints become parts of paths.
_Name = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,64}$")]
_Names = Annotated[list[str], Field(min_length=1)]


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

    def first_seeds(self) -> dict[str, int]:
        """Return the first seed that uses each of the condition's stages, by the stage's id."""
        seeds: dict[str, int] = {}
        for seed, named in self.stages.items():
            seeds |= {i: int(seed) for ids in named.values() for i in ids if i not in seeds}
        return seeds

    def name_of(self, stage: str) -> str:
        """Return the name that the design gives to a stage of this condition."""
        return next(n for named in self.stages.values() for n, ids in named.items() if stage in ids)


def levels_text(levels: dict[str, str]) -> str:
    """Format levels as `factor=level, factor=level`."""
    return ", ".join(f"{factor}={level}" for factor, level in levels.items())


@dataclass(frozen=True)
class _StoredStage:
    verb: str
    arguments: dict[str, Any]
    name: str
    defaults: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _StoredTable:
    source: str
    differs: str
    table: Annotated[list[list[Any]], Field(min_length=2)]


@dataclass(frozen=True)
class _StoredCondition:
    levels: dict[str, str]
    stages: dict[str, dict[str, list[str]]]


@dataclass(frozen=True)
class _Record:
    """The shape of `study.json`. The first release stored none of the last three fields."""

    format_version: int
    name: str
    scale: str
    command: str
    about: str
    seeds: list[int]
    factors: dict[str, _Names]
    compare: list[str]
    stage_names: list[str]
    conditions: Annotated[list[_StoredCondition], Field(min_length=1)]
    stages: dict[_Name, _StoredStage]
    published: _StoredTable | None
    reading_version: int = 1
    recipe_version: int = 1
    sizes: dict[str, str] = field(default_factory=dict)
    own_sizes: list[_Name] | None = None

    def __post_init__(self) -> None:
        if not self.factors.keys() >= {*self.compare}:
            raise ValueError("it compares a factor that it lacks")
        for condition in self.conditions:
            ids = {
                i for named in condition.stages.values() for each in named.values() for i in each
            }
            if condition.levels.keys() != self.factors.keys() or not ids <= self.stages.keys():
                raise ValueError("a condition does not fit its factors and stages")


@dataclass(frozen=True)
class _State:
    """The shape of a stage's record in `logs/`. The first release stored only the first three.

    Attributes:
        fingerprint: The fingerprint of the stage's inputs.
        made_from: The `product` of each stage that it needs, as that was when it began.
        product: The fingerprint of the model or text that it made.
        files: The size of each file of its finished output.
    """

    status: Literal["waiting", "finished", "failed"]
    seconds: float | None = None
    error: str | None = None
    fingerprint: _Name | None = None
    made_from: dict[str, str | None] | None = None
    product: str | None = None
    files: dict[str, int] | None = None

    def __post_init__(self) -> None:
        if self.status == "failed" and self.error is None:
            raise ValueError("a failed stage has no error")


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
        if isinstance(version := record["format_version"], int) and version > FORMAT_VERSION:
            raise InputError(f"{self.folder} was made by a newer firstwords. Upgrade to open it.")
        return record | asdict(read_json_as(self.file, _Record))

    @property
    def conditions(self) -> list[Condition]:
        return [Condition(**each) for each in self.record["conditions"]]

    def language_models(self, condition: Condition) -> dict[str, int]:
        """Return a condition's pre-training stages that no other goes on from, with their seeds."""
        stages, seeds = self.record["stages"], condition.first_seeds()
        trained = [stage for stage in seeds if stages[stage]["verb"] in _TRAINING]
        # A stage's arguments name those that it needs by their ids.
        needed = repr([stages[stage]["arguments"] for stage in trained])
        return {stage: seeds[stage] for stage in trained if stage not in needed}

    def output(self, stage: str) -> Path:
        return self.folder / "stages" / stage

    def log(self, stage: str) -> Path:
        return self.folder / "logs" / f"{stage}.log"

    def state(self, stage: str) -> dict[str, Any]:
        """Return a stage's record. Its `status` is `waiting`, `finished` or `failed`.

        A stage whose output has lost a file since it finished is `waiting` again.
        """
        state = self._stored_state(stage)
        is_damaged = state["status"] == "finished" and self._damage(stage, state)
        return {**state, "status": "waiting"} if is_damaged else state

    def status(self, stage: str, fingerprint: str | None = None) -> str:
        """Return a stage's status, which is `waiting` if it ran with another `fingerprint`."""
        state = self.state(stage)
        is_current = fingerprint is None or state.get("fingerprint", fingerprint) == fingerprint
        return state["status"] if is_current else "waiting"

    def is_up_to_date(self, stage: str, needs: Sequence[str]) -> bool:
        """Say whether a stage has finished, with the models and text that its `needs` now hold."""
        state = self.state(stage)
        return state["status"] == "finished" and not self._has_other_needs(state, needs)

    def set_state(self, stage: str, status: str, **facts: Any) -> None:
        """Replace a stage's record, but keep the fingerprints in it."""
        stored = self._stored_state(stage)
        kept = {
            key: stored[key] for key in ("fingerprint", "made_from", "product") if key in stored
        }
        write_json(self._state_file(stage), {"status": status, **kept, **facts})

    def use_fingerprint(self, stage: str, fingerprint: str) -> None:
        """Record the fingerprint of a stage's inputs, and set aside output made from other inputs.

        That output is restored if its inputs return. A stage with no fingerprint keeps its output.
        """
        state = self._stored_state(stage)
        if state.get("fingerprint") == fingerprint:
            return
        if "fingerprint" in state:
            self.set_aside(stage, state["fingerprint"])
            earlier = self._superseded(stage, fingerprint)
            if earlier.is_dir() and earlier.with_suffix(".json").is_file():
                move_into_place(earlier.with_suffix(".json"), self._state_file(stage))
                move_into_place(earlier, self.output(stage))
            state = self._stored_state(stage)
        write_json(self._state_file(stage), {**state, "fingerprint": fingerprint})

    def set_aside(self, stage: str, label: str | None = None) -> None:
        """Move a stage's output and record to `superseded/`, so that it will start afresh."""
        state, output = self._stored_state(stage), self.output(stage)
        if output.exists():
            target = self._superseded(stage, label or "discarded")
            if target.exists():
                target = target.with_name(f"{target.name}-{uuid.uuid4().hex[:6]}")
            write_json(target.with_suffix(".json"), state)
            move_into_place(output, target)
        # The product stays until there is another, as the stages that were made from it still hold.
        kept = {key: state[key] for key in ("fingerprint", "product") if key in state}
        write_json(self._state_file(stage), {"status": "waiting", **kept})

    def reopen(self, stage: str, needs: Sequence[str]) -> None:
        """Make a stage wait to run, and set aside any output that it cannot go on from.

        The stages that it needs must have finished. A run that can be repaired is kept.
        """
        state = self._stored_state(stage)
        damage = self._damage(stage, state) if state["status"] == "finished" else []
        if self._has_other_needs(state, needs) or not is_repairable(self.output(stage), damage):
            self.set_aside(stage)
        self.set_state(stage, "waiting", made_from=self._products(needs))

    def finish(self, stage: str, seconds: float) -> None:
        """Record that a stage has finished, with what it made."""
        files = list_files(self.output(stage))
        product = product_fingerprint(self.output(stage), files)
        self.set_state(stage, "finished", seconds=seconds, product=product, files=files)

    def runs(self) -> list[dict[str, Any]]:
        """Describe each stage, as in `StudyResult.runs`."""
        listed = []
        for stage, about in self.record["stages"].items():
            facts = {"id": stage, "name": about["name"], "verb": about["verb"]}
            log = {"log": str(self.log(stage))} if self.log(stage).is_file() else {}
            state = {k: v for k, v in self.state(stage).items() if k not in ("made_from", "files")}
            listed.append({**facts, "folder": str(self.output(stage)), **log, **state})
        return listed

    def _damage(self, stage: str, state: dict[str, Any]) -> list[str]:
        """List the files that a finished stage has lost. `.` stands for its whole output."""
        if "files" in state:
            return damaged_files(self.output(stage), state["files"])
        suites = self.record["stages"].get(stage, {}).get("arguments", {}).get("suites")
        count = len({*map(str, suites)}) if isinstance(suites, list) else 1
        return [] if looks_whole(self.output(stage), stage.partition("-")[0], count) else ["."]

    def _has_other_needs(self, state: dict[str, Any], needs: Sequence[str]) -> bool:
        """Say whether one of the needed stages was redone, and then gave another model or text."""
        if "made_from" in state:
            return state["made_from"] != self._products(needs)
        # The first release recorded no products, so a need that has one was redone since.
        return state["status"] == "finished" and any(self._products(needs).values())

    def _products(self, stages: Sequence[str]) -> dict[str, str | None]:
        return {stage: self._stored_state(stage).get("product") for stage in stages}

    def _stored_state(self, stage: str) -> dict[str, Any]:
        file = self._state_file(stage)
        state = read_json_as(file, _State) if file.is_file() else _State("waiting")
        return {key: value for key, value in vars(state).items() if value is not None}

    def _state_file(self, stage: str) -> Path:
        return self.folder / "logs" / f"{stage}.json"

    def _superseded(self, stage: str, label: str) -> Path:
        return self.folder / "superseded" / f"{stage}-{label}"
