"""The part of the public interface that only running the commands shows: what they print and store.

`public_interface.py` explains the entries, and pins them.
"""

import csv
import dataclasses
import io
import json
import os
import random
import re
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import yaml

import firstwords
import firstwords.cli

# The keys of these JSON objects are data, such as the names of subsets, and are listed as `*`.
KEYED_BY_DATA = re.compile(
    r"(^|\.)(changes|factors|levels|missing|phenomena|scores|seed_scores|shards|sizes|sources"
    r"|source_characters|source_shares|stages|conditions\[\]\.stages\.\*|subsets|sweep)$"
)
# A stored stage's arguments repeat the study's file, which has entries of its own.
NOT_ENTERED = re.compile(r"\.arguments$")
# No setting has this value, or one like it, so an error about it lists all the valid ones.
UNKNOWN = "zzzzzz"


def output_entries(objectives):
    """Run every command on tiny data, and return the keys, columns and names that come out.

    `objectives` are the classes that a recipe's `objective` can name.
    """
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        folders = {"FIRSTWORDS_CACHE": f"{scratch}/cache", "FIRSTWORDS_DATA": f"{scratch}/data"}
        with mock.patch.dict(os.environ, folders):
            return {
                # Each of these uses files that those before it have written.
                *demo_entries(),
                *pretraining_entries(),
                *scoring_entries(),
                *experiment_entries(),
                *finetuning_entries(),
                *study_entries(),
                *sharing_entries(),
                *shipped_entries(),
                *choice_entries(objectives),
            }


def run(command):
    """Run a command line with `--json` in this process, and return the document that it prints."""
    out, err = io.StringIO(), io.StringIO()
    arguments = ["firstwords", *command.split(), "--json"]
    with mock.patch.object(sys, "argv", arguments), redirect_stdout(out), redirect_stderr(err):
        try:
            firstwords.cli.main()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"{' '.join(arguments)} failed:\n{err.getvalue()}") from None
    return json.loads(out.getvalue())


def key_paths(value, path=""):
    """Yield the dotted path of each key in a JSON value. The items of a list are written `[]`."""
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict) and not NOT_ENTERED.search(path):
        for key, item in value.items():
            name = "*" if KEYED_BY_DATA.search(path) else key
            inner = f"{path}.{name}" if path else name
            yield inner
            yield from key_paths(item, inner)


def json_entries(label, document):
    return {f"json firstwords {label}: {path}" for path in key_paths(document)}


def printed(label, command):
    """Run a command, and return the entries for the keys that it prints."""
    return json_entries(label, run(command))


def stored(label, folder, *patterns):
    """Yield the JSON or YAML keys, or the CSV columns, of the files that match the patterns."""
    for pattern in patterns:
        for file in Path(folder).glob(pattern):
            owner, text = f"{label}/{pattern}", file.read_text("utf-8-sig")
            yield f"file {owner}"
            if file.suffix == ".csv":
                yield from (f"column {owner}: {c}" for c in next(csv.reader(io.StringIO(text))))
                continue
            documents = text.splitlines() if file.suffix == ".jsonl" else [text]
            for document in map(json.loads, documents):
                yield from (f"key {owner}: {path}" for path in key_paths(document))


def report_entries(label, folder):
    """Yield the columns of each CSV table in the report of a run or a study."""
    tables = [f"report/{file.name}" for file in Path(folder).glob("report/*.csv")]
    yield from stored(label, folder, *tables)


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


def sentences():
    return [line for line in Path("text.txt").read_text("utf-8").splitlines() if line]


def demo_entries():
    """Run the demo, and keep a little of its language for the other commands."""
    yield from printed("demo", "demo --out demo")
    lines = Path("demo/language/corpus.txt").read_text("utf-8").splitlines()
    Path("text.txt").write_text("\n".join(lines[:600]), "utf-8")
    pairs = [
        {**json.loads(line), "UID": file.stem, "linguistics_term": file.stem.partition("_")[0]}
        for file in sorted(Path("demo/language/synthetic-pairs").glob("*.jsonl"))
        for line in file.read_text("utf-8").splitlines()[:3]
    ]
    write_rows("pairs.jsonl", pairs)


