"""From a design to its conditions and their stages."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from firstwords.core.errors import InputError, suggestion
from firstwords.core.settings import Count, checked, flatten
from firstwords.results.study_folder import Condition, levels_text
from firstwords.training.settings import BUDGET_KEYS

from .design import MOST_RUNS, Design, level_name
from .identity import Identities
from .stage import OUTPUT, PRETRAINING, VERBS, Stage

_REFERENCE = re.compile(r"\$([^\W\d][\w-]*)((?:\.[\w-]+)*)")
# The argument that a verb's own key gives, and the one that takes the model so far.
_SUBJECTS = {"finetune": "task", "adapt": "task", "evaluate": "suites"}
_MODEL_ARGUMENTS = {"continue": "init", "adapt": "init", "finetune": "model", "evaluate": "model"}


@dataclass(frozen=True)
class Grid:
    """A stage comes after those that it needs."""

    conditions: list[Condition]
    stages: dict[str, Stage]


def lay_out(design: Design) -> Grid:
    count = math.prod(map(len, design.factors.values())) * len(design.seeds)
    if count > MOST_RUNS:
        raise InputError(f"The study has {count:,} runs, and the limit is {MOST_RUNS:,}. Split it.")
    identities, used = Identities(), set[str]()
    conditions = [Condition(levels, {}) for levels in _combinations(design)]
    stages: dict[str, Stage] = {}
    sharers: dict[str, dict[str, str]] = {}
    # A seed at a time, so that a study that is stopped early has a whole table.
    for seed, condition in itertools.product(design.seeds, conditions):
        chain = _Chain(design, condition.levels, seed, identities, used)
        condition.stages[str(seed)] = chain.needed()
        labels = {**condition.levels, "seed": str(seed)}
        for stage in itertools.chain(*condition.stages[str(seed)].values()):
            stages.setdefault(stage, chain.stages[stage])
            sharers[stage] = {k: v for k, v in sharers.get(stage, labels).items() if labels[k] == v}
    for name in (name for name in design.factors if name not in used):
        raise InputError(f"No stage uses the factor {name}. Write ${name} where it belongs.")
    for stage, about in stages.items():
        shared = levels_text(sharers[stage])
        stages[stage] = replace(about, name=about.name + f" ({shared})" * bool(shared))
    return Grid(conditions, stages)


def _combinations(design: Design) -> list[dict[str, str]]:
    rules = [
        {
            f: [level_name(v) for v in (each if isinstance(each, list) else [each])]
            for f, each in rule.items()
        }
        for rule in design.exclude
    ]
    crossed = itertools.product(*design.factors.values())
    every = (dict(zip(design.factors, levels, strict=True)) for levels in crossed)
    kept = [c for c in every if not any(all(c[f] in rule[f] for f in rule) for rule in rules)]
    if not kept:
        raise InputError("exclude leaves no condition. Remove one of its rules.")
    return kept


@dataclass
class _Chain:
    """The stages of one condition, at one seed."""

    design: Design
    levels: Mapping[str, str]
    seed: int
    identities: Identities
    used: set[str]
    stages: dict[str, Stage] = field(default_factory=dict)
    _by_name: dict[str, list[str]] = field(default_factory=dict)
    _model: Any = None

    def needed(self) -> dict[str, list[str]]:
        """By name: the stages that score and the last one, and all that those need."""
        for name, written in self.design.stages.items():
            try:
                self._by_name[name] = [self._add(stage) for stage in self._read(name, written)]
            except InputError as error:
                raise InputError(f"In the stage {name}: {error}") from None
        ids = list(self.stages)
        wanted = {i for i in ids if self.stages[i].verb in ("finetune", "evaluate")} | {*ids[-1:]}
        for stage in reversed(ids):
            wanted.update(self.stages[stage].needs if stage in wanted else ())
        kept = {name: [i for i in each if i in wanted] for name, each in self._by_name.items()}
        return {name: each for name, each in kept.items() if each}

    def _add(self, stage: Stage) -> str:
        self.stages.setdefault(key := self.identities.of(stage), stage)
        if stage.verb in PRETRAINING:
            self._model = {OUTPUT: key}
        return key

    def _read(self, name: str, written: Any) -> Iterator[Stage]:
        """Lazily, since each further shard goes on from the one before."""
        given = self._filled(written)
        if given is None:
            return
        verb = _verb_of(given)
        arguments = {str(key).replace("-", "_"): value for key, value in given.items()}
        if (subject := arguments.pop(verb)) is None:
            return
        if verb not in _SUBJECTS and isinstance(subject, Mapping) and OUTPUT not in subject:
            arguments, subject = {**arguments, **subject}, subject.get("corpus")
        arguments[_SUBJECTS.get(verb, "corpus")] = subject
        if "set" in arguments:
            arguments["set"] = _merged(arguments["set"])
        if verb != "prepare" and verb != "evaluate":
            arguments = {"seed": self.seed, **arguments}
        if verb in PRETRAINING:
            arguments = self._with_base(verb, arguments)
        start = arguments.pop("model", None)
        for shard in _shards(arguments) if verb == "continue" else [{}]:
            own = {**arguments, **shard}
            if key := _MODEL_ARGUMENTS.get(verb):
                own[key], start = start or own.get(key) or self._model, None
                if own[key] is None:
                    raise InputError("there is no model yet. Train one before it, or give `model`.")
            elif start:
                raise InputError(f"{verb} takes no model. To go on from one, use `continue`.")
            label = f"{name}, shard {own['shard']}" if shard else name
            yield Stage(verb, {k: v for k, v in own.items() if v is not None}, label)

    def _with_base(self, verb: str, arguments: dict[str, Any]) -> dict[str, Any]:
        design, changes = self.design, arguments.get("set", {})
        override = _merged(self._filled(design.override))
        if verb == "train":
            base = self._filled({"recipe": design.recipe, "size": design.size})
            arguments = {**base, **arguments}
            changes = _merged(self._filled(design.set)) | changes
        else:
            override = {
                k: v for k, v in override.items() if not k.startswith(("model.", "tokenizer."))
            }
        # A budget replaces any that was given before it.
        budgets = {f"train.{key}" for key in BUDGET_KEYS}
        if budgets & override.keys():
            arguments = {k: v for k, v in arguments.items() if k not in BUDGET_KEYS}
        if budgets & override.keys() or any(arguments.get(key) is not None for key in BUDGET_KEYS):
            changes = {k: v for k, v in changes.items() if k not in budgets}
        return {**arguments, "set": changes | override}

    def _filled(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        """With each `$name` or `$name.key` replaced by what it stands for."""
        if isinstance(value, Mapping):
            return {key: self._filled(part, within) for key, part in value.items()}
        if isinstance(value, list):
            return [self._filled(part, within) for part in value]
        if not (isinstance(value, str) and (match := _REFERENCE.fullmatch(value))):
            return value
        name, design = match[1], self.design
        self.used.add(name)
        if name in self._by_name:
            return {OUTPUT: self._by_name[name][-1]} if self._by_name[name] else None
        known = {**design.values, **{f: design.factors[f][v] for f, v in self.levels.items()}}
        if name in within or name in design.stages:
            raise InputError(f"{value} is used before it is there. Put it earlier.")
        if name not in known:
            hint = suggestion(name, [*known, *self._by_name]) if known else "Add it to factors."
            raise InputError(f"{value} is no factor, value or stage. {hint}")
        found = self._filled(known[name], (*within, name))
        for key in match[2].split(".")[1:]:
            if found is not None and not (isinstance(found, Mapping) and key in found):
                raise InputError(f"{value}: {name} has no {key}. Give it one, or null.")
            found = found and found[key]
        return found


def _verb_of(stage: Any) -> str:
    verbs = [verb for verb in VERBS if isinstance(stage, Mapping) and verb in stage]
    # To these two, `train` is a file.
    verbs = [v for v in verbs if v != "train" or not {"finetune", "adapt"} & {*verbs}]
    if len(verbs) != 1:
        raise InputError(f"give exactly one of {', '.join(VERBS)}, as in {{train: my_texts/}}.")
    return verbs[0]


def _merged(changes: Any) -> dict[str, Any]:
    """Dotted keys, from a mapping or a list of them."""
    parts = [part for part in (changes if isinstance(changes, list) else [changes]) if part]
    if not all(isinstance(part, Mapping) for part in parts):
        raise InputError("set takes keys with values, as in {train.lr: 3.0e-4}.")
    return {key: value for part in parts for key, value in flatten(part).items()}


def _shards(arguments: dict[str, Any]) -> list[dict[str, int]]:
    """`times: 3` goes through three shards, from `shard` on."""
    if (times := checked(Count | None, arguments.pop("times", None), "times")) is None:
        return [{}]
    first = checked(Count, arguments.get("shard") or 1, "shard")
    shards = checked(Count, arguments.get("shards") or 0, "shards")
    if first + times - 1 > min(shards, 1000):
        raise InputError(f"times needs {first + times - 1} shards. Set `shards` to that or more.")
    return [{"shard": number} for number in range(first, first + times)]
