"""Small labelled files in the demo's language."""

import random

from tiny import write_jsonl

from firstwords.text.corpus.synthetic import ADJECTIVES, ADVERBS, PEOPLE, THINGS, TRANSITIVE

NOUNS = [noun for forms in PEOPLE.values() for noun in forms]
KINDS = {
    "classify": ("classify", {}),
    "qa": ("qa", {}),
    "tag": ("tag", {}),
    "tree": ("srl", {}),
    "siblings": ("srl", {"task.order": 2}),
    "bio": ("srl", {"task.crf": "bio"}),
}


def clauses(count, seed):
    """Each is a subject, a verb, an object, an adverb, and whether the subject is plural."""
    rng = random.Random(seed)
    for _ in range(count):
        plural = rng.randrange(2)
        subject = ["the", *rng.sample(ADJECTIVES, rng.randrange(3)), rng.choice(NOUNS)[plural]]
        thing = ["the", *rng.sample(ADJECTIVES, rng.randrange(2)), rng.choice(THINGS)[0]]
        yield subject, [rng.choice(TRANSITIVE)[plural]], thing, [rng.choice(ADVERBS)], plural


def bio(parts, labels):
    return [
        f"{'BI'[n > 0]}-{s}"
        for part, s in zip(parts, labels, strict=True)
        for n in range(len(part))
    ]


def write_reviews(path, count, seed):
    """The classes of `write_task`, as a CSV file."""
    rows = [
        f"{' '.join(word for part in parts for word in part)},{['one', 'many'][plural]}"
        for *parts, plural in clauses(count, seed)
    ]
    path.write_text("\n".join(["text,label", *rows]))


def write_task(folder, kind, count=200, seed=0):
    rows, lines = [], []
    for *parts, plural in clauses(count, seed):
        words = [word for part in parts for word in part]
        text, tags = " ".join(words), bio(parts, ["ARG0", "V", "ARG1", "ARGM-TMP"])
        if kind == "classify":
            rows.append({"text": text, "label": ["one", "many"][plural]})
        elif kind == "qa":
            rows.append({"question": "what", "context": text, "answer": " ".join(parts[2])})
        elif kind == "tag":
            lines += [*map("{}\t{}".format, words, tags), ""]
        else:
            lines.append(f"{len(parts[0])} {text} ||| {' '.join(tags)}")
    if rows:
        return write_jsonl(folder / f"{kind}{seed}.jsonl", rows)
    (folder / f"{kind}{seed}.txt").write_text("\n".join(lines))
    return folder / f"{kind}{seed}.txt"
