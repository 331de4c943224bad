"""The one place that decides the device, the precision, compiling and the sizes of chunks."""

import ctypes
import platform
from dataclasses import dataclass
from statistics import median_high
from typing import Any, NamedTuple

import torch
from torch import nn

from firstwords.core.errors import InputError, suggestion
from firstwords.core.torchrun import local_rank, world_size
from firstwords.models.linear import cpu_features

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
MIN_BF16_WIDTH = 128
# A CPU's cache holds more tokens of a model that is narrower than this.
NARROW_BELOW, NARROW_MICRO_BATCH_TOKENS = 256, 2200
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Runtime:
    """How a run computes on this machine. It is resolved once, and recorded in `run.json`."""

    device: torch.device
    bf16: bool
    compiled: bool
    micro_batch_tokens: int

    @classmethod
    def resolve(
        cls,
        settings: TrainSettings,
        device: torch.device,
        learner: nn.Module,
        can_compile: bool = False,
    ) -> "Runtime":
        """Settle every `auto` in the settings, for this device and the learner's width."""
        matrices = (p for p in learner.parameters() if p.requires_grad and p.ndim == 2)
        width = median_high(min(matrix.shape) for matrix in matrices)
        tokens = CHUNK_SIZES[device.type].micro_batch_tokens
        if device.type == "cpu" and width < NARROW_BELOW:
            tokens = NARROW_MICRO_BATCH_TOKENS
        bf16 = uses_bf16(settings.precision, device, width)
        compiled = can_compile and wants_compiling(settings, device)
        return cls(device, bf16, compiled, settings.micro_batch_tokens or tokens)

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def to_dict(self) -> dict[str, Any]:
        """Return the entries for `run.json`."""
        where = {"device": self.device.type, "precision": self.precision, "processes": world_size()}
        return {**where, "compiled": self.compiled, "micro_batch_tokens": self.micro_batch_tokens}

    def __str__(self) -> str:
        processes = f", in {world_size()} processes" if world_size() > 1 else ""
        return f"on {self.device.type}, in {self.precision}{processes}"


def choose_device(name: str | None = None) -> torch.device:
    """Return the named device, or else the fastest one present, set up for this process."""
    has_mps = torch.backends.mps.is_available()
    present = {"cuda": torch.cuda.is_available(), "mps": has_mps, "cpu": True}
    chosen = name or next(kind for kind, found in present.items() if found)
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


def is_bf16_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise a failed allocation. Only CUDA has an exception class for it."""
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    says_so = any(sign in str(error) for sign in signs)
    return says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _keep_freed_memory() -> None:
    """Stop glibc from returning large blocks, which every step would then fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