def pretraining_entries():
    """Prepare a corpus, train two models, and report on and compare them."""
    yield from printed("prepare", "prepare text.txt --out clean --against pairs.jsonl --shards 2")
    yield from stored("CORPUS", "clean", "corpus.json")
    train = "train text.txt --device cpu --eval pairs.jsonl --set corpus.held_out=0.2"
    curves = "--eval-every 500 --set train.log_steps=1"
    yield from printed("train", f"{train} --recipe demo --steps 6 {curves} --out masked")
    yield from stored("RUN", "masked", "run.json", "metrics.jsonl")
    yield from stored("RUN(pairs)", "masked", "results/*.json", "results/*.csv")
    yield from printed("report", "report masked")
    yield from report_entries("RUN", "masked")
    shape = "--set model.kind=elc-bert --set model.width=16 --set model.feed_forward=16"
    run(f"{train} --recipe demo {shape} --steps 1 --out mixed")
    yield from stored("RUN", "mixed", "results/layer_weights.csv")
    yield from printed("compare", "compare masked mixed")
    config = json.loads(Path("mixed/model/config.json").read_text("utf-8"))
    yield from (f"key RUN/model/config.json: firstwords.{key}" for key in config["firstwords"])


def scoring_entries():
    """Score sentences, and evaluate on minimal pairs, reading times and a wug test."""
    Path("few.txt").write_text("\n".join(sentences()[:3]), "utf-8")
    for unit in ("sentence", "word", "token"):
        yield from printed(f"score --by {unit}", f"score masked few.txt --by {unit} --device cpu")

    words = [
        {"item": item, "position": position, "word": word}
        for item, text in enumerate(sentences()[:12], 1)
        for position, word in enumerate(text.split(), 1)
    ]
    times = [{**w, "rt": 200 + n * n % 97, "log_frequency": n % 11} for n, w in enumerate(words)]
    write_rows("times.jsonl", times)
    forms = ["\t".join(sentences()[n : n + 2]) for n in range(8)]
    write_rows("wugs.jsonl", [{"sentences": text, "ratio": n / 8} for n, text in enumerate(forms)])
    numbers = ("RTfirstfix", "RTfirstpass", "RTgopast", "RTrightbound", "self_paced_reading_time")
    numbers += ("Subtlex_log10", "length", "context_length", "prev_length")
    rng = random.Random(0)
    measured = [
        {"item": " ".join(text[:n]), "word": text[n], **{k: rng.uniform(1, 9) for k in numbers}}
        for text in map(str.split, sentences()[:16])
        for n in range(1, len(text))
    ]
    write_rows("reading.jsonl", measured)
    for suite, flags in {"pairs": "--sweep", "times": "", "wugs": "", "reading": ""}.items():
        command = f"eval masked {suite}.jsonl {flags} --out scored-{suite} --device cpu"
        yield from printed(f"eval ({suite})", command)
        yield from stored(f"RESULTS({suite})", f"scored-{suite}", "*.json", "*.csv")


def experiment_entries():
    """Score regions and test a contrast between them, save vectors, and generate text."""
    stimuli = [
        {"item": item, "condition": condition, "subject": subject, "verb": verb}
        for item, subject in enumerate(sentences()[:6], 1)
        for condition, verb in {"singular": "sleeps", "plural": "sleep"}.items()
    ]
    write_rows("regions.jsonl", stimuli)
    yield from printed("score --by region", "score masked regions.jsonl --by region --device cpu")
    contrast = "--contrast number=(verb;%singular%)-(verb;%plural%)"
    command = f"eval masked regions.jsonl {contrast} --out contrasted --device cpu"
    yield from printed("eval (regions)", command)
    yield from stored("RESULTS(regions)", "contrasted", "*.json")
    for unit in ("sentence", "word"):
        command = f"embed masked few.txt --by {unit} --out {unit}.npy --device cpu"
        yield from printed(f"embed --by {unit}", command)
    run("train text.txt --recipe ngram --out counted --device cpu")
    yield from printed("generate", "generate counted few.txt --max-words 2 --device cpu")


