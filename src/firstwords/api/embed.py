"""`firstwords.embed`: vectors of sentences or words, from any of a model's layers."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from firstwords.core.console import progress
from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import open_atomically, write_bytes
from firstwords.core.locations import StrPath
from firstwords.core.settings import comma_separated
from firstwords.core.tables.write import check_writable, write_table
from firstwords.evaluation.embedding import choose_layers, mean_states
from firstwords.evaluation.run import Model, open_scorer
from firstwords.evaluation.scoring.scorer import ScoredText
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.scoring.stimulus import continuation
from firstwords.evaluation.scoring.stimulus_files import StimulusRow, Texts, read_stimuli
from firstwords.results.scores import Embeddings, merge_columns

from .spec import Spec

LEVELS, SUFFIXES = ("sentence", "word"), (".npy", ".safetensors")
_WORD = re.compile(r"\S+")


def embed(
    model: Model,
    texts: Texts | None,
    *,
    by: str = "sentence",
    layers: int | str | Sequence[int] = "last",
    out: StrPath | None = None,
    column: str | None = None,
    prefix_column: str | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Embeddings:
    """Compute a vector for each sentence, or for each word in its sentence.

    A vector is the mean of the hidden states at the text's own tokens.

    Args:
        model: A run, a Hugging Face folder, a Hub id, or a model from `load`.
        texts: The texts, as in `score`. A table's other columns are passed through to the rows.
        by: `sentence` or `word`.
        layers: A layer's number, a list of them, `"last"` or `"all"`. 0 is the embeddings.
        out: A `.npy` or `.safetensors` file for the vectors. The rows go to a `.csv` beside it.
        column: The table's column of texts. Default: `text` or `sentence`.
        prefix_column: The table's column with each text's context. Default: `prefix`.
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        encoding: The encoding of the file.
        trust_remote_code: Allow Python code that came with the model to run.

    Returns:
        A list with a row for each sentence or word, whose `vectors` are in the same order.

    Examples:
        >>> words = firstwords.embed("runs/a", "the dog sleeps", by="word", layers=[0, -1])
        >>> [row["word"] for row in words], words.vectors.shape[:2]
        (['the', 'dog', 'sleeps'], (3, 2))
    """
    written = [str(layers)] if isinstance(layers, int | str) else list(map(str, layers))
    names = ["-1" if name.lower() == "last" else name for name in comma_separated(written)]
    is_all = [name.lower() for name in names] == ["all"]
    if not (is_all or (names and all(re.fullmatch(r"-?\d{1,6}", name) for name in names))):
        raise InputError(f"--layers is {','.join(names)}. Give numbers, such as 0,4,-1, or all.")
    spec = EmbedSpec(
        model=model,
        source=Path(texts).expanduser() if isinstance(texts, os.PathLike) else None,
        items=read_stimuli(texts, column, prefix_column, encoding),
        by=by,
        layers=None if is_all else list(map(int, names)),
        is_one_layer=isinstance(layers, int | str) and len(names) == 1 and not is_all,
        out=Path(out).expanduser() if out else None,
        device=device,
        trust_remote_code=trust_remote_code,
    )
    return spec.check_and_run()


@dataclass(frozen=True, kw_only=True)
class EmbedSpec(Spec[Embeddings]):
    """A call of `embed`. `layers` is None for all."""

    model: Model
    source: Path | None
    items: Sequence[StimulusRow]
    by: str
    layers: list[int] | None
    is_one_layer: bool
    out: Path | None
    device: str | None
    trust_remote_code: bool

    def check(self) -> None:
        if self.by not in LEVELS:
            raise InputError(f"--by is {self.by}. {suggestion(self.by, LEVELS)}")
        if not self.items:
            raise InputError("There is no text to embed. Give one or more.")
        if not self.out:
            return
        check_writable(self.out, self.source, SUFFIXES)
        table = self.out.with_suffix(".csv")
        is_ours = any(self.out.with_suffix(suffix).exists() for suffix in SUFFIXES)
        if table.exists() and (not is_ours or (self.source and table.samefile(self.source))):
            raise InputError(f"The rows would replace {table}. Give --out another name.")

    def run(self) -> Embeddings:
        scorer = open_scorer(self.model, Scoring(), self.device, self.trust_remote_code)
        stimuli = [continuation(each.text, each.prefix, each.place) for each, _ in self.items]
        rows = Embeddings()
        rows.layers, parts = choose_layers(scorer, self.layers), []
        scorer.check(stimuli)
        means = zip(self.items, mean_states(scorer, stimuli, rows.layers, self._spans), strict=True)
        with progress("Embedding", len(stimuli)) as advance:
            for item, ((stimulus, columns), (text, vectors)) in enumerate(means, 1):
                own = [{"item": item, "text": stimulus.text}]
                if self.by == "word":
                    words = enumerate(_WORD.findall(text.text, text.start), 1)
                    own = [{"item": item, "position": n, "word": word} for n, word in words]
                rows += (merge_columns(row, columns) for row in own)
                parts.append(vectors)
                advance(item, "")
        stacked = np.concatenate(parts)  # [rows, layers, D]
        rows.vectors = stacked[:, 0] if self.is_one_layer else stacked
        if self.out and self.out.suffix.lower() == ".npy":
            with open_atomically(self.out) as file:
                np.save(file, rows.vectors)
        elif self.out:
            tensors = {f"layer_{n}": stacked[:, i].copy() for i, n in enumerate(rows.layers)}
            write_bytes(self.out, safetensors.numpy.save(tensors))
        if self.out:
            write_table(self.out.with_suffix(".csv"), rows)
        return rows

    def _spans(self, text: ScoredText) -> list[range]:
        if self.by == "sentence":
            return text.spans([len(text.text)])
        return text.spans([word.end() for word in _WORD.finditer(text.text, text.start)])
