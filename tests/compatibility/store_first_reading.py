"""Store a run that the first release stopped, on text that later rules of reading clean otherwise.

    PYTHONPATH=RELEASE/src python tests/compatibility/store_first_reading.py \
        tests/compatibility/format-1-reading

`test_first_reading.py` holds later code to that folder. Never regenerate it.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from store_release import (
    COMMANDS,
    SMALL_FLAGS,
    arguments_of,
    prune,
    run,
    train_and_interrupt,
    write_lines,
)

import firstwords

NOUNS = ("dog", "cat", "owl", "fox", "hen", "pig")
# For each file: its first lines, and the lines that are repeated for each noun.
TEXTS = {
    "childes.train": ("= = = a.cha = = =", "*MOT:\tsee the {}. [laughs]\n%add:\tCHI"),
    "gutenberg.train": ("= = = PG1 = = =", "CHAPTER\nThe {} went home."),
    "switchboard.train": ("A:\tWell.", "B:\tI had a {}. *two utts?"),
    "open_subtitles.train": ("- Look!", "{{\\an8}}A {}!"),
    "simple_wiki.train": ("= = = Animals = = =", "A {} is an animal.&lt;br&gt;"),
    "talk.cha": ("@Begin", "*MOT:\t↫s-s↫see a⌋2⌈3side the {} woof@o?"),
    "reversed.txt": ("? who", ". ran {} the"),
    "film.srt": ("1", "00:00:01,000 --> 00:00:03,000\n<i>My {}.</i>\n"),
}
# Files that only the first release takes for text, and one that only later ones do.
OTHER_FILES = {"notes.log": "Step 1 of 2.", "a.eaf": "<A>hi</A>", "b.en": "Yes.", "b.pt": "Sim."}
COMMANDS["stopped"] = f"train texts --steps 200 --device cpu {SMALL_FLAGS}"
COMMANDS["prepared"] = "prepare texts other"


def store(out, scratch):
    os.environ.update(FIRSTWORDS_CACHE=str(scratch / "cache"), OMP_NUM_THREADS="1")
    os.environ["PYTHONPATH"] = str(Path(firstwords.__file__).resolve().parents[1])
    made = scratch / "made"
    for folder in ("texts", "other"):
        (made / folder).mkdir(parents=True)
    for name, (first, repeated) in TEXTS.items():
        write_lines(made / "texts" / name, [first, *map(repeated.format, NOUNS)])
    for name, line in OTHER_FILES.items():
        write_lines(made / "other" / name, [line])
    with chdir(made):
        run(*arguments_of("prepared"))
        train_and_interrupt("stopped")
    prune(made)

    with chdir(shutil.copytree(made, scratch / "resumed")):
        run(*arguments_of("stopped"))
        log = Path("stopped/metrics.jsonl").read_text("utf-8").splitlines()
    losses = {row["step"]: row["loss"] for row in map(json.loads, log)}
    answers = {"command": arguments_of("stopped"), "losses": losses}
    write_lines(made / "answers.json", [json.dumps(answers, indent=1)])
    shutil.copytree(made, out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        store(Path(sys.argv[1]), Path(temporary).resolve())