def write_labelled_files():
    """Write a training file for each kind of task, and return their names by kind."""
    texts = sentences()[:24]
    write_rows("classify.jsonl", [{"text": t, "label": "ab"[n % 2]} for n, t in enumerate(texts)])
    write_rows(
        "qa.jsonl", [{"question": "who", "context": t, "answer": t.split()[1]} for t in texts]
    )
    tagged, roles = [], []
    for words in map(str.split, texts):
        tags = ["B-ARG0", "B-V", "B-ARG1", *["O"] * len(words)][: len(words)]
        tagged += [*map("{}\t{}".format, words, tags), ""]
        roles.append(f"1 {' '.join(words)} ||| {' '.join(tags)}")
    Path("tag.txt").write_text("\n".join(tagged), "utf-8")
    Path("srl.txt").write_text("\n".join(roles), "utf-8")
    return {"classify": "classify.jsonl", "qa": "qa.jsonl", "tag": "tag.txt", "srl": "srl.txt"}


def finetuning_entries():
    """Fine-tune for each kind of task, and predict with the result."""
    # Roles are predicted only where the model finds some, so that task has to learn a little.
    budgets = {"srl": "--epochs 10 --set task.crf=bio --set train.lr=5e-3"}
    for task, file in write_labelled_files().items():
        flags = f"--task {task} --train {file} {budgets.get(task, '--epochs 1')} --device cpu"
        yield from printed(f"finetune ({task})", f"finetune masked {flags} --out {task}")
        patterns = ("run.json", "metrics.jsonl", "results/*.json", "results/*.csv")
        yield from stored(f"FINETUNED({task})", task, *patterns)
        items = "qa.jsonl" if task == "qa" else "few.txt"
        yield from printed(f"predict ({task})", f"predict {task} {items} --device cpu")


def write_study(name, stages, **keys):
    Path(name).write_text(yaml.safe_dump({"stages": stages, **keys}, sort_keys=False), "utf-8")


def study_entries():
    """Run a study of two conditions. Its stages run in one worker process."""
    write_study(
        "design.yaml",
        {
            "first": {"train": "text.txt", "steps": 2, "set": {"objective.policy": "$policy"}},
            "grammar": {"evaluate": "pairs.jsonl"},
        },
        recipe="demo",
        seeds=1,
        factors={"policy": ["80-10-10", "90-10"]},
        published={"source": "A paper", "table": [["policy", "score"], ["90-10", 50]]},
    )
    command = "study design.yaml --out study --device cpu"
    yield from printed("study --dry-run", f"{command} --dry-run")
    yield from printed("study", command)
    yield from stored("STUDY", "study", "study.json")
    for entry in report_entries("STUDY", "study"):
        if "published" not in entry or entry.startswith("file "):  # Its columns are the user's.
            yield re.sub(r"=[\d-]+$", "=<level>", entry.replace(": policy", ": <factor>"))


def sharing_entries():
    """Run `submit`, `push` and `data get` offline: the Hub is a mock, and the set is present."""
    Path("data/eval/zorro").mkdir(parents=True)
    paths = run("data get zorro")
    yield from (f"json firstwords data get: {key.replace('zorro', '<name>')}" for key in paths)
    if Path(paths.get("zorro", "")).resolve() == Path("data/eval/zorro").resolve():
        yield "environment FIRSTWORDS_DATA"
    if any(Path("cache").glob("*")):
        yield "environment FIRSTWORDS_CACHE"
    with mock.patch("huggingface_hub.HfApi"):
        yield from printed("push", "push masked owner/name")
    Path("data/eval/blimp_filtered").mkdir()
    Path("data/eval/blimp_filtered/pairs.jsonl").write_bytes(Path("pairs.jsonl").read_bytes())
    submission = run("submit masked --no-finetune --device cpu")
    yield from json_entries("submit", submission)
    for key in json.loads(Path(submission["file"]).read_text("utf-8")):
        yield f"key SUBMISSION: {key}"


