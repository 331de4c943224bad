"""The objectives that `objective.kind` can name."""

from ..settings import Kinds
from .masked import Masked
from .objective import Objective

OBJECTIVES = Kinds(Objective, {"masked": Masked})
