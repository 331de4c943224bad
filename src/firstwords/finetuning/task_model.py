"""A network joined to a task's decoder, and how to create, save and load one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from firstwords.core.console import progress
from firstwords.core.errors import FirstwordsError, InputError, suggestion
from firstwords.core.files import atomic_replace, write_bytes
from firstwords.core.settings import build, dump, validate
from firstwords.hub.converter import Unsupported
from firstwords.hub.load import explain_load_errors, load_packed
from firstwords.hub.locate import model_config, model_fingerprint
from firstwords.hub.registry import EXPORT_FORMAT_VERSION, fine_tuned_head
from firstwords.models.examples import bucket_by_length
from firstwords.models.language_model import require_hidden_states
from firstwords.models.roberta import Bert, XlmRoberta
from firstwords.models.word_encoder import HeadShape
from firstwords.text.tokenizer.unknown import UnknownTokens
from firstwords.training.device import CHUNK_SIZES

from .features import Feature, FeatureEncoder, Features
from .networks import FallbackNetwork, Network, PackedNetwork
from .tasks.registry import TASKS
from .tasks.task import Name, Task
from .tuned_network import TunedNetwork
from .word_cutting import WordCutter

ITEMS_PER_CHUNK = 512
_DECODER_FILE = "decoder.safetensors"
_UNNAMED = {0: "LABEL_0", 1: "LABEL_1"}


class TaskModel(nn.Module):
    """A network and a task's decoder: all that is needed to train on items or to label them.

    Attributes:
        fingerprint: The hash of the stored model, if it was opened from a folder.
        changes: The task's settings that were given after training, by their names.
    """

    def __init__(self, task: Task[Any], network: Network) -> None:
        super().__init__()
        self.task, self.network, self.decoder = task, network, task.decoder(network.width)
        length = min(task.max_length, network.max_length)
        self.encoder = FeatureEncoder(network.tokenizer, length, network.causal)
        self.fingerprint = ""
        self.changes: Mapping[str, Any] = {}

    def forward(self, features: Features) -> Tensor:
        """Return these features' contribution to the mean loss of their whole batch."""
        return self.network.summed_loss(features, self.decoder) / features.total

    def features(self, items: Sequence[Any], counts: Counter[str]) -> Iterator[list[Feature]]:
        """Tokenize the items in chunks, to bound the memory that this takes."""
        for first in range(0, len(items), ITEMS_PER_CHUNK):
            yield self.task.features(items[first : first + ITEMS_PER_CHUNK], self.encoder, counts)

    def warn_of_unknown_tokens(self, items: Sequence[Any]) -> None:
        tokenizer = self.network.tokenizer
        if tokenizer.unknown_id is not None:
            tally = UnknownTokens(tokenizer)
            for item in items:
                for text, encoding in zip(item.texts, tokenizer.encode(item.texts), strict=True):
                    tally.add(item.place, text, encoding)
            tally.warn()

    def predict(self, items: Sequence[Any], counts: Counter[str], label: str = "") -> list[Any]:
        """Return a prediction for each item. `label` is the title of the progress bar."""
        predictions: list[Any] = []
        self.eval()
        with progress(label or "Labelling", len(items)) as advance:
            for features in self.features(items, counts):
                predictions += self._decode(Features.of(features))
                advance(len(predictions), "")
        return predictions

    @torch.no_grad()
    def _decode(self, features: Features) -> list[Any]:
        """Predict in batches of similar lengths, and restore the features' order."""
        found: dict[int, Any] = {}
        max_tokens = CHUNK_SIZES[self.network.device.type].inference_tokens
        for numbers in bucket_by_length(features.sizes, max_tokens):
            part = features.select(numbers)
            outputs = self.network(part.windows)
            if not outputs.isfinite().all():
                raise FirstwordsError(
                    "The model gives NaN or infinite scores, so its weights are broken. "
                    "Train it again with a lower train.lr."
                )
            found.update(zip(numbers, self.decoder.decode(outputs, part.members), strict=True))
        return [found[number] for number in range(len(features))]

    def save(self, folder: Path, card: str, cutter: WordCutter | None = None) -> None:
        """Write a Hugging Face folder, with any weights of the decoder in a file of their own."""
        task = {"kind": TASKS.name(self.task), **dump(self.task)}
        del task["reading_version"]  # that is the run's: new files are read by the newest rules
        with atomic_replace(folder) as partial:
            metadata = {"format_version": EXPORT_FORMAT_VERSION, "task": task}
            if cutter:
                metadata["word_cutting"] = dump(cutter)
            self.network.save(partial, self.task.labels, metadata)
            write_bytes(partial / "README.md", card.encode())
            if weights := {name: w.cpu() for name, w in self.decoder.state_dict().items()}:
                write_bytes(partial / _DECODER_FILE, safetensors.torch.save(weights))


