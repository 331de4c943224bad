"""The objectives that `objective.kind` can name."""

from firstwords.core.settings import Kinds

from .causal import Causal
from .hybrid import Hybrid
from .latent_bootstrap import Bootstrap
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
