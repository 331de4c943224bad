"""Chooses the device and the precision, and sets up the CPU's memory."""

import ctypes
import platform

import torch

from firstwords.core.errors import InputError, suggestion
from firstwords.core.torchrun import local_rank, world_size
from firstwords.models.linear import cpu_features

MICRO_BATCH_TOKENS = {"cpu": 1024, "mps": 8192, "cuda": 32768}
# In narrower models, converting costs a CPU more than the faster products save.
LEAST_BF16_WIDTH = 128
# A CPU's cache holds more tokens of a model that is narrower than this.
WIDE, NARROW_MICRO_BATCH_TOKENS = 256, 2200
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | None = None) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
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
                f"This machine has {torch.cuda.device_count()} GPUs, and more processes. "
                "Give torchrun --nproc-per-node gpu."
            )
        torch.cuda.set_device(local_rank())
    if chosen == "mps" and world_size() > 1:
        raise InputError("Processes cannot share work on mps. Use one, or --device cpu.")
    return torch.device(chosen)


def micro_batch_tokens(device: torch.device, width: int) -> int:
    is_narrow = device.type == "cpu" and width < WIDE
    return NARROW_MICRO_BATCH_TOKENS if is_narrow else MICRO_BATCH_TOKENS[device.type]


def uses_bf16(precision: str, device: torch.device, width: int) -> bool:
    """`auto` takes bf16 only where it is native: emulated, it is several times slower."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cpu":
        has = cpu_features().get
        # Intel's bf16 instructions gain nothing without its matrix units. Only AMD has SSE4a.
        return width >= LEAST_BF16_WIDTH and bool(
            has("amx_bf16") or (has("avx512_bf16") and has("sse4a"))
        )
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception class for it."""
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in signs
    )


def _keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and every step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
