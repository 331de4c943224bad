"""The architectures that `model.kind` can name."""

from ..settings import Kinds
from .backbone import Architecture
from .roberta import Roberta

ARCHITECTURES = Kinds(Architecture, {"roberta": Roberta})
