"""Two classical baselines for `tuned_heads.py`: a feature CRF, and logistic regression on TF-IDF.

They need `make .venv/baselines/installed`, and that folder in `PYTHONPATH`.
"""

import re
import tempfile
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pycrfsuite
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from firstwords.finetuning.data import TaskData
from firstwords.models.words import folded

Predict = Callable[[Sequence[Any]], list[Any]]
# The regression's kind of term and its inverse penalty are chosen on dev data.
TERMS = ({"ngram_range": (1, 2)}, {"analyzer": "char_wb", "ngram_range": (2, 5)})
PENALTIES = (1, 10, 100)


def score(data: TaskData, items: Sequence[Any], predict: Predict) -> float:
    return data.task.score_predictions(items, predict(items)).score(np.ones(len(items)))


def word_features(word: str) -> dict[str, str]:
    signs = "".join(unicodedata.category(c) if c.isalnum() else c for c in word)
    plain = folded(word)
    features = {"word": word.lower(), "plain": plain, "shape": re.sub(r"(..)\1+", r"\1", signs)}
    for n in range(1, 5):
        features |= {f"prefix{n}": word[:n], f"suffix{n}": plain[-n:]}
        features |= {f"gram {plain[i : i + n]}": "" for i in range(len(plain) - n + 1) if n > 2}
    return features


def sentence_features(words: Sequence[str]) -> list[dict[str, str]]:
    """A word's own features, and a few of those of the words up to two places away."""
    own = list(map(word_features, words))
    return [
        features
        | {
            f"{name}{offset:+}": own[n + offset][name] if 0 <= n + offset < len(own) else ""
            for offset in (-2, -1, 1, 2)
            for name in ("plain", "shape", "prefix2", "suffix3")
        }
        for n, features in enumerate(own)
    ]


def feature_crf(data: TaskData) -> Predict:
    trainer = pycrfsuite.Trainer(
        params={"c1": 0.05, "c2": 0.1, "max_iterations": 100}, verbose=False
    )
    for item in data.train.items:
        trainer.append(sentence_features(item.words), item.tags)
    tagger = pycrfsuite.Tagger()
    with tempfile.NamedTemporaryFile() as file:
        trainer.train(file.name)
        tagger.open(file.name)
    return lambda items: [tagger.tag(sentence_features(item.words)) for item in items]


def tfidf_regression(data: TaskData) -> Predict:
    """A pair is given as its two texts' vectors, their product and their difference."""
    train, candidates = data.train.items, []
    labels = [data.task.labels.index(item.label) for item in train]
    for terms in TERMS:
        vectorizer = TfidfVectorizer(sublinear_tf=True, **terms)
        vectorizer.fit(text for item in train for text in item.texts)

        def vectors(items: Sequence[Any], vectorizer: Any = vectorizer) -> Any:
            by_text = zip(*(item.texts for item in items), strict=True)
            first, *rest = map(vectorizer.transform, by_text)
            parts = [
                part
                for other in rest
                for part in (other, first.multiply(other), abs(first - other))
            ]
            return hstack([first, *parts]).tocsr()

        features = vectors(train)
        for penalty in PENALTIES:
            model = LogisticRegression(C=penalty, max_iter=300).fit(features, labels)
            candidates.append(
                lambda items, m=model, v=vectors: [(int(n), 1.0) for n in m.predict(v(items))]
            )
    return max(candidates, key=lambda predict: score(data, data.dev.items, predict))
