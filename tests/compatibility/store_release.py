"""Store small copies of everything that a release writes, with the answers that it gives on them.

To pin a release, run this with its code, and commit the new folder, named for the format's version
and the release's:

    python tests/compatibility/store_release.py tests/compatibility/format-1-0.2.0

`test_stored_formats.py` then holds all later code to that folder. Never regenerate a committed
folder: its worth is that old code wrote it. Only the command line and the public API are used here.

The files are as the release wrote them, with three exceptions. A fine-tuning run records the
absolute path of its base model, and `scrub` replaces the folder in that path by one that does not
exist. The files that match `LEFT_OUT` are deleted, since they would nearly double the size. The
code that every export repeats is kept once, in `export-code/`, and the tests put it back.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import firstwords

FIRSTWORDS = [sys.executable, "-m", "firstwords"]
MOVED_AWAY = "/moved-away"
# No command reads these: the pages and figures that `report` draws, and the last checkpoints of a
# study's finished stages. The other runs keep their checkpoints, and the report keeps its tables.
LEFT_OUT = ("**/report.html", "study/report/*.pdf", "study/report/*.svg", "study/stages/**/*.pt")
DOCUMENTS, PAIRS_PER_PARADIGM, STOP_AFTER_LOG_ROWS = 20, 8, 3
PARADIGMS = ("determiner_noun", "pronoun_case", "subject_verb")
SENTENCES = [
    "the dogs sleep here .",
    "the dogs sleeps here .",
    "does that old queen like the boxes ?",
    "A zebra naïvely hurts itself!",
]

# In fp32, since by default a CPU with native bf16 trains in that, and would resume differently.
SMALL = {
    "tokenizer.vocab_size": 320,
    "model.layers": 2,
    "model.width": 6,
    "model.heads": 2,
    "model.feed_forward": 16,
    "train.batch_tokens": 200,
    "train.precision": "fp32",
    "train.log_steps": 10,
    "train.held_out_checks": 2,
}
SMALL_FLAGS = " ".join(f"--set {key}={value}" for key, value in SMALL.items())
ON_THE_CORPUS = "train inputs/corpus.txt --eval inputs/pairs --device cpu"
TRAIN = f"{ON_THE_CORPUS} {SMALL_FLAGS}"
LANGUAGE_MODELS = ("laptop", "laptop-encoder", "gpt-bert", "babyberta")
BASELINE = f"{ON_THE_CORPUS} --set tokenizer.vocab_size={SMALL['tokenizer.vocab_size']}"
BASELINES = ("lstm", "ngram")
FINETUNE = (
    "finetune laptop-encoder --epochs 20 --device cpu --set train.lr=0.03 "
    "--set train.precision=fp32 --set task.head_width=8"
)
# The file that each of the other tasks learns from, and the file that it then labels.
TASK_FILES = {
    "tag": ("inputs/tags.jsonl", "inputs/unlabelled.txt"),
    "qa": ("inputs/questions.jsonl", "inputs/unanswered.jsonl"),
    "srl": ("inputs/roles.txt", "inputs/unlabelled.txt"),
}

# By the folder that each writes. The stopped run and the study name no recipe, so that they show
# whether a later default recipe still recognises them. The stopped run names no budget either.
COMMANDS = {
    "prepared": "prepare inputs/corpus.txt --against inputs/pairs",
    "laptop": f"{TRAIN} --recipe laptop --steps 60",
    "laptop-encoder": f"{TRAIN} --recipe laptop-encoder --steps 60",
    "gpt-bert": f"{TRAIN} --recipe gpt-bert --steps 60 --set train.average_decay=0.9",
    "babyberta": f"{TRAIN} --recipe babyberta --steps 60 --set train.lr=0.01",
    "lstm": f"{BASELINE} --recipe lstm --steps 30 --set model.width=6 --set train.precision=fp32",
    "ngram": f"{BASELINE} --recipe ngram --set model.order=3",
    "stopped": TRAIN,
    "classifier": f"{FINETUNE} --task classify --train inputs/train.jsonl --test inputs/test.jsonl",
    **{task: f"{FINETUNE} --task {task} --train {file}" for task, (file, _) in TASK_FILES.items()},
    "study": "study inputs/design.yaml --device cpu",
}
DESIGN = f"""\
about: Two learning rates, on the demo language.
seeds: 2
set: {json.dumps({**SMALL, "model.width": 4, "train.steps": 20})}
factors:
  lr: [0.003, 0.03]
