"""This process's place among those that `torchrun` started."""

import os


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if process_count() > 1 else 0


def rank_on_node() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if process_count() > 1 else 0


def is_first_process() -> bool:
    """The one that writes and speaks for all."""
    return rank() == 0
