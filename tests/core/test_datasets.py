"""`firstwords data`, against a server on the loopback address."""

import hashlib
import io
import itertools
import json
import re
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlparse

import pytest
from tiny import sentences, tiny_flags

import firstwords
from firstwords.core.downloads.catalogue import DATA_SETS, DataSet
from firstwords.core.downloads.fetch import fetch, find_or_fetch
from firstwords.core.runs import Run
from firstwords.finetuning.tasks.named import named_setups

PAIRS = b"the dog run .\nthe dog runs .\n"


def packed(name):
    out = io.BytesIO()
    members = {"repo-abc/data/a.txt": PAIRS, "repo-abc/other/b.txt": b"no"}
    if name.endswith(".zip"):
        with zipfile.ZipFile(out, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
    elif name.endswith(".tar.gz"):
        with tarfile.open(fileobj=out, mode="w:gz") as archive:
            for member, content in members.items():
                info = tarfile.TarInfo(member)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return out.getvalue() or PAIRS


@pytest.fixture
def server(monkeypatch, tmp_path):
    state = SimpleNamespace(fault=None, requests=0, folder=tmp_path / "data" / "eval" / "toy")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            body = b"<html>Log in</html>" if state.fault == "other" else packed(self.path)
            self.send_response(404 if state.fault == "gone" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if state.fault == "cut" else body)

        def log_message(self, *_):
            pass

    def offer(name, **fields):
        entry = DataSet(
            about="Toy pairs",
            credit="The tests",
            terms="CC0",
            address=f"http://127.0.0.1:{http.server_port}/{name}",
            files=("a.txt" if name == "a.txt" else "data/*.txt",),
            checksums={"a.txt": hashlib.sha256(PAIRS).hexdigest()},
            **fields,
        )
        monkeypatch.setitem(DATA_SETS, "toy", entry)

    monkeypatch.setenv("FIRSTWORDS_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.offer = offer
        yield state
        http.shutdown()


@pytest.mark.parametrize("name", ["a.txt", "abc.zip", "abc.tar.gz"])
def test_a_set_is_fetched_once_with_its_credit_and_terms(server, cli, name):
    server.offer(name)
    assert "get    firstwords data get toy" in cli("data", "list").out
    for _ in range(2):
        outcome = cli("data", "get", "toy")
        assert outcome.out == f"{server.folder}\n"
        assert "The tests. Terms: CC0" in outcome.err
    assert {file.name: file.read_bytes() for file in server.folder.iterdir()} == {"a.txt": PAIRS}
    assert server.requests == 1
    assert json.loads(cli("data", "list", "--json").out)[-1]["path"] == str(server.folder)


@pytest.mark.parametrize("fault", ["cut", "other", "gone"])
@pytest.mark.parametrize("name", ["a.txt", "abc.zip", "abc.tar.gz"])
def test_a_broken_download_leaves_nothing_and_can_be_repeated(server, cli, name, fault):
    server.offer(name)
    server.fault = fault
    outcome = cli("data", "get", "toy")
    assert outcome.code == 1
    assert f"put its files in {server.folder}" in outcome.err
    assert not [path for path in server.folder.parent.iterdir() if path.suffix != ".lock"]
    server.fault = None
    assert not cli("data", "get", "toy").code


def test_only_open_terms_allow_a_fetch_that_was_not_asked_for(server, cli, run, tmp_path):
    server.offer("a.txt")
    assert "firstwords data get toy" in cli("eval", run, "toy").err
    assert cli("data", "get", "toy", "blimb").code == 2
    assert not server.requests
    server.offer("a.txt", open=True)
    done = json.loads(cli("eval", run, "toy", "--json", "--out", tmp_path / "out").out)
    assert done["results"][0]["items"] == 1


@pytest.mark.parametrize("content", [PAIRS[:14], bytes(len(PAIRS)), None])
def test_a_damaged_download_is_set_aside_and_fetched_again(server, content):
    server.offer("a.txt")
    file = fetch("toy") / "a.txt"
    file.write_bytes(content) if content else file.unlink()
    for _ in range(2):
        assert (find_or_fetch("toy") / "a.txt").read_bytes() == PAIRS
    assert server.requests == 2
    kept = [path.read_bytes() for path in server.folder.parent.glob("toy.changed-*/*")]
    assert kept == ([content] if content else [])


def git_blob(content):
    return hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """Serves `files` by their paths as GitHub does, and as the Hub does to its own client."""
    state = SimpleNamespace(files={}, fault=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, status = unquote(urlparse(self.path).path), 200
            if tree := re.fullmatch(r"/api(/datasets/.+)/tree/(\w+)", path):
                root = f"{tree[1]}/resolve/{tree[2]}/"
                listed = [
                    {
                        "type": "file",
                        "path": name.removeprefix(root),
                        "size": len(content),
                        "oid": git_blob(content),
                    }
                    for name, content in state.files.items()
                    if name.startswith(root)
                ]
                body = json.dumps(listed).encode()
            else:
                body, status = state.files.get(path, b""), 200 if path in state.files else 404
            is_gated = state.fault == "gated" and not tree
            self.send_response(401 if is_gated else status)
            if is_gated:
                self.send_header("X-Error-Code", "GatedRepo")
            self.send_header("X-Repo-Commit", "".join(re.findall("[0-9a-f]{40}", path)))
            self.send_header("ETag", f'"{git_blob(body)}"')
            is_cut = state.fault == "cut" and self.command == "GET" and not tree
            self.send_header("Content-Length", str(len(body) - is_cut))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body[: len(body) - is_cut])

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def on_the_hub(name, files):
        entry = DATA_SETS[name]
        root = f"{urlparse(entry.address).path}/resolve/{entry.revision}/"
        state.files |= {root + path: content for path, content in files.items()}

    def on_github(name, files):
        entry = DATA_SETS[name]
        root = urlparse(entry.address).path
        assert files.keys() == entry.blobs.keys()
        state.files |= {root + path: content for path, content in files.items()}
        blobs = {path: git_blob(content) for path, content in files.items()}
        monkeypatch.setitem(DATA_SETS, name, replace(entry, address=address + root, blobs=blobs))

    monkeypatch.setenv("FIRSTWORDS_CACHE", str(tmp_path))
    monkeypatch.delenv("FIRSTWORDS_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        address = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        for module in ("constants", "file_download"):  # older versions keep a copy in the second
            monkeypatch.setattr(
                f"huggingface_hub.{module}.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False
            )
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.on_the_hub, state.on_github = on_the_hub, on_github
        yield state
        http.shutdown()


def test_an_entry_is_made_from_names_alone(mirror, corpus, cli, tmp_path):
    text = "\n".join(sentences()).encode()
    files = dict.fromkeys(DATA_SETS["babylm-2026-strict-small"].files, text)
    mirror.on_the_hub("babylm-2026-strict-small", {**files, "README.md": b"Not text to learn from"})
    pair = b'{"sentence_good": "the dog runs .", "sentence_bad": "the dog run ."}\n'
    tests = {
        f"evaluation_data/full_eval/{name}_filtered/x.jsonl": pair
        for name in ("blimp", "supplement")
    }
    mirror.on_the_hub("blimp_filtered", tests)
    trained = cli(
        "train", "babylm-2026-strict-small", *tiny_flags(), "--steps=2", "--out", tmp_path / "entry"
    )
    assert trained.err.index("Terms: ") < trained.err.index("Fetching")
    assert Run(tmp_path / "entry").record()["corpus"]["files"] == sorted(files)
    done = firstwords.submit(tmp_path / "entry")
    assert [result.task for result in done.results] == ["blimp_filtered", "supplement_filtered"]
    assert "hf auth login" in done.missing["ewok_filtered"]
    assert "could not be fetched" in done.missing["entity_tracking"]


@pytest.mark.parametrize(("fault", "advice"), [("cut", "try again"), ("gated", "hf auth login")])
def test_a_failure_on_the_hub_leaves_nothing(mirror, cli, tmp_path, fault, advice):
    mirror.on_the_hub("global_piqa_parallel", {"data/parallel_eng_latn.tsv": b"prompt\tlabel\n"})
    mirror.fault = fault
    outcome = cli("data", "get", "global_piqa_parallel")
    assert outcome.code == 1
    assert advice in outcome.err
    assert [path.suffix for path in (tmp_path / "data" / "eval").iterdir()] in ([], [".lock"])
    mirror.fault = None
    assert [file.name for file in fetch("global_piqa_parallel").iterdir()] == [
        "parallel_eng_latn.tsv"
    ]


def test_named_tasks_find_their_files_in_the_folders_of_a_download(mirror):
    mirror.on_github("qamr", {path: path.encode() for path in DATA_SETS["qamr"].blobs})
    (qamr,) = named_setups("qamr", None)
    assert qamr.train.read_text() == "filtered/train.tsv"
    assert (qamr.train.parents[1] / "wiki-sentences.tsv").is_file()

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for task, part in itertools.product(("a_control", "b_length"), ("train", "test")):
            archive.writestr(f"msgs/{task}/{part}.jsonl", f"{task} {part}")
    mirror.on_github("msgs", {"msgs.zip": packed.getvalue()})
    found = {setup.name: setup.train.read_text() for setup in named_setups("msgs", None)}
    assert found == {"msgs-a_control": "a_control train", "msgs-b_length": "b_length train"}


def test_a_file_that_is_not_the_pinned_one_is_refused(mirror, cli, tmp_path):
    mirror.on_github("ao-childes", {"aochildes.txt": b"look at the dog .\n"})
    mirror.files = dict.fromkeys(mirror.files, b"look at the cat .\n")
    outcome = cli("prepare", "ao-childes", "--out", tmp_path / "out")
    assert "aochildes.txt is not the file that was published" in outcome.err
    assert not (tmp_path / "data" / "corpora" / "ao-childes").exists()


def test_a_study_fetches_a_corpus_that_it_lacks_but_not_in_a_dry_run(
    mirror, in_this_process, no_drawing, tmp_path
):
    mirror.on_github("ao-childes", {"aochildes.txt": "\n".join(sentences()).encode()})
    design = {
        "data": {"speech": "ao-childes"},
        "recipe": "demo",
        "seeds": 1,
        "stages": {"first": {"train": "speech", "steps": 1}},
    }
    (file := tmp_path / "design.yaml").write_text(json.dumps(design))
    (planned,) = firstwords.study(file, tmp_path / "study", dry_run=True).runs
    assert "firstwords data get ao-childes" in planned["error"]
    assert [run["status"] for run in firstwords.study(file, tmp_path / "study").runs] == [
        "finished"
    ]


def test_glue_is_the_seven_tasks_that_babylm_now_gives_out(mirror):
    tasks = {"boolq", "multirc", "rte", "wsc", "mrpc", "qqp", "mnli"}
    names = (f"{task}.{part}.jsonl" for task in tasks for part in ("train", "valid"))
    files = {f"evaluation_data/full_eval/glue_filtered/{name}": b"{}" for name in names}
    mirror.on_the_hub("glue_filtered", files)
    assert {setup.name for setup in named_setups("glue", None)} == tasks
