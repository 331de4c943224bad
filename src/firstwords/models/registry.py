"""The architectures that `model.kind` can name, and the kernels that some of them have."""

from torch import nn

from firstwords.core.settings import Registry

from .backbone import Architecture
from .boot_bert import BootBert
from .gpt import Gpt2, Opt
from .layer_weighting import ElcBert, GptBert
from .llama import Llama
from .lstm import Lstm
from .ltg import LtgBert
from .ngram import Ngram
from .roberta import Bert, PreNormRoberta, Roberta, XlmRoberta
from .sprint import Sprint, SprintBackbone
from .t5 import T5

ARCHITECTURES: Registry[Architecture] = Registry(
    Architecture,
    {
        "roberta": Roberta,
        "roberta-pre-norm": PreNormRoberta,
        "xlm-roberta": XlmRoberta,
        "bert": Bert,
        "ltg-bert": LtgBert,
        "elc-bert": ElcBert,
        "gpt-bert": GptBert,
        "boot-bert": BootBert,
        "gpt2": Gpt2,
        "opt": Opt,
        "llama": Llama,
        "t5": T5,
        "sprint": Sprint,
        "lstm": Lstm,
        "ngram": Ngram,
    },
)


def use_kernels(module: nn.Module) -> None:
    """Make each backbone in `module` that has compiled CPU kernels use them whenever it trains."""
    for backbone in module.modules():
        if type(backbone) is SprintBackbone:
            from .fused import FusedOps  # numba takes a while to import

            backbone.training_ops = FusedOps
