"""`firstwords data`, against a server on the loopback address."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from firstwords.core.downloads.catalogue import DATA_SETS, DataSet
from firstwords.core.downloads.fetch import fetch, find_or_fetch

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
