"""The objectives that `objective.kind` can name."""

from firstwords.core.settings import Registry

from .language_modeling import Causal, Hybrid, Masked
from .latent_bootstrap import Bootstrap
from .objective import Objective
from .span_corruption import SpanCorruption

OBJECTIVES: Registry[Objective] = Registry(
    Objective,
    {
        "masked": Masked,
        "causal": Causal,
        "hybrid": Hybrid,
        "bootstrap": Bootstrap,
        "span-corruption": SpanCorruption,
    },
)
