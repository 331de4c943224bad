"""This process's rank and the world size, read from the variables that `torchrun` sets."""

import os


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if world_size() > 1 else 0


def is_main_process() -> bool:
    """Say whether this is rank 0, the only process that writes files and prints."""
    return rank() == 0
