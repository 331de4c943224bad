"""The manual's examples, run page by page on the demo's language, with small budgets."""

import re
import shlex
import shutil
from pathlib import Path

import pandas
import pytest
from experiments import MISMATCH, NOUNS, syntaxgym, write_csv
from labelled import write_reviews, write_task
from named_sets import write_named_sets
from tiny import sentences

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
# These pages say how their measurements were made, which takes hours on the real data.
MEASUREMENTS = {"benchmarks", "rearing", "unmasking"}
# An example with one of these parts is not run, for the reason given.
NOT_RUN = {
    "needs the network": ["push", "babylm-2026", "runs/entry", "distilbert/", "ltg/gpt-bert"],
    "needs a multilingual model": ["google-bert/", "FacebookAI/"],
    "needs data from people": [" cdi", " reading ", "naturalstories", "Eng-NA/", "cds/"],
    "needs an earlier run": [
        "my_texts/ --steps 20",
        "studies/rearing",
        "runs/long",
    ],
    "needs another package": ["from peft"],
    "takes a quarter of a minute": ["firstwords demo"],
}
SHRINK = {
    r"(firstwords train .*?)( --(minutes|steps|epochs|words) \S+|(?= --out))": r"\1 --words 2500",
    r"(firstwords finetune .*) --out": r"\1 --epochs 1 --out",
    r"(firstwords.finetune\(.*)\)": r"\1, epochs=1)",
    r"minutes=15": "words=2500",
    r"--max-words 2M": "--max-words 2000",
    r'max_words="2M"': "max_words=2000",
    r"--seeds 3": "--seeds 2",
    r"--threads 4": "--threads 1",
    r"openai-community/gpt2": "runs/a",
}
WILCOX = {
    f"{word}_{gap}": (word, "the ball" if gap == "nogap" else "")
    for word in ("what", "that")
    for gap in ("gap", "nogap")
}


def examples(page):
    """Yield each Python block, and each command with what the page shows as its output."""
    text = PAGES[page].read_text("utf-8")
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        block = re.sub(r" *\\\n *", " ", block)
        if language == "python":
            yield "python", block, ""
        elif language == "sh":
            yield from (("sh", line, "") for line in block.splitlines())
        else:
            for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                yield "sh", line, shown


def runs_offline(language, code):
    is_ours = language == "python" or re.match(r"((echo|printf) .*\| )?firstwords ", code)
    return is_ours and not any(part in code for parts in NOT_RUN.values() for part in parts)


def write_texts(root):
    folders = ["my_texts", "texts", "new_texts", "speech", "books", "sample", "zh_wiki"]
    files = ["corpus", "eng", "wikipedia_zh", "mix-en", "mix-th", "xho", "wiki"]
    for n, name in enumerate([*(f"{folder}/a" for folder in folders), *files]):
        (root / name).parent.mkdir(exist_ok=True)
        (root / f"{name}.txt").write_text("\n".join(sentences()[n % 2 :: 2]))
    (root / "my_module.py").write_text("def is_passive(text):\n    return 'near' in text\n")
    shutil.copy(ROOT / "examples/own_objective.py", root)


def write_stimuli(root):
    rows = [[n, f"the {noun} sleeps today ."] for n, noun in enumerate(NOUNS)]
    write_csv(root / "stimuli.csv", [["item", "sentence"], *rows])
    pandas.read_csv(root / "stimuli.csv").to_excel(root / "stimuli.xlsx", index=False)
    wrong = ["order_swap", "no_article", "no_modifier", "no_numeral"]
    rows = [[f"the {n}s {verb}" for verb in ("sleep", "sleeps", "is", "has", "a")] for n in NOUNS]
    write_csv(root / "corruption.csv", [["construction", *wrong], *rows])
    rows = [[f"the {noun}s sleep", f"the {noun}s sleeps", "agreement"] for noun in NOUNS]
    write_csv(root / "my_pairs.csv", [["good", "bad", "condition"], *rows])
    rows = [
        [n, condition, f"the {noun} knows", word, "the girl sees", thing, "near the tree"]
        for n, noun in enumerate(NOUNS)
        for condition, (word, thing) in WILCOX.items()
    ]
    header = ["item", "condition", "prefix", "comp", "verb", "np2", "prep"]
    write_csv(root / "basic_object.csv", [header, *rows])


def write_labels(root):
    (root / "ner").mkdir()
    for seed, name in enumerate(["ner.tsv", "ner_test.tsv", "ner/dev.txt", "ner/test.txt"]):
        write_task(root, "tag", 20, seed).rename(root / name)
    for seed, name in enumerate(["reviews.csv", "topics.tsv", "topics_test.tsv"]):
        write_reviews(root / name, 30, seed)


@pytest.fixture(scope="module")
def inputs(run, causal_run, suite, tmp_path_factory):
    """The files and the runs that the examples name."""
    root = tmp_path_factory.mktemp("inputs")
    for write in (write_texts, write_stimuli, write_labels):
        write(root)
    sets = write_named_sets(root / "data", suite) / "eval"
    for name in ("blimp_filtered", "zhoblimp"):
        shutil.copytree(suite, sets / name)
    syntaxgym(sets / "syntaxgym/number.json", [f"{MISMATCH} > 0"])
    for name in ("runs/a", "run", "runs/encoder"):
        shutil.copytree(causal_run, root / name)
    shutil.copytree(run, root / "runs/babyberta")
    study = re.search(r"```yaml\n(.*?)```", PAGES["studies"].read_text("utf-8"), re.DOTALL)[1]
    (root / "mine.yaml").write_text(study.replace("2M", "200").replace("seeds: 3", "seeds: 1"))
    return root


def run_command(cli, line, shown):
    words, stdin = shlex.split(line, comments=True), ""
    if "|" in words:
        stdin, words = words[1].replace("\\n", "\n"), words[words.index("|") + 1 :]
    words = words[: words.index(">")] if ">" in words else words
    done = cli(*words[1:], stdin=stdin)
    if shown.startswith("Error: "):
        assert (done.code, done.err.strip()) == (2, shown.strip())
    else:
        assert done.code == 0, f"{line}\n{done.err}"


@pytest.mark.parametrize(
    "page",
    sorted(
        page
        for page in PAGES.keys() - MEASUREMENTS
        if any(runs_offline(language, code) for language, code, _ in examples(page))
    ),
)
def test_the_examples_run(
    page, inputs, cli, tmp_path, monkeypatch, in_this_process, no_drawing, copied_code
):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "project"))
    monkeypatch.setenv("FIRSTWORDS_DATA", str(inputs / "data"))
    for language, code, shown in examples(page):
        if not runs_offline(language, code):
            continue
        for pattern, smaller in SHRINK.items():
            code = re.sub(pattern, smaller, code, count=1)
        # A page's examples may share a folder, so each clears it. A refusal needs a new one.
        code = code.replace("runs/a", "runs/new") if shown.startswith("Error: ") else code
        for out in re.findall(r'(?:--out |(?:train|prepare)\(.*?, ")(runs/\w+|clean)', code):
            shutil.rmtree(out, ignore_errors=True)
        if language == "python":
            exec(code, {})
        else:
            run_command(cli, code, shown)
