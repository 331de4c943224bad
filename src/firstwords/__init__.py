"""From a folder of text to a trained, evaluated, Hugging Face-ready small language model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .comparison import Comparison, Difference, StudyResult, StudyScore
from .corpus.summary import CorpusSummary, Overlap
from .errors import FirstwordsError, InputError
from .results import (
    Evaluation,
    FinetuneResult,
    Predictions,
    SentenceScore,
    Submission,
    TaskResult,
    TokenScore,
    TrainResult,
    WordScore,
)
from .version import __version__

if TYPE_CHECKING:
    from .analysis.compare import compare
    from .hub.load import load
    from .hub.push import push
    from .pipeline.evaluate import evaluate
    from .pipeline.finetune import finetune
    from .pipeline.predict import predict
    from .pipeline.prepare import prepare
    from .pipeline.score import score
    from .pipeline.submit import submit
    from .pipeline.train import train
    from .reports.report import report
    from .studies.study import study

__all__ = [
    "Comparison",
    "CorpusSummary",
    "Difference",
    "Evaluation",
    "FinetuneResult",
    "FirstwordsError",
    "InputError",
    "Overlap",
    "Predictions",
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
    "evaluate",
    "finetune",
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

# The verbs need torch, which takes seconds to import, so each loads on first use.
_VERB_MODULES = {
    "compare": ".analysis.compare",
    "evaluate": ".pipeline.evaluate",
    "finetune": ".pipeline.finetune",
    "load": ".hub.load",
    "predict": ".pipeline.predict",
    "prepare": ".pipeline.prepare",
    "push": ".hub.push",
    "report": ".reports.report",
    "score": ".pipeline.score",
    "study": ".studies.study",
    "submit": ".pipeline.submit",
    "train": ".pipeline.train",
}


def __getattr__(name: str) -> Any:
    if name not in _VERB_MODULES:
        raise AttributeError(f"module 'firstwords' has no attribute {name!r}")
    return getattr(import_module(_VERB_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
