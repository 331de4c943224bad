"""Named tasks, such as QAMR or RTE: their published settings and where to find their files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.downloads.fetch import locate_or_fetch
from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import StrPath, data_folders

Settings = Mapping[str, Any]

# Yang et al. (2023).
_QA = {"task.kind": "qa", "task.max_length": 120, "train.lr": 2e-4, "train.epochs": 10}
_QASRL = {**_QA, "train.epochs": 3}
# Zhang et al. (2022).
_CRF = {"task.kind": "srl", "train.betas": [0.9, 0.9], "train.clip": 5.0, "train.warmup_share": 0.1}
_SRL = {**_CRF, "train.lr": 2e-4, "train.epochs": 10}
_BABYLM_2023 = {
    "task.kind": "classify",
    "task.max_length": 128,
    "train.lr": 5e-5,
    "train.batch_size": 64,
    "train.epochs": 10,
    "train.weight_decay": 0.0,
}
_BABYLM_2025 = {
    "task.kind": "classify",
    "train.lr": 3e-5,
    "train.batch_size": 32,
    "train.epochs": 10,
    "train.schedule": "cosine",
    "train.warmup_share": 0.06,
    "train.final_lr_share": 0.1,
    "train.clip": None,
}
_LONG = {**_BABYLM_2025, "train.batch_size": 16}
_ENTAILS, _TRUE = "entailment,not_entailment", "false,true"

# For users' own files. These are our choice, and the learning rate follows the model's width.
KINDS: dict[str, Settings] = {
    "qa": {"task.kind": "qa", "task.max_length": 384, "train.warmup_share": 0.06},
    "srl": _CRF,
    "classify": {"task.kind": "classify", "train.warmup_share": 0.06},
    "tag": {"task.kind": "tag", "train.warmup_share": 0.06},
}


class NamedTask(NamedTuple):
    """A benchmark's settings, and glob patterns for its files in the first of `folders` found."""

    settings: Settings
    folders: Sequence[str]
    train: Sequence[str]
    dev: Sequence[str]
    tests: Mapping[str, Sequence[str]]


class TaskSetup(NamedTuple):
    """A task's settings and files. `caveat` says how they differ from the published setup."""

    name: str
    settings: Settings
    train: Path
    dev: Path | None
    tests: Mapping[str, Path]
    caveat: str = ""


def _splits(name: str, settings: Settings, folders: Sequence[str], *patterns: str) -> NamedTask:
    """Describe a task whose files differ only by train, dev or test in place of `{}`."""
    train, dev, test = ([p.format(part) for p in patterns] for part in ("train", "dev", "test"))
    return NamedTask(settings, folders, train, dev, {name: test})


def _glue(original: str, settings: Settings, labels: str, metric: str = "accuracy") -> NamedTask:
    """Describe a (Super)GLUE task, tested on its validation set since test labels are secret."""
    name = original.lower().replace("-", "")
    train = [f"{name}.train.jsonl", f"{original}/train.tsv", f"{original}/train.jsonl"]
    originals = [f"{original}/{file}" for file in ("dev.tsv", "dev_matched.tsv", "val.jsonl")]
    tests = {name: [f"{name}.valid.jsonl", *originals]}
    if name == "mnli":
        tests["mnli-mm"] = ["mnli-mm.valid.jsonl", "MNLI/dev_mismatched.tsv"]
    settings = {**settings, "task.labels": labels, "task.metric": metric}
    return NamedTask(settings, ("glue_filtered", "glue", "glue_original"), train, (), tests)


GLUE = {
    "cola": _glue("CoLA", _BABYLM_2023, "unacceptable,acceptable", "mcc"),
    "sst2": _glue("SST-2", _BABYLM_2023, "negative,positive"),
    "mrpc": _glue("MRPC", _BABYLM_2025, "not_equivalent,equivalent", "f1"),
    "qqp": _glue("QQP", _BABYLM_2025, "not_duplicate,duplicate", "f1"),
    "mnli": _glue("MNLI", _BABYLM_2025, "entailment,neutral,contradiction"),
    "qnli": _glue("QNLI", _BABYLM_2023, _ENTAILS),
    "rte": _glue("RTE", _BABYLM_2025, _ENTAILS),
    "boolq": _glue("BoolQ", _LONG, _TRUE),
    "multirc": _glue("MultiRC", _LONG, _TRUE),
    "wsc": _glue("WSC", {**_BABYLM_2025, "train.epochs": 30}, _TRUE),
}
NAMED = {
    "qamr": _splits("qamr", _QA, ["qamr"], "filtered/{}.tsv", "data/filtered/{}.tsv"),
    "qasrl": _splits("qasrl", _QASRL, ["qasrl_bank", "qasrl"], "**/orig/{}.jsonl*"),
    "qasrl_2015": _splits("qasrl_2015", _QA, ["qasrl_2015"], "wiki1.{}.qa"),
    "propbank_ewt": _splits("propbank_ewt", _SRL, ["propbank_ewt"], "{}.gold_conll"),
    "ontonotes": _splits("ontonotes", _SRL, ["ontonotes"], "{}*/", "data/{}*/", "v*/data/{}*/"),
    "pos": _splits("pos", KINDS["tag"], ["ud_english_ewt"], "*-{}.conllu"),
    **GLUE,
}
_MSGS = {**_BABYLM_2023, "task.metric": "bias"}
_DROPPED_IN_2025 = ("cola", "sst2", "qnli")
SUITES = ("glue", "msgs")


