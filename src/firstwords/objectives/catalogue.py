"""The objectives that `objective.kind` can name."""

from ..settings import Kinds
from .bootstrap import Bootstrap
from .causal import Causal
from .hybrid import Hybrid
from .masked import Masked
from .objective import Objective
from .span_corruption import SpanCorruption

OBJECTIVES: Kinds[Objective] = Kinds(
    Objective,
    {
        "masked": Masked,
        "causal": Causal,
        "hybrid": Hybrid,
        "bootstrap": Bootstrap,
        "span-corruption": SpanCorruption,
    },
)
