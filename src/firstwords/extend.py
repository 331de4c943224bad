"""The public base classes for your own architectures, objectives, maskings and curricula.

Subclass `Architecture`, `Objective`, `Masking` or `EasiestFirst`, and name your class in a recipe
as `my_module:MyClass`. The other names are the types that their methods take and return.
"""

from .models.attention import Attention
from .models.backbone import Architecture, Backbone, Vocabulary
from .models.dropout import Dropout
from .models.examples import Examples
from .models.language_model import LanguageModel
from .models.linear import Linear
from .models.rows import Rows
from .pretraining.curricula.easiest_first import EasiestFirst
from .pretraining.objectives.language_modeling import Causal, Masked
from .pretraining.objectives.masking import Masking
from .pretraining.objectives.objective import Learner, Objective
from .text.batches.inputs import Batch, Inputs

__all__ = [
    "Architecture",
    "Attention",
    "Backbone",
    "Batch",
    "Causal",
    "Dropout",
    "EasiestFirst",
    "Examples",
    "Inputs",
    "LanguageModel",
    "Learner",
    "Linear",
    "Masked",
    "Masking",
    "Objective",
    "Rows",
    "Vocabulary",
]