def shipped_entries():
    """Yield the names of the shipped recipes, studies and data sets, and what selects in them."""
    recipes, studies, data_sets = run("recipes"), run("studies"), run("data list")
    yield from json_entries("recipes", recipes)
    yield from json_entries("studies", studies)
    yield from json_entries("data list", data_sets)
    yield from (f"shipped data {each['name']}" for each in data_sets)
    for recipe in recipes:
        yield f"shipped recipe {recipe['name']}"
        yield from (f"shipped recipe {recipe['name']}: --size {size}" for size in recipe["sizes"])
        yield from (f"json firstwords recipes NAME: {k}" for k in run(f"recipes {recipe['name']}"))
    for name in (study["name"] for study in studies):
        design = run(f"studies {name}")
        yield f"shipped study {name}"
        yield from (f"json firstwords studies NAME: {key}" for key in design)
        yield from (f"shipped study {name}: --scale {scale}" for scale in design.get("scales", ()))
        for key in (*design.get("values", ()), *design.get("factors", ())):
            yield f"shipped study {name}: --set {key}"


def choices_in(message):
    """Return the values that an error message offers, in a list after its last colon."""
    return re.findall(r"[\w-]+", message.rpartition(": ")[2])


def choice_entries(objectives):
    """Yield the values that no type hint lists, by giving a wrong one and reading the error."""
    score = "score masked few.txt --device cpu"
    probes = {
        "firstwords eval: --by": "eval masked pairs.jsonl --by ",
        "firstwords finetune: --task": "finetune masked --train qa.jsonl --out no --task ",
        "firstwords prepare: --clean": "prepare text.txt --out no --clean ",
        "firstwords score: --by": f"{score} --by ",
        "firstwords score: --reduction": f"{score} --reduction ",
        "firstwords score: --unit": f"{score} --unit ",
        "recipe.tokenizer: style": "train text.txt --out no --set tokenizer.style=",
    }
    for label, command in probes.items():
        try:
            run(command + UNKNOWN)
        except RuntimeError as error:
            yield from (f"choice {label}={value}" for value in choices_in(str(error)))

    # Which scoring methods are on offer depends on the model's objective.
    model = firstwords.load("masked")
    for methods in {objective().methods for objective in objectives}:
        try:
            firstwords.score(dataclasses.replace(model, methods=methods), "a", method=UNKNOWN)
        except firstwords.InputError as error:
            yield from (f"choice firstwords score: --method={m}" for m in choices_in(str(error)))

    subjects = {"finetune": "qa", "adapt": "qa", "evaluate": "pairs.jsonl"}
    for verb in ("prepare", "train", "continue", "adapt", "finetune", "evaluate"):
        stage = {verb: subjects.get(verb, "text.txt"), UNKNOWN: 1}
        if verb not in ("prepare", "train"):
            stage["model"] = "masked"
        write_study("probe.yaml", {"only": stage}, seeds=1)
        (planned,) = run("study probe.yaml --out no --dry-run --device cpu")["runs"]
        yield f"section study.stages[{verb}]"
        yield from (f"setting study.stages[{verb}]: {key}" for key in choices_in(planned["error"]))

    # The study reads these two keys itself, so the verb's error does not list them.
    stage = {"continue": "text.txt", "model": "masked", "shards": 2, "times": 2, "steps": 1}
    write_study("probe.yaml", {"only": stage}, seeds=1)
    planned = run("study probe.yaml --out no --dry-run --device cpu")["runs"]
    if [each["error"] for each in planned] == ["", ""]:
        yield from (f"setting study.stages[continue]: {key}" for key in ("model", "times"))
