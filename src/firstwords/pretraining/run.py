"""What a pre-training run writes to its folder, and whether a command is the one that began it."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import format_csv, write_bytes
from firstwords.core.fingerprints import value_fingerprint
from firstwords.core.runs import Run, differences, valid_unicode
from firstwords.core.settings import RESUMABLE_SETTINGS, dump, flatten
from firstwords.core.torchrun import is_main_process
from firstwords.core.user_code import import_stored_code
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.suites.suite import Suite
from firstwords.hub.card import model_card
from firstwords.hub.export import export
from firstwords.hub.load import load
from firstwords.hub.locate import load_tokenizer, model_fingerprint
from firstwords.models.language_model import LanguageModel
from firstwords.results.types import TaskResult
from firstwords.text.batches.token_store import TokenStore
from firstwords.text.corpus.exclusion import Hashes, sentence_hashes
from firstwords.text.corpus.overlap import find_overlap
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sources import Source, files_of
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.training.checkpoints import Checkpoints
from firstwords.training.schedule import Schedule, TimeBudget
from firstwords.training.state import TrainingState

from .by_source import source_fits
from .curricula.curriculum import CurriculumLearner
from .data import TrainingData
from .learner import SourceModels
from .objectives.objective import Learner
from .recipe import RECIPE_VERSION, Recipe, read_recipe, resolve, with_changes
from .samples import samples
from .stored_recipe import PATH_KEYS, paths_of, read_stored_recipe, stored_reading_version
from .tracks import ancestors, english_words, milestones, word_weight


@dataclass(frozen=True)
class PretrainingRun:
    """A run's folder, with what the command asks for.

    Attributes:
        run: The folder.
        sizes: The recipe, at each size that the budget may choose.
        corpus_fingerprint: The hash of the corpus's files.
        input_fingerprints: By the recipe's keys, hashes of the models, files and code it names.
    """

    run: Run
    sizes: Sequence[Recipe]
    corpus_fingerprint: str
    input_fingerprints: Mapping[str, Any]

    @property
    def asked(self) -> Recipe:
        """The recipe before its size and steps were fitted to the budget."""
        return self.sizes[0]

    def stored_recipe(self) -> Recipe:
        """Read the run's recipe."""
        return self._resolve_stored(read_stored_recipe(self.run))

    def _resolve_stored(self, values: Mapping[str, Any]) -> Recipe:
        """Resolve a stored recipe, which fills in any setting that is newer than it."""
        # Resolving imports the recipe's kinds, and not the functions that select its corpus.
        import_stored_code({**values, "corpus": None}, self.run.recipe)
        try:
            return resolve(values, {"corpus.reading_version": stored_reading_version(values)})
        except InputError as error:
            raise InputError(f"The recipe that {self.run.folder} stored: {error}") from None

    def resumed_recipe(self) -> Recipe:
        """Return the stored recipe, with the command's paths and what else a resume may change."""
        free = {name: getattr(self.asked.train, name) for name in RESUMABLE_SETTINGS}
        stored = resolve(dump(self.stored_recipe()), paths_of(dump(self.asked)))
        return replace(stored, train=replace(stored.train, **free))

    def require_same_run(self) -> None:
        """Accept the command that began the run, or the recipe that it stored, and nothing else."""
        if not self.run.started():
            return
        self.run.require_kind("train")
        record, label = self.run.record(), "the corpus's fingerprint"
        first_corpus = record["corpus"]["fingerprint"]
        self.run.require_same({label: first_corpus}, {label: self.corpus_fingerprint})
        stored, asked = self._comparable(self.stored_recipe()), self._comparable(self.asked)
        self._require_unedited_recipe(record)
        if differences(stored, asked):
            first = record.get("asked") and self._comparable(self._resolve_stored(record["asked"]))
            self.run.require_same(first or stored, asked)
        for key, first_fingerprint in (record.get("input_fingerprints") or {}).items():
            name = flatten(dump(self.asked)).get(key)
            # A treebank that had yet to be downloaded was known only by its name.
            if first_fingerprint not in (self.input_fingerprints.get(key), name):
                shown = ", ".join(name) if isinstance(name, list) else name
                raise InputError(
                    f"{self.run.folder} holds another run: its {key} had other contents than "
                    f"{shown} has now. Put back what it began with, or choose another --out."
                )

    def _comparable(self, recipe: Recipe) -> dict[str, Any]:
        """Return the settings, without the paths if the run knows its inputs by their contents."""
        values = flatten(dump(recipe))
        if self.run.record().get("input_fingerprints") is None:
            return values
        return values | dict.fromkeys(paths_of(values), "given")

    def _require_unedited_recipe(self, record: Mapping[str, Any]) -> None:
        now = _recipe_fingerprint(read_recipe(self.run.recipe), record.get("asked"))
        if record.get("recipe_fingerprint", now) != now:
            raise InputError(
                f"{self.run.recipe} was changed after the run began, and no longer says how it was "
                "trained. Undo the change. For other settings, choose another --out."
            )

    def require_same_text(self, corpus: PreparedCorpus) -> None:
        """Compare the cleaned text, which also depends on a user's function and on `add_from`."""
        label, stored = "the cleaned text's fingerprint", self.run.record()["corpus"]
        self.run.require_same({label: stored["text_fingerprint"]}, {label: corpus.fingerprint})

    def given_tokenizer(self, models: SourceModels) -> Tokenizer | None:
        """Return the tokenizer that the run must use, or None if one is to be fitted."""
        if self._has_tokenizer():
            return load_tokenizer(self.run.folder)
        if models.init:
            return models.init.tokenizer
        if self.asked.tokenizer.source:
            return load_tokenizer(self.asked.tokenizer.source)
        return next((teacher.tokenizer for teacher in models.teachers.values()), None)

    def _require_same_tokens(self, data: TrainingData) -> None:
        """Compare the tokenizer, which was read from the run's folder or else was made again."""
        record, now = self.run.record(), _tokens_fingerprint(data)
        has_same_count = record["corpus"]["tokens"] == len(data.sampler.inputs.store.ids)
        if not has_same_count or record.get("tokens_fingerprint", now) != now:
            remedy = ", or delete it to have it made again" if self._has_tokenizer() else ""
            raise InputError(
                f"The text no longer gives the tokens that {self.run.folder} was trained on. "
                f"Restore {self.run.tokenizer}{remedy}."
            )

    def _has_tokenizer(self) -> bool:
        names = ("tokenizer.json", "tokenizer_config.json")
        return self.run.started() and all((self.run.tokenizer / name).is_file() for name in names)

    def start(self, recipe: Recipe, data: TrainingData, corpus: dict[str, Any]) -> None:
        """Write the run's first files or, if they are there, compare them. Hold the lock first."""
        if self.run.started():
            # Another process may have come and gone while the text was prepared.
            self.require_same_run()
            self.run.require_same(self._comparable(self.stored_recipe()), self._comparable(recipe))
            self.require_same_text(data.corpus)
            self._require_same_tokens(data)
            self.update_paths()
            if "input_fingerprints" not in self.run.record():  # it is a run of the first release
                self.run.update(**self._inputs())
        else:
            asked = {} if self.sizes == [recipe] else {"asked": dump(self.asked)}
            self.run.start(
                dump(recipe),
                corpus={"fingerprint": self.corpus_fingerprint, **corpus},
                recipe_version=RECIPE_VERSION,
                recipe_fingerprint=_recipe_fingerprint(dump(recipe), asked.get("asked")),
                tokens_fingerprint=_tokens_fingerprint(data),
                **self._inputs(),
                **asked,
            )
        data.tokenizer.save(self.run.tokenizer)

    def _inputs(self) -> dict[str, Any]:
        """Return the entries of `run.json` that say what the run learns from, beside its corpus."""
        sources = ancestors(self.asked.init, self.asked.distill.teachers)
        return {
            "input_fingerprints": self.input_fingerprints,
            "ancestors": list(map(asdict, dict.fromkeys(sources))),
            "folder": self._folder(),
        }

    def _folder(self) -> str | None:
        """Return where the run is, if its recipe has paths that may move along with it."""
        return str(self.run.folder.resolve()) if paths_of(dump(self.asked)) else None

    def update_paths(self) -> None:
        """Write the command's paths into the stored recipe, if its inputs have been moved."""
        stored, paths = read_recipe(self.run.recipe), paths_of(dump(self.asked))
        if paths != paths_of(stored):
            self.run.store_recipe(with_changes(stored, paths))
        if self.run.record().get("folder") not in (None, valid_unicode(self._folder())):
            self.run.update(folder=self._folder())

    def time_budget(self, recipe: Recipe, data: TrainingData) -> TimeBudget | None:
        """Return what keeps the run to `--minutes`, if its number of steps is free to change.

        It is not under a track, whose limits were checked for the steps as first planned.
        """
        minutes = self.asked.train.minutes
        if not (minutes and data.sampler.is_open_ended) or recipe.train.track:
            return None

        def store(schedule: Schedule) -> None:
            # The other values must stay as they were written, since the run keeps a hash of them.
            earlier = list(map(list, schedule.earlier_plans))
            plans = {"train.steps": schedule.steps, "train.earlier_plans": earlier}
            self.run.store_recipe(with_changes(read_recipe(self.run.recipe), plans))

        return TimeBudget(60 * minutes, store)

    def has_whole_export(self) -> bool:
        """Say whether a finished run's `model/` is as written. If not, it must be repairable."""
        record = self.run.record()
        try:
            if "export_fingerprint" not in record:  # the first release stored none
                load(self.run.folder)
                return True
            if model_fingerprint(self.run.model) == record["export_fingerprint"]:
                return True
        except InputError:
            pass
        state = "damaged or changed" if self.run.model.exists() else "missing"
        last = Checkpoints(self.run.checkpoints).load()
        if (last["tally"]["steps"] if last else 0) != record["totals"]["steps"]:
            raise InputError(
                f"{self.run.model} is {state}, and the run's last checkpoint is gone, so it cannot "
                "be exported again. Restore either one, or train again into a new --out."
            )
        say(f"{self.run.model} is {state}. Exporting it again.")
        return False

    def export(self, model: LanguageModel) -> None:
        """Write `model/` and, for a model that learns to mix its layers, the mixing weights."""
        if self.run.finished() and self.run.model.exists():  # it may hold a user's own edits
            names = (self.run.folder / f"model-replaced-{number}" for number in count(1))
            kept = self.run.model.rename(next(name for name in names if not name.exists()))
            say(f"The earlier {self.run.model} is now {kept}.")
        export(model, self.run.model, self._card(model, []))
        self.run.update(export_fingerprint=model_fingerprint(self.run.model))
        cells = [
            [reader, source, weight]
            for reader, weights in enumerate(model.layer_weights(), 1)
            for source, weight in enumerate(weights)
            if not math.isnan(weight)
        ]
        if cells:
            table = format_csv([["reader", "source", "weight"], *cells])
            write_bytes(self.run.results / "layer_weights.csv", table.encode())

    def describe_model(self, model: LanguageModel, store: TokenStore) -> None:
        """Record the model's size, samples and fit to each source, and the sentences it read."""
        model.backbone.eval()
        fits = source_fits(store, model, self.asked.train.held_out_tokens)
        self.run.update(
            sources=list(map(asdict, fits)),
            size={"parameters": model.parameters, "vocabulary": model.vocabulary.size},
            samples=samples(model, store.corpus.held_out_sentences()),
        )
        earlier = [remembered_sentences(Path(self.asked.init))] if self.asked.init else []
        hashes = np.unique(np.concatenate([sentence_hashes(store.corpus), *earlier]))
        write_bytes(self.run.sentence_hashes, hashes.astype("<u8").tobytes())

    def add_results_to_card(self, model: LanguageModel, results: Sequence[TaskResult]) -> None:
        """Put the scores in the exported model's card."""
        if results:
            self.run.update_card(self._card(model, []), self._card(model, results))

    def _card(self, model: LanguageModel, results: Sequence[TaskResult]) -> str:
        return model_card(model, dump(self.stored_recipe()), self.run.record(), results)