def settings_of(name: str) -> Settings:
    """Return the recipe settings of a kind of task or of a named task."""
    known = {**KINDS, "msgs": _MSGS, **{key: named.settings for key, named in NAMED.items()}}
    if name == "glue":
        raise InputError("glue is a suite. Give its folder with --data, or name one of its tasks.")
    if name not in known:
        raise InputError(f"--task is {name}. {suggestion(name, [*known, 'glue'])}")
    return known[name]


def named_setups(name: str, data: StrPath | None) -> list[TaskSetup]:
    """Find the files of a named task, or of each task in a suite."""
    if name == "glue":
        folder = _folder(name, GLUE["rte"].folders, data)
        has_all = any(_first(folder, GLUE[task].train) for task in _DROPPED_IN_2025)
        tasks = [task for task in GLUE if has_all or task not in _DROPPED_IN_2025]
        return [setup for task in tasks for setup in named_setups(task, data)]
    if name == "msgs":
        return _msgs_setups(_folder(name, ["msgs"], data))
    settings = settings_of(name)
    if name in KINDS:
        instead = ", and not with --data, which is for named tasks" if data else ""
        raise InputError(
            f"--task {name} needs a file to learn from. Give it with --train{instead}."
        )
    named, folder = NAMED[name], _folder(name, NAMED[name].folders, data)
    train, dev, caveat = _first(folder, named.train), _first(folder, named.dev), ""
    if dev and not train:
        train, dev = dev, None
        caveat = "trained on the dev file, so not comparable with published scores"
    if not train:
        raise InputError(f"{folder} has no {' or '.join(named.train)}. Give one with --train.")
    return [TaskSetup(name, settings, train, dev, named_tests(name, data), caveat)]


def named_tests(name: str, data: StrPath | None = None) -> dict[str, Path]:
    """Find a named task's test files, by the names of their results."""
    named = NAMED[name]
    folder = _folder(name, named.folders, data)
    found = {test: _first(folder, patterns) for test, patterns in named.tests.items()}
    if not found[name]:
        raise InputError(f"{folder} has no {' or '.join(named.tests[name])}. Add the file.")
    return {test: file for test, file in found.items() if file}


def _msgs_setups(folder: Path) -> list[TaskSetup]:
    """Find MSGS's tasks. Their names include the folder's, so similar sets do not pass for MSGS."""
    setups = []
    for train in sorted([*folder.glob("*/train.jsonl"), *folder.glob("*.train.json*")]):
        stem = train.name.rpartition("train.json")[0]
        name = f"{folder.resolve().name}-{stem.rstrip('.') or train.parent.name}"
        test = _first(train.parent, [f"{stem}test.jsonl", f"{stem}valid*.json*"])
        if not test:
            raise InputError(f"{train} has no {stem}test.jsonl beside it. Add the file.")
        setups.append(TaskSetup(name, _MSGS, train, None, {name: test}))
    if not setups:
        raise InputError(f"{folder} needs a folder for each task, with train.jsonl and test.jsonl.")
    return setups


def _folder(name: str, folders: Sequence[str], data: StrPath | None) -> Path:
    """Return the folder given by `--data`, or else the first of `folders` in the data folders."""
    if data and not Path(data).expanduser().is_dir():
        raise InputError(f"--data is {data}, which is not a folder. Give the folder of {name}.")
    candidates = [root / folder for folder in folders for root in data_folders("eval")]
    found = Path(data).expanduser() if data else next(filter(Path.is_dir, candidates), None)
    found = found or locate_or_fetch(folders[0], "eval")
    if found is None:
        raise InputError(
            f"The data of {name} were not found. Put them in {candidates[0]}, or give their path. "
            "`firstwords data list` says where to get them."
        )
    return found


def _first(folder: Path, patterns: Sequence[str]) -> Path | None:
    return next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)
