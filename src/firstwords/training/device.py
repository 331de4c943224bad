"""The one place that decides the device, the precision, compiling and the sizes of chunks."""

import ctypes
import platform
from contextlib import AbstractContextManager
from dataclasses import dataclass
from statistics import median_high
from typing import Any, NamedTuple

import loky
import torch
from torch import nn

from firstwords.core.errors import InputError, suggestion
from firstwords.core.torchrun import local_rank, world_size
from firstwords.models.linear import cpu_features, products_by

from .settings import TrainSettings


class ChunkSizes(NamedTuple):
    """How much a kind of device is given at once. These change speed, memory and rounding only."""

    micro_batch_tokens: int  # in a forward and backward pass
    inference_tokens: int  # in a forward pass without gradients
    task_tokens: int  # in one pass over a fine-tuning batch's windows
    logits: int  # elements of the [N, V] logits


CHUNK_SIZES = {
    "cpu": ChunkSizes(1024, 2048, 4096, 2**21),
    "mps": ChunkSizes(8192, 8192, 16384, 2**25),
    "cuda": ChunkSizes(32768, 32768, 65536, 2**27),
}
# In narrower models, casting costs a CPU more than the faster products save.
MIN_BF16_WIDTH, MIN_INT16_WIDTH = 128, 96
# A CPU's cache holds more tokens of a model that is narrower than this.
NARROW_BELOW, NARROW_MICRO_BATCH_TOKENS = 256, 2200
# A smaller part of a batch would spend much of its time on the weights and their gradients.
MIN_PART_TOKENS = 250
# Each worker needs two copies of the gradients, and large operators suit threads well enough.
MAX_SPLIT_PARAMETERS = 20_000_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Runtime:
    """How a run computes on this machine. It is resolved once, and recorded in `run.json`.

    Attributes:
        device: Where the model is.
        bf16: Whether products are computed in bf16.
        compiled: Whether the loss goes through `torch.compile`.
        micro_batch_tokens: The most tokens in one forward and backward pass.
        kernels: Whether our own CPU kernels are used, where a model has some.
        threads: How many of the CPU's cores the run may use.
        int16: Whether linear layers multiply in 16-bit integers during training.
        workers: Over how many of them the batch is split. With 1, PyTorch splits each operator.
    """

    device: torch.device
    bf16: bool
    compiled: bool
    micro_batch_tokens: int
    kernels: bool = False
    threads: int = 1
    workers: int = 1
    int16: bool = False

    @classmethod
    def resolve(
        cls,
        settings: TrainSettings,
        device: torch.device,
        learner: nn.Module,
        can_compile: bool = False,
        is_built_in: bool = False,
        splittable_tokens: float = 0,
    ) -> "Runtime":
        """Settle every `auto` in the settings, for this device and the learner's width.

        Args:
            settings: The run's settings.
            device: The device that was chosen.
            learner: The module to train.
            can_compile: Whether the learner has a loss for `torch.compile`.
            is_built_in: Whether it runs none of a user's code, which might keep state of its own.
            splittable_tokens: A typical step's tokens, if other processes can compute their loss.
        """
        matrices = (p for p in learner.parameters() if p.requires_grad and p.ndim == 2)
        width = median_high(min(matrix.shape) for matrix in matrices)
        tokens = CHUNK_SIZES[device.type].micro_batch_tokens
        if device.type == "cpu" and width < NARROW_BELOW:
            tokens = NARROW_MICRO_BATCH_TOKENS
        bf16 = uses_bf16(settings.precision, device, width)
        compiled = can_compile and wants_compiling(settings, device)
        is_own_cpu_code = device.type == "cpu" and is_built_in and not compiled
        kernels = is_own_cpu_code and settings.compile == "auto"
        # PyTorch counts physical cores or follows OMP_NUM_THREADS. loky knows a container's limit.
        threads, workers = settings.threads or min(torch.get_num_threads(), loky.cpu_count()), 1
        # Kernels give the tables sparse gradients, which this optimizer keeps so.
        is_sparse = kernels and settings.row_wise_lr_factor
        tables = {m.weight for m in learner.modules() if isinstance(m, nn.Embedding) and is_sparse}
        size = sum(p.numel() for p in learner.parameters() if p not in tables)
        is_small = size <= MAX_SPLIT_PARAMETERS
        if is_own_cpu_code and is_small and world_size() == 1:
            workers = max(min(threads, int(splittable_tokens // MIN_PART_TOKENS)), 1)
        tokens = settings.micro_batch_tokens or tokens
        # Its kernel uses one thread, so it pays only where PyTorch's would too.
        int16 = kernels and (workers > 1 or threads == 1) and int16_is_better(width)
        if settings.precision != "auto":
            int16 = settings.precision == "int16"
        if int16 and not (device.type == "cpu" and cpu_features().get("avx2") and not compiled):
            raise InputError("train.precision=int16 needs a CPU with AVX2, and no train.compile.")
        return cls(device, bf16, compiled, tokens, kernels, threads, workers, int16)

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "int16" if self.int16 else "fp32"

    def autocast(self) -> AbstractContextManager[Any]:
        """Return the context in which a forward pass takes this precision."""
        if self.int16:
            from firstwords.models.int16_linear import int16_linear  # numba takes a while to import

            return products_by(int16_linear)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def to_dict(self) -> dict[str, Any]:
        """Return the entries for `run.json`."""
        where = {"device": self.device.type, "precision": self.precision, "processes": world_size()}
        how = ("compiled", "micro_batch_tokens", "kernels", "threads", "workers")
        return where | {name: vars(self)[name] for name in how}

    def __str__(self) -> str:
        processes = f", in {world_size()} processes" if world_size() > 1 else ""
        return f"on {self.device.type}, in {self.precision}{processes}"


def choose_device(name: str | None = None) -> torch.device:
    """Return the named device, or else CUDA or the CPU, set up for this process.

    MPS must be asked for. It keeps a graph for each shape that it meets, which can fill the memory,
    and only pre-training can do with a few fixed shapes.
    """
    has_mps = torch.backends.mps.is_available()
    present = {"cuda": torch.cuda.is_available(), "mps": has_mps, "cpu": True}
    chosen = name or ("cuda" if present["cuda"] else "cpu")
    if chosen not in present:
        raise InputError(f"--device is {chosen}. {suggestion(chosen, present)}")
    if not present[chosen]:
        raise InputError(f"PyTorch finds no {chosen} device here. Leave --device out, or use cpu.")
    if chosen == "cpu":
        _keep_freed_memory()
    if chosen == "cuda" and world_size() > 1:
        if local_rank() >= torch.cuda.device_count():
            raise InputError(
                f"There are more processes than this machine's {torch.cuda.device_count()} GPUs. "
                "Start torchrun with --nproc-per-node gpu."
            )
        torch.cuda.set_device(local_rank())
    if chosen == "mps" and world_size() > 1:
        raise InputError("Several processes cannot share mps. Use one process, or --device cpu.")
    return torch.device(chosen)


def wants_compiling(settings: TrainSettings, device: torch.device) -> bool:
    """Resolve `compile`. `auto` compiles for CUDA, where launching kernels limits small models."""
    return device.type == "cuda" if settings.compile == "auto" else settings.compile


def uses_bf16(precision: str, device: torch.device, width: int) -> bool:
    """Resolve `precision`. `auto` takes bf16 only where it is native, as emulation is slower."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cpu":
        has = cpu_features().get
        # Intel's bf16 instructions gain nothing without its matrix units. Only AMD has SSE4a.
        is_native = bool(has("amx_bf16") or (has("avx512_bf16") and has("sse4a")))
        return is_native and width >= MIN_BF16_WIDTH
    return is_bf16_gpu(device)


def int16_is_better(width: int) -> bool:
    """Say whether this is AMD's Zen 3, the one kind of CPU on which the gain has been measured."""
    from llvmlite.binding import get_host_cpu_name

    return width >= MIN_INT16_WIDTH and get_host_cpu_name() == "znver3"


def is_bf16_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise a failed allocation. Only CUDA has an exception class for it."""
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    says_so = any(sign in str(error) for sign in signs)
    return says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)


def is_compiler_failure(error: BaseException) -> bool:
    """Recognise what `torch.compile` raises, without the seconds that importing it takes."""
    return type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))


def _keep_freed_memory() -> None:
    """Stop glibc from returning large blocks, which every step would then fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
