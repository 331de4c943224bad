"""The kinds of task."""

from typing import Any

from firstwords.core.settings import Registry

from .classify import BabyLmClassify, Classify
from .qa import Qa
from .srl import Srl
from .tag import Tag
from .task import Task

TASKS: Registry[Task[Any]] = Registry(
    Task,
    {"classify": Classify, "qa": Qa, "srl": Srl, "tag": Tag, "babylm-classify": BabyLmClassify},
)
