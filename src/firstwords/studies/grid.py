"""Expands a study's design into its conditions and the stages that they consist of."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from firstwords.api.spec import Workspace
from firstwords.api.train import RECIPE_KEYS
from firstwords.core.downloads.catalogue import DATA_SETS
from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import locate
from firstwords.core.settings import Count, flatten, validate
from firstwords.pretraining.recipe import earlier_recipe
from firstwords.results.study_folder import Condition, levels_text
from firstwords.training.settings import BUDGET_KEYS

from .design import MAX_DEPTH, MAX_RUNS, Design
from .identity import StageHasher, Versions
from .stage import OUTPUT, PRETRAINING, VERBS, Stage

MAX_STAGES, MAX_STAGES_IN_A_RUN, MAX_VALUES = 100_000, 2_000, 100_000
_REFERENCE = re.compile(r"\$([^\W\d][\w-]*)((?:\.[\w-]+)*)")
# The argument that the value of the verb's key gives, as in `evaluate: zorro`. Default: corpus.
_MAIN_ARGUMENTS = {"finetune": "task", "adapt": "task", "evaluate": "suites"}
# The argument that takes the model of the latest pre-training stage.
_MODEL_ARGUMENTS = {"continue": "init", "adapt": "init", "finetune": "model", "evaluate": "model"}


@dataclass(frozen=True)
class Grid:
    """A study's conditions, and its distinct stages by id, each after those that it depends on.

    `used` has the parts of the design that reach a stage: `$name`, `$name.key`, `recipe`, `size`,
    `set.KEY`, `override.KEY` and `stages.NAME`.
    """

    conditions: list[Condition]
    stages: dict[str, Stage]
    used: set[str]


def build_grid(
    design: Design, workspace: Workspace | None = None, versions: Versions | None = None
) -> Grid:
    """Expand a design over its conditions and seeds. Identical stages are merged into one.

    A stage's name gets the levels and the seed that all the conditions which use it have in common.
    """
    count = math.prod(map(len, design.factors.values())) * len(design.seeds)
    if count > MAX_RUNS:
        raise InputError(f"The study has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
    hasher, used = StageHasher(workspace or Workspace(), versions or Versions()), set[str]()
    conditions = [Condition(levels, {}) for levels in _combinations(design)]
    stages: dict[str, Stage] = {}
    common_labels: dict[str, dict[str, str]] = {}
    # Seeds are the outer loop, so that a study that is stopped early has every condition.
    for seed, condition in itertools.product(design.seeds, conditions):
        pipeline = _Pipeline(design, condition.levels, seed, hasher, used)
        condition.stages[str(seed)] = pipeline.needed()
        if (most := count * len(pipeline.stages)) > MAX_STAGES:
            raise InputError(
                f"The study has {count:,} runs of up to {len(pipeline.stages):,} stages, {most:,} "
                f"in all, and the limit is {MAX_STAGES:,}. Split it."
            )
        labels = {**condition.levels, "seed": str(seed)}
        for stage in itertools.chain(*condition.stages[str(seed)].values()):
            stages.setdefault(stage, pipeline.stages[stage])
            earlier = common_labels.get(stage, labels)
            common_labels[stage] = {k: v for k, v in earlier.items() if labels[k] == v}
    if unused := [name for name in design.factors if name not in used_names(used)]:
        name = unused[0]
        raise InputError(f"No stage uses the factor {name}. Write ${name} where it belongs.")
    for key, shared in stages.items():
        if common_labels[key]:
            stages[key] = replace(shared, name=f"{shared.name} ({levels_text(common_labels[key])})")
    return Grid(conditions, stages, used)


def used_names(used: set[str]) -> set[str]:
    """Return the names of the values and factors that some stage refers to, whole or in part."""
    return {part[1:].partition(".")[0] for part in used if part.startswith("$")}


def _combinations(design: Design) -> list[dict[str, str]]:
    """Return every combination of the factors' levels that no rule of `exclude` matches."""
    crossed = itertools.product(*design.factors.values())
    every = (dict(zip(design.factors, levels, strict=True)) for levels in crossed)
    rules = design.exclude
    kept = [c for c in every if not any(all(c[f] in rule[f] for f in rule) for rule in rules)]
    if not kept:
        raise InputError("exclude leaves no condition. Remove one of its rules.")
    return kept


