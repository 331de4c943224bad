"""From a folder of text to a trained, evaluated, Hugging Face-ready small language model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import FirstwordsError, InputError
from .core.version import __version__
from .results.comparison import Comparison, Difference, Effect, StudyResult, StudyScore
from .results.result_table import ResultTable
from .results.scores import Embeddings, RegionScore, SentenceScore, TokenScore, WordScore
from .results.types import (
    Evaluation,
    FinetuneResult,
    Predictions,
    Submission,
    TaskResult,
    TrainResult,
)
from .text.corpus.summary import CorpusSummary, Overlap

if TYPE_CHECKING:
    from .api.compare import compare
    from .api.embed import embed
    from .api.evaluate import evaluate
    from .api.finetune import finetune
    from .api.generate import generate
    from .api.predict import predict
    from .api.prepare import prepare
    from .api.push import push
    from .api.report import report
    from .api.score import score
    from .api.submit import submit
    from .api.train import train
    from .hub.load import load
    from .studies.study import study

__all__ = [
    "Comparison",
    "CorpusSummary",
    "Difference",
    "Effect",
    "Embeddings",
    "Evaluation",
    "FinetuneResult",
    "FirstwordsError",
    "InputError",
    "Overlap",
    "Predictions",
    "RegionScore",
    "ResultTable",
    "SentenceScore",
    "StudyResult",
    "StudyScore",
    "Submission",
    "TaskResult",
    "TokenScore",
    "TrainResult",
    "WordScore",
    "__version__",
    "compare",
    "embed",
    "evaluate",
    "finetune",
    "generate",
    "load",
    "predict",
    "prepare",
    "push",
    "report",
    "score",
    "study",
    "submit",
    "train",
]

# The verb `name` is defined in `api/name.py`, except for these.
_VERB_MODULES = {"load": ".hub.load", "study": ".studies.study"}


def __getattr__(name: str) -> Any:
    """Import a verb on first use, because verbs need PyTorch, which takes seconds to import."""
    if name not in __all__:
        raise AttributeError(f"module 'firstwords' has no attribute {name!r}")
    return getattr(import_module(_VERB_MODULES.get(name, f".api.{name}"), __name__), name)


def __dir__() -> list[str]:
    return __all__
