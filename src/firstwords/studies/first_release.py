"""Checks a stage that the first release finished, and so has no fingerprint, by its own record."""

from pathlib import Path
from typing import Any

from firstwords.api.finetune import AdaptSpec, FinetuneSpec
from firstwords.api.prepare import PrepareSpec
from firstwords.api.spec import StageSpec
from firstwords.api.train import TrainSpec
from firstwords.core.files import read_json_as
from firstwords.core.runs import Run
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import SUMMARY


def contradicts_its_record(spec: StageSpec[Any]) -> bool:
    """Say whether a stage's inputs now give other text or training items than it recorded.

    Its id covers the files that the stage names. This adds what a function selects, the text that
    is added to it and a named task's training files. Nothing recorded a user's own model's code.
    """
    if isinstance(spec, FinetuneSpec):
        runs = (Run(file.parent).record() for file in spec.out.rglob("run.json"))
        stored = {run["data"]["fingerprint"] for run in runs if run.get("kind") == "finetune"}
        return stored != {data.fingerprint for data in spec.data}
    if isinstance(spec, AdaptSpec):
        stored_text = Path(spec.training.corpus[0])
        text = "\n\n".join(data.training_text() for data in spec.task.data)
        return stored_text.is_file() and stored_text.read_bytes() != text.encode()
    if isinstance(spec, TrainSpec) and _selects_text(spec.recipe.corpus):
        now = build_corpus(spec.sources, spec.recipe.corpus).fingerprint
        return now != spec.out.record()["corpus"]["text_fingerprint"]
    if isinstance(spec, PrepareSpec) and _selects_text(spec.settings):
        settings = spec.settings
        sources = spec.workspace.sources(spec.corpus, settings.by_age, settings.reading_version)
        corpus = build_corpus(sources, settings)
        counts = read_json_as(spec.out / SUMMARY, dict[str, Any])
        return any(counts.get(unit) != corpus.summary[unit] for unit in ("words", "sentences"))
    return False


def _selects_text(settings: CorpusSettings) -> bool:
    return bool(settings.remove_if or settings.add_from)