stages:
  pretrain: {{train: inputs/corpus.txt, set: {{train.lr: $lr}}}}
  grammar: {{evaluate: inputs/pairs}}
"""
COMPARED = [
    ("laptop", "gpt-bert"),
    ("laptop-encoder", "babyberta"),
    ("study:lr=0.003", "study:lr=0.03"),
]


def arguments_of(name):
    """Return the arguments of the command that writes the folder `name`."""
    return [*shlex.split(COMMANDS[name]), "--out", name]


def run(*arguments):
    """Run a firstwords command, and return what it prints with `--json`."""
    done = subprocess.run([*FIRSTWORDS, *arguments, "--json"], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def write_inputs(language, inputs):
    """Write a small part of the demo language, a task of each kind on it and a study's design."""
    (inputs / "pairs").mkdir(parents=True)
    documents = (language / "corpus.txt").read_text("utf-8").split("\n\n")
    write_lines(inputs / "corpus.txt", ["\n\n".join(documents[:DOCUMENTS])])
    for paradigm in PARADIGMS:
        pairs = (language / "synthetic-pairs" / f"{paradigm}.jsonl").read_text("utf-8").splitlines()
        write_lines(inputs / "pairs" / f"{paradigm}.jsonl", pairs[:PAIRS_PER_PARADIGM])

    unseen = "\n".join(documents[DOCUMENTS:]).splitlines()
    questions = [text for text in unseen if text.endswith("?")]
    statements = [text for text in unseen if text.endswith(".")]
    rows = []
    for question, statement in zip(questions[:50], statements[:50], strict=True):
        rows.append(json.dumps({"text": question, "label": "question"}))
        rows.append(json.dumps({"text": statement, "label": "statement"}))
    write_lines(inputs / "train.jsonl", rows[:80])
    write_lines(inputs / "test.jsonl", rows[80:])
    write_lines(inputs / "design.yaml", DESIGN.splitlines())
    write_span_tasks([text for text in statements if len(text.split()) > 4][:64], inputs)


def write_span_tasks(sentences, inputs):
    """Write the files of `TASK_FILES`. The span to be found is a sentence's first two words."""
    tags, questions, roles = [], [], []
    for text in sentences[:-4]:
        words = text.split()
        labels = ["B-ARG0", "I-ARG0", *["O"] * (len(words) - 2)]
        tags.append({"tokens": words, "tags": labels})
        questions.append({"question": "who ?", "context": text, "answer": " ".join(words[:2])})
        roles.append(f"2 {text} ||| {' '.join([*labels[:2], 'B-V', *labels[3:]])}")
    unanswered = [{"question": "who ?", "context": text} for text in sentences[-4:]]
    for name, rows in {"tags": tags, "questions": questions, "unanswered": unanswered}.items():
        write_lines(inputs / f"{name}.jsonl", map(json.dumps, rows))
    write_lines(inputs / "roles.txt", roles)
    write_lines(inputs / "unlabelled.txt", sentences[-4:])


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def train_and_interrupt(name):
    """Start a run, and send it Ctrl-C once it has logged a few rows."""
    log = Path(name, "metrics.jsonl")
    with subprocess.Popen([*FIRSTWORDS, *arguments_of(name)]) as process:
        while process.poll() is None:
            if log.is_file() and log.read_bytes().count(b"\n") >= STOP_AFTER_LOG_ROWS:
                process.send_signal(signal.SIGINT)
                break
            time.sleep(0.002)
    if process.returncode != 128 + signal.SIGINT or Path(name, "model").exists():
        sys.exit(f"The run {name} did not stop in mid-training. Run this script again.")


def logprobs(model):
    return [each.logprob for each in firstwords.score(model, SENTENCES, device="cpu")]


