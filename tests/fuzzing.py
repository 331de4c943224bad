"""Mutates a valid file, and holds its reader to a result or an error of our own.

The tests run a few seeded mutations. `FIRSTWORDS_FUZZ_SECONDS=60 pytest -k fuzz` instead gives each
file a minute of fresh ones, and a failure names the seed that repeats it.
"""

import itertools
import json
import os
import random
import re
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

from firstwords import FirstwordsError

HANG_SECONDS = 20
BYTES = [
    *(bytes([byte]) for byte in b"\x00\x1b\xff\r\n\t ,;|\"'\\#*&-_:.()[]{}<>%@=09"),
    *(text.encode() for text in ("\ufeff", "\u2028", "é", "e\u0301", "²", "٣", "中", "😀", "İ")),
    *(b"\\ud83d", b"nan", b"-1", b"1e999", b"9" * 5000, b"|||", b"\n\n", b"[" * 3000),
]
VALUES = [None, True, -1, 0, 0.5, 10**30, float("nan"), "", "x", "a:b", [], [[]], {}, {"a": None}]
# Ways to save the same file, which must not change the result.
HARMLESS = [
    lambda content: content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
    lambda content: b"\xef\xbb\xbf" + content,
    lambda content: content + b"\n\n",
    lambda content: content.rstrip(b"\r\n"),
]


def fuzz(path, read, cases=60, harmless=HARMLESS):
    """Call `read()` with mutations of the file at `path` in its place, and then restore the file.

    After each of the `harmless` changes, `read()` must equal what it gives for the file itself.
    """
    path = Path(path)
    valid, expected = path.read_bytes(), read()
    seconds = float(os.environ.get("FIRSTWORDS_FUZZ_SECONDS", 0))
    seeds = itertools.count(random.randrange(2**32)) if seconds else range(cases)
    deadline = time.monotonic() + (seconds or float("inf"))
    try:
        for change in harmless:
            path.write_bytes(change(valid))
            assert read() == expected, change(valid)[:200]
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds):
            path.write_bytes(content := mutate(valid, path.suffix, random.Random(seed)))
            try:
                with _time_limit():
                    read()
            except FirstwordsError:
                pass
            except Exception as error:
                raise AssertionError(f"{path.name}, seed {seed}: {content[:2000]!r}") from error
    finally:
        path.write_bytes(valid)


def mutate(content, suffix, rng):
    """Change a JSON or YAML file's values, or any file's bytes, fields and lines."""
    if suffix in (".json", ".jsonl", ".yaml") and rng.random() < 0.6:
        return _mutate_values(content, suffix, rng)
    for _ in range(rng.choice([1, 1, 2, 4])):
        unit = rng.choice([rb".", rb"\w+|\W", rb"[^\n]*\n|[^\n]+"])
        parts = re.findall(unit, content, re.DOTALL) or [b""]
        here, other = rng.randrange(len(parts)), rng.choice(parts)
        before, part, after = parts[:here], parts[here], parts[here + 1 :]
        odd = rng.choice(BYTES)
        middle = rng.choice([[], [odd], [part, odd], [other], [part, part], [part.swapcase()]])
        content = b"".join([*before, *middle, *([] if rng.random() < 0.05 else after)])
    return content


def _mutate_values(content, suffix, rng):
    if suffix == ".yaml":
        return yaml.safe_dump(_with_one_change(yaml.safe_load(content), rng)).encode()
    if suffix == ".json":
        return json.dumps(_with_one_change(json.loads(content), rng)).encode()
    lines = content.splitlines()
    here = rng.randrange(len(lines))
    lines[here] = _mutate_values(lines[here], ".json", rng)
    return b"\n".join(lines)


def _with_one_change(value, rng):
    """Replace or delete one entry, at any depth."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.05:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = _with_one_change(value[key], rng)
    return value


@contextmanager
def _time_limit():
    def stop(*_):
        raise RuntimeError(f"The reader ran for over {HANG_SECONDS} seconds.")

    if not hasattr(signal, "SIGALRM"):  # Windows
        yield
        return
    earlier = signal.signal(signal.SIGALRM, stop)
    signal.alarm(HANG_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, earlier)