@dataclass
class _Pipeline:
    """Builds the stages of one condition and seed, and adds what reaches them to `used`."""

    design: Design
    levels: Mapping[str, str]
    seed: int
    hasher: StageHasher
    used: set[str]
    stages: dict[str, Stage] = field(default_factory=dict)
    _by_name: dict[str, list[str]] = field(default_factory=dict)
    _model: Any = None
    _values_seen: int = 0

    def needed(self) -> dict[str, list[str]]:
        """Return the ids of the stages to run, by their names in the design.

        These are the stages that give scores, the last stage, and all that those depend on.
        """
        for name, written in self.design.stages.items():
            try:
                self._by_name[name] = [self._add(stage) for stage in self._expand(name, written)]
            except InputError as error:
                raise InputError(f"In the stage {name}: {error}") from None
            if len(self.stages) > MAX_STAGES_IN_A_RUN:
                raise InputError(f"A run may have {MAX_STAGES_IN_A_RUN:,} stages. Split the study.")
        ids = list(self.stages)
        wanted = {i for i in ids if self.stages[i].verb in ("finetune", "evaluate")} | {*ids[-1:]}
        for stage in reversed(ids):
            if stage in wanted:
                wanted.update(self.stages[stage].needs)
        kept = {name: [i for i in each if i in wanted] for name, each in self._by_name.items()}
        # A stage that its own `null` turns off has had its effect too.
        self.used.update(f"stages.{n}" for n in kept if kept[n] or not self._by_name[n])
        return {name: each for name, each in kept.items() if each}

    def _add(self, stage: Stage) -> str:
        key = self.hasher.stage_id(stage)
        self.stages.setdefault(key, stage)
        if stage.verb in PRETRAINING:
            self._model = {OUTPUT: key}
        return key

    def _expand(self, name: str, written: Any) -> Iterator[Stage]:
        """Yield the stages that one entry of the design stands for: none, one, or one per shard.

        This is a generator because each shard continues from the model of the stage before it,
        whose id is known only once the caller has added that stage.
        """
        given = self._substitute(written)
        if given is None:
            return
        verb = _verb_of(given)
        arguments = _with_underscores(given)
        if (main := arguments.pop(verb)) is None:
            return
        if verb not in _MAIN_ARGUMENTS and isinstance(main, Mapping) and OUTPUT not in main:
            main = {"corpus": arguments.pop("corpus", None), **_with_underscores(main)}
            arguments, main = {**arguments, **main}, main["corpus"]
            if main is None:
                raise InputError(f"{verb} has no corpus. Give one, as in {{corpus: my_texts/}}.")
        main_key = _MAIN_ARGUMENTS.get(verb, "corpus")
        if arguments.get(main_key) not in (None, main):
            raise InputError(f"{verb} gives the {main_key} already. Leave out the key {main_key}.")
        arguments[main_key] = self._at_hand(main) if main_key == "corpus" else main
        if "set" in arguments:
            arguments["set"] = _flat_overrides(arguments["set"])
        if verb not in ("prepare", "evaluate"):
            arguments = {"seed": self.seed, **arguments}
        if verb in PRETRAINING:
            arguments = self._with_recipe(verb, arguments)
        if "seed" in arguments.get("set", {}) and "seed" in arguments:
            raise InputError("set cannot hold a seed. Use the study's `seeds`, or the key `seed`.")
        start = arguments.pop("model", None)
        if start and arguments.get("init"):
            raise InputError("model and init both name the model to start from. Give only one.")
        for shard in _shards(arguments) if verb == "continue" else [{}]:
            own = {**arguments, **shard}
            if key := _MODEL_ARGUMENTS.get(verb):
                own[key] = start or own.get(key) or self._model
                start = None
                if own[key] is None:
                    raise InputError("there is no model yet. Train one before it, or give `model`.")
            elif start:
                raise InputError(f"{verb} takes no model. To go on from one, use `continue`.")
            label = f"{name}, shard {own['shard']}" if shard else name
            yield Stage(verb, {k: v for k, v in own.items() if v is not None}, label)

    def _at_hand(self, corpus: Any) -> Any:
        """Replace each corpus that is not on this machine by the known one that `data` names."""
        if isinstance(corpus, list):
            return list(map(self._at_hand, corpus))
        known = self.design.data.get(corpus) if isinstance(corpus, str) else None
        return known if known in DATA_SETS and not locate(corpus, "corpora") else corpus

    def _with_recipe(self, verb: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Add the study's `recipe`, `size`, `set` and `override` to a pre-training stage.

        A stage that continues a model cannot change its architecture or tokenizer.
        """
        design, changes = self.design, arguments.get("set", {})
        override = _flat_overrides(self._substitute(design.override))
        inherited = set[str]()
        if verb == "train":
            base = self._substitute({"recipe": design.recipe, "size": design.size})
            shared = _flat_overrides(self._substitute(design.set))
            self.used.update(base.keys() - arguments.keys())
            inherited = shared.keys() - changes.keys()
            arguments, changes = {**base, **arguments}, shared | changes
        else:
            fixed = ("model.", "tokenizer.")
            override = {k: v for k, v in override.items() if not k.startswith(fixed)}
        self.used.update(f"override.{key}" for key in override)
        name, init = arguments.get("recipe"), arguments.get("init") or changes.get("init")
        is_inherited = not name and (verb != "train" or init)
        if not is_inherited and (earlier := earlier_recipe(name, self.hasher.versions.recipe)):
            arguments = {**arguments, "recipe": earlier}
        # The verb would let a flag win over the recipe's key of the same meaning.
        arguments = {
            key: value
            for key, value in arguments.items()
            if key == "seed" or _recipe_key(key) not in override
        }
        # A budget replaces any that was given before it.
        budgets = {f"train.{key}" for key in BUDGET_KEYS}
        if budgets & override.keys():
            arguments = {k: v for k, v in arguments.items() if k not in BUDGET_KEYS}
        if budgets & override.keys() or any(arguments.get(key) is not None for key in BUDGET_KEYS):
            changes = {k: v for k, v in changes.items() if k not in budgets}
        flagged = {_recipe_key(key) for key, value in arguments.items() if value is not None}
        self.used.update(f"set.{key}" for key in (inherited & changes.keys()) - flagged)
        return {**arguments, "set": changes | override}

    def _substitute(self, value: Any, within: tuple[str, ...] = ()) -> Any:
        """Replace each `$name` or `$name.key` by its value. `within` is for detecting cycles."""
        self._values_seen += 1
        if self._values_seen > MAX_VALUES or len(within) > MAX_DEPTH:
            raise InputError(
                f"its $names stand for over {MAX_VALUES:,} values, or lead through over "
                f"{MAX_DEPTH} others. Simplify them."
            )
        if isinstance(value, Mapping):
            if OUTPUT in value:
                raise InputError(f"{OUTPUT} is no key. Refer to a stage as $name.")
            return {str(key): self._substitute(part, within) for key, part in value.items()}
        if isinstance(value, list):
            return [self._substitute(part, within) for part in value]
        if not (isinstance(value, str) and (match := _REFERENCE.fullmatch(value))):
            return value
        name, design = match[1], self.design
        self.used.add(value)
        if name in self._by_name:
            if match[2]:
                raise InputError(f"{value}: a stage has no parts. Write ${name}.")
            return {OUTPUT: self._by_name[name][-1]} if self._by_name[name] else None
        known = {**design.values, **{f: design.factors[f][v] for f, v in self.levels.items()}}
        if name in within or name in design.stages:
            raise InputError(f"{value} is used before it is there. Put it earlier.")
        if name not in known:
            hint = suggestion(name, [*known, *self._by_name]) if known else "Add it to factors."
            raise InputError(f"{value} is not a factor, value or stage. {hint}")
        found = self._substitute(known[name], (*within, name))
        for key in match[2].split(".")[1:]:
            if found is not None and not (isinstance(found, Mapping) and key in found):
                raise InputError(f"{value}: {name} has no {key}. Give it one, or null.")
            found = found and found[key]
        return found


def _verb_of(stage: Any) -> str:
    """Return the one key of a stage's entry that is a verb."""
    verbs = [verb for verb in VERBS if isinstance(stage, Mapping) and verb in stage]
    # Beside `finetune` or `adapt`, the key `train` is the training file and not a verb.
    verbs = [v for v in verbs if v != "train" or not {"finetune", "adapt"} & {*verbs}]
    if len(verbs) != 1:
        raise InputError(f"give exactly one of {', '.join(VERBS)}, as in {{train: my_texts/}}.")
    return verbs[0]


def _recipe_key(flag: str) -> str:
    """Return the recipe's key that one of `train`'s flags sets, if it sets any."""
    return RECIPE_KEYS.get(flag, f"corpus.{flag}")


def _with_underscores(given: Mapping[str, Any]) -> dict[str, Any]:
    """Spell keys as the verbs' arguments. They may be written as flags are, with hyphens."""
    arguments = {key.replace("-", "_"): value for key, value in given.items()}
    if twice := [key for key in given if "-" in key and key.replace("-", "_") in given]:
        raise InputError(f"{twice[0]} is there twice, once with _ for -. Give it once.")
    return arguments


def _flat_overrides(changes: Any) -> dict[str, Any]:
    """Merge a mapping, or a list of mappings, into one with dotted keys."""
    parts = [part for part in (changes if isinstance(changes, list) else [changes]) if part]
    if not all(isinstance(part, Mapping) for part in parts):
        raise InputError("set takes keys with values, as in {train.lr: 3.0e-4}.")
    return {key: value for part in parts for key, value in flatten(part).items()}


def _shards(arguments: dict[str, Any]) -> list[dict[str, int]]:
    """Remove `times` from the arguments, and return that many shards, starting at `shard`."""
    if (times := validate(Count | None, arguments.pop("times", None), "times")) is None:
        return [{}]
    first = validate(Count, arguments.get("shard") or 1, "shard")
    shards = validate(Count, arguments.get("shards") or 0, "shards")
    if first + times - 1 > min(shards, 1000):
        raise InputError(f"times needs {first + times - 1} shards. Set `shards` to that or more.")
    return [{"shard": number} for number in range(first, first + times)]
