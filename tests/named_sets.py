"""A folder for `FIRSTWORDS_DATA`, with data in the demo's language under the real sets' names."""

import shutil

from labelled import clauses, write_task
from sample_texts import conllu
from tiny import sentences, write_jsonl

CORPORA = ("childes", "wikipedia", "gutenberg_children", "simple_wikipedia")
CLASSES = {"the": "DET", "today": "ADV"}


def write_named_sets(root, suite):
    def write(path, lines):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("".join(f"{line}\n" for line in lines))

    for number, name in enumerate(CORPORA):
        write(f"corpora/{name}/text.txt", sentences()[number::4])
    for name in ("blimp", "zorro"):
        shutil.copytree(suite, root / "eval" / name)
    texts = [(subject, [*subject, *rest[0], *rest[1]]) for subject, *rest in clauses(36, 0)]
    write("eval/qamr/wiki-sentences.tsv", (f"s{n}\t{' '.join(t[1])}" for n, t in enumerate(texts)))
    for seed, part in enumerate(("train", "dev", "test")):
        own = list(enumerate(texts))[seed::3]
        write(
            f"eval/qamr/filtered/{part}.tsv",
            (f"s{n}\t0\t0\t0\t0\twho ?\t0 1\t1:0\t2:1" for n, _ in own),
        )
        write(
            f"eval/qasrl_2015/wiki1.{part}.qa",
            (
                f"s{n}\t1\n{' '.join(words)}\n{len(who)}\tlikes\t1\n"
                f"who\t_\t_\tlikes\t_\t_\t_\t?\t{' '.join(who)}\n"
                for n, (who, words) in own
            ),
        )
        roles = write_task(root, "srl", 12, seed).read_text().splitlines()
        write(f"eval/propbank_ewt/{part}.gold_conll", roles)
    words = [sentence.split() for sentence in sentences()[:60]]
    tagged = (
        ", ".join(f"{n} {w} {CLASSES.get(w, 'NOUN')}" for n, w in enumerate(s, 1)) for s in words
    )
    write("eval/ud_english_ewt/en_ewt-ud-train.conllu", [conllu(*tagged)])
    times = [
        {"item": i, "zone": n, "word": w, "rt": 200 + i * n % 17, "log_frequency": len(w) % 3}
        for i, sentence in enumerate(words[:20])
        for n, w in enumerate(sentence, 1)
    ]
    write_jsonl(root / "eval" / "naturalstories" / "times.jsonl", times)
    return root
