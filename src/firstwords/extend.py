"""What outside architectures, objectives, maskings and curricula build on. All of it is public."""

from .curricula.easiest_first import EasiestFirst
from .data.inputs import Batch, Inputs
from .models.attention import Attention
from .models.backbone import Architecture, Backbone, Vocabulary
from .models.dropout import Dropout
from .models.examples import Examples
from .models.language_model import LanguageModel
from .models.linear import Linear
from .models.rows import Rows
from .objectives.causal import Causal
from .objectives.masked import Masked
from .objectives.masking import Masking
from .objectives.objective import Learner, Objective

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