def remembered_sentences(model: Path) -> Hashes:
    """Return the `sentence_hashes` of all that a run has read. Other models have none."""
    run = Run.containing(model)
    stored = run.sentence_hashes.read_bytes() if run and run.sentence_hashes.is_file() else b""
    return np.frombuffer(stored, "<u8", len(stored) // 8)


def _recipe_fingerprint(values: Mapping[str, Any], asked: Mapping[str, Any] | None) -> str:
    """Hash a stored recipe's values, apart from those that may change while the run goes on."""
    free = {*PATH_KEYS, *(f"train.{name}" for name in RESUMABLE_SETTINGS)}
    if flatten(asked or {}).get("train.minutes"):
        free |= {"train.steps", "train.earlier_plans"}
    return value_fingerprint({k: v for k, v in flatten(values).items() if k not in free})


def _tokens_fingerprint(data: TrainingData) -> str:
    """Hash what the tokenizer does, and not its file, whose form changes with its library."""
    tokenizer, ids = data.tokenizer, hashlib.sha256(data.sampler.inputs.store.ids.data).hexdigest()
    return value_fingerprint([tokenizer.backend.get_vocab(), tokenizer.roles, tokenizer.frame, ids])


def describe_corpus(
    sources: Sequence[Source], data: TrainingData, suites: Sequence[Suite]
) -> dict[str, Any]:
    """Return the `corpus` entry of `run.json`, and warn of test items that are in the text."""
    corpus = data.corpus
    overlap = find_overlap(corpus, {suite.name: suite.item_texts() for suite in suites})
    for each in overlap:
        if each.found:
            say(f"Warning: {each}")
    return {
        "text_fingerprint": corpus.fingerprint,
        "files": [file.name for file in files_of(sources)],
        **corpus.summary,
        "tokens": len(data.sampler.inputs.store.ids),
        "treebank_words": data.classes.treebank_words if data.classes else 0,
        "english_words": (adjusted := english_words(corpus)),
        "word_weight": adjusted / int(corpus.words.sum()),
        "changes": corpus.changes,
        "overlap": list(map(vars, overlap)),
        "rewritten": corpus.rewritten,
    }


class PretrainingCallback:
    """Exports milestones, reranks a curriculum's inputs, and scores suites every so many words."""

    def __init__(
        self,
        run: Run,
        recipe: Recipe,
        learner: Learner | CurriculumLearner,
        data: TrainingData,
        suites: Sequence[Suite],
        eval_every: int | None,
    ) -> None:
        self.run, self.recipe, self.model, self.corpus = run, recipe, learner.model, data.corpus
        self.suites, self.eval_every = suites, eval_every
        weight = word_weight(recipe.train, data.corpus)
        self.milestones = {name: math.ceil(name / weight) for name in milestones(recipe.train)}
        self.reranker = learner.reranker if isinstance(learner, CurriculumLearner) else None

    def is_due(self, seen: range, state: TrainingState) -> bool:
        if self.reranker and self.reranker.is_due(state.steps):
            return True
        return self._scores_are_due(seen) or any(n in seen for n in self.milestones.values())

    def on_step_end(self, seen: range, state: TrainingState) -> dict[str, float]:
        for name, words in self.milestones.items():
            if words in seen and is_main_process():
                self.save_milestone(name, state)
        if self.reranker and self.reranker.is_due(state.steps):
            self.reranker.refresh()
        suites = self.suites if self._scores_are_due(seen) else ()
        return {suite.name: suite.run(Scorer.of(self.model))[0].score for suite in suites}

    def _scores_are_due(self, seen: range) -> bool:
        every = self.eval_every
        return every is not None and (seen.stop - 1) // every > (seen.start - 1) // every

    def save_milestone(self, words: int, state: TrainingState) -> None:
        # The age-of-acquisition suite takes its contexts from these sentences.
        if not self.run.held_out_text.exists():
            text = "".join(f"{sentence}\n" for sentence in self.corpus.held_out_sentences())
            write_bytes(self.run.held_out_text, text.encode())
        record = {**self.run.record(), "totals": {**state.totals(), "held_out_loss": None}}
        card = model_card(self.model, dump(self.recipe), record, [])
        export(self.model, self.run.milestone(words), card)
