"""The architectures that `model.kind` can name."""

from firstwords.core.settings import Registry

from .backbone import Architecture
from .boot_bert import BootBert
from .gpt import Gpt2, Opt
from .layer_weighting import ElcBert, GptBert
from .llama import Llama
from .ltg import LtgBert
from .roberta import PreNormRoberta, Roberta
from .sprint import Sprint
from .t5 import T5

ARCHITECTURES: Registry[Architecture] = Registry(
    Architecture,
    {
        "roberta": Roberta,
        "roberta-pre-norm": PreNormRoberta,
        "ltg-bert": LtgBert,
        "elc-bert": ElcBert,
        "gpt-bert": GptBert,
        "boot-bert": BootBert,
        "gpt2": Gpt2,
        "opt": Opt,
        "llama": Llama,
        "t5": T5,
        "sprint": Sprint,
    },
)