def stored_task(config: Mapping[str, Any]) -> Task[Any]:
    """Return a fine-tuned model's task, from our entry in its config or else from its head."""
    head = fine_tuned_head(config)
    if settings := dict(config.get("firstwords", {}).get("task", {})):
        kind = str(settings.pop("kind", "missing"))
        # `TASKS.find` would import a `module:Class`, which a stored model must not bring about.
        if kind not in TASKS.built_in:
            raise InputError(f"task.kind is {kind}. {suggestion(kind, TASKS.built_in)}")
        task = build(TASKS.built_in[kind], settings, "task.")
        if head != (task.head_type or kind):
            raise InputError(f"task.kind is {kind}, which does not fit its architectures.")
    else:
        cls = next(cls for cls in TASKS.built_in.values() if cls.head_type == head)
        names = validate(dict[int, Name], config.get("id2label") or _UNNAMED, "id2label")
        labels = [names[number] for number in sorted(names)]
        task = cls(labels=() if cls.head_type == "QuestionAnswering" else tuple(labels))
    if bool(task.labels) != bool(task.label_limits[1]):
        raise InputError(f"task.labels has {len(task.labels)} labels, which does not fit its kind.")
    return task


def new_task_model(
    folder: Path, config: Mapping[str, Any], task: Task[Any], trusted: bool
) -> TaskModel:
    """Put a head on a pre-trained model, initialized from PyTorch's global generator.

    If the model already has a head for the same labels, that one is kept.
    """
    with explain_load_errors(folder):
        has_head = _has_same_head(config, task)
        network = _try_packed(folder, config, task, trusted, has_head)
        if network and has_head:
            network.load_head(folder)
        elif network:
            network.load_pooler(folder)
        return TaskModel(
            task, network or FallbackNetwork(folder, task.head_type, task.labels, trusted)
        )


def _has_same_head(config: Mapping[str, Any], task: Task[Any]) -> bool:
    if task.head_type is None or fine_tuned_head(config) != task.head_type:
        return False
    stored = stored_task(config)
    if (stored.head, stored.labels) != (task.head, task.labels):
        return False
    return task.head == "published" or task.head_shape() == replace(
        stored.head_shape(), dropout=task.head_dropout
    )


def open_task_model(folder: Path, task: Task[Any], trusted: bool) -> TaskModel:
    """Load a fine-tuned model, without advancing the caller's random number generator."""
    config = model_config(folder)
    with explain_load_errors(folder), torch.random.fork_rng(devices=[]):
        # Heads that were trained elsewhere may expect other special tokens than ours.
        network = (
            _try_packed(folder, config, task, trusted, True) if "firstwords" in config else None
        )
        if network:
            network.load_head(folder)
        model = TaskModel(task, network or FallbackNetwork(folder, task.head_type, None, trusted))
        if model.decoder.state_dict():
            if not (folder / _DECODER_FILE).is_file():
                raise KeyError(_DECODER_FILE)
            model.decoder.load_state_dict(safetensors.torch.load_file(folder / _DECODER_FILE))
        model.fingerprint = model_fingerprint(folder)
        return model


def _try_packed(
    folder: Path, config: Mapping[str, Any], task: Task[Any], trusted: bool, has_head: bool
) -> PackedNetwork | None:
    """Load the model into our own backbone, or return None if it needs transformers.

    T5 always does, because its task classes run the decoder too. The first release's runs of BERT
    and XLM-R have transformers' names in their checkpoints.
    """
    kept_there = ("t5", "bert", "xlm-roberta") if task.reading_version == 1 else ("t5",)
    model = None
    if config.get("model_type") not in kept_there:
        with suppress(Unsupported):
            model = load_packed(folder, config, trusted, needs_lm_head=False)
    if task.head == "tuned" and (not model or isinstance(model.architecture, Bert | XlmRoberta)):
        raise InputError(
            f"The tuned heads do not fit a model of the type {config.get('model_type')}. Give "
            "--head published."
        )
    if not model:
        return None
    require_hidden_states(model.architecture, "fine-tuning")
    if task.head == "published":
        return PackedNetwork(model, task.head_type, len(task.labels) or 2)
    if not has_head:
        return TunedNetwork(model, task, None)
    shape = config["firstwords"]["tuned_head"]["shape"]
    return TunedNetwork(model, task, build(HeadShape, shape, "tuned_head.shape."))