def answers_here():
    """Return the release's answers on the copies in the current folder. It changes the copies."""
    printed = {name: run(*arguments_of(name)) for name in COMMANDS}
    log = Path("stopped/metrics.jsonl").read_text("utf-8").splitlines()
    stages = [each["folder"] for each in printed["study"]["runs"] if each["verb"] == "train"]
    return {
        "firstwords": firstwords.__version__,
        "commands": {name: shlex.join(arguments_of(name)) for name in COMMANDS},
        "sentences": SENTENCES,
        "logprobs": {model: logprobs(model) for model in [*LANGUAGE_MODELS, *BASELINES, *stages]},
        "predictions": firstwords.predict("classifier", SENTENCES, device="cpu"),
        "spans": {
            task: {"file": file, "rows": firstwords.predict(task, Path(file), device="cpu")}
            for task, (_, file) in TASK_FILES.items()
        },
        "comparisons": [
            {"a": a, "b": b, "rows": firstwords.compare(a, b).to_dict()["comparisons"]}
            for a, b in COMPARED
        ],
        "prepared": {key: printed["prepared"][key] for key in ("documents", "sentences", "words")},
        "finished": {name: outcome(printed[name]) for name in [*LANGUAGE_MODELS, "classifier"]},
        "resumed": {
            **outcome(printed["stopped"]),
            "losses": {row["step"]: row["loss"] for row in map(json.loads, log)},
            "logprobs": logprobs("stopped"),
        },
        "study_scores": printed["study"]["scores"],
    }


def outcome(printed):
    """Return the figures of a run that do not depend on the clock."""
    keys = ("steps", "words_seen", "tokens_seen", "parameters", "held_out_loss")
    (result,) = printed["results"]
    return {key: printed[key] for key in keys if key in printed} | {"score": result["score"]}


def scrub(folder):
    """Replace the folder's own path by `MOVED_AWAY` in the recipes of the fine-tuning runs."""
    own = str(folder).encode()
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        content, name = path.read_bytes(), path.relative_to(folder)
        if own not in content:
            continue
        if name not in [Path(run, "recipe.yaml") for run in ("classifier", *TASK_FILES)]:
            sys.exit(f"{name} holds an absolute path. Decide whether it can be scrubbed.")
        path.write_bytes(content.replace(own, MOVED_AWAY.encode()))


def prune(folder):
    """Delete the files that match `LEFT_OUT`, and the empty folders, which git would not keep."""
    for pattern in LEFT_OUT:
        for path in list(folder.glob(pattern)):
            path.unlink()
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def share_code(folder):
    """Move the exports' code to one folder, and return the exports that had it."""
    exports = sorted({file.parent for file in folder.rglob("*.py")})
    codes = [{file.name: file.read_bytes() for file in each.glob("*.py")} for each in exports]
    if any(code != codes[0] for code in codes):
        sys.exit("The exports' code differs, so one copy cannot stand for all.")
    (folder / "export-code").mkdir()
    for export in exports:
        for name in codes[0]:
            (export / name).replace(folder / "export-code" / name)
    return [export.relative_to(folder).as_posix() for export in exports]


def store(out, language, scratch):
    """Make the copies in `scratch`, and put them in `out` with the release's answers."""
    os.environ.update(FIRSTWORDS_CACHE=str(scratch / "cache"), OMP_NUM_THREADS="1")
    # The commands run in other folders, and must import the same code as this process.
    os.environ["PYTHONPATH"] = str(Path(firstwords.__file__).resolve().parents[1])
    if language is None:
        run("demo", "--out", scratch / "demo")
        language = scratch / "demo" / "language"

    made = scratch / "made"
    write_inputs(language, made / "inputs")
    with chdir(made):
        for name in COMMANDS:
            if name == "stopped":
                train_and_interrupt(name)
            else:
                run(*arguments_of(name))
    scrub(made)
    prune(made)

    # The answers come from a moved copy, as they do in the tests.
    kept = made.rename(scratch / "kept")
    with chdir(shutil.copytree(kept, scratch / "asked")):
        answers = answers_here()
    answers["exports_with_code"] = share_code(kept)
    write_lines(kept / "answers.json", [json.dumps(answers, indent=1)])
    shutil.copytree(kept, out)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the new folder for the copies")
    parser.add_argument(
        "--language", type=Path, help="the language/ folder of an earlier `firstwords demo`"
    )
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} exists. Stored copies are never replaced; name a new folder.")
    with tempfile.TemporaryDirectory() as scratch:
        store(given.out, given.language, Path(scratch).resolve())


if __name__ == "__main__":
    main()
