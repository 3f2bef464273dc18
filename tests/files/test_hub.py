"""Fetching from the hub, with its own library, from a mock on this machine."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.hosts.test_gguf_files import FIRST, SECOND, THIRD, write_split
from tests.shipping.shipped import mgc, succeed

COMMIT = "a" * 40
FILES = {
    "/o/n/resolve/main/a.json": b"1",
    f"/o/n/resolve/{COMMIT}/a.json": b"1",
    f"/o/n/resolve/{COMMIT}/b.json": b"2",
    "/o/n/resolve/v2/a.json": b"3",
    "/o/n/resolve/refs%2Fpr%2F1/a.json": b"4",
    "/n/resolve/main/a.json": b"5",
    "/n/resolve/v2/sub/a.json": b"6",
    "/datasets/o/n/resolve/main/a.json": b"7",
    "/o/n/resolve/v2/config.json": b'{"n": 8}',
    "/n/resolve/main/config.json": b'{"n": 9}',
    "/o/n/resolve/main/vocab.txt": b"[UNK]\r\n[CLS]\r\n[SEP]\r\nup\r\nUp\r\n",
    f"/o/n/resolve/{COMMIT}/tokenizer_config.json": b'{"do_lower_case": false}',
    "/o/n/resolve/main/m.safetensors.index.json": b'{"weight_map": {"w": "1.safetensors"}}',
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path, b"")
        self.send_response(self.server.failure or (200 if content else 404))
        if "/v9/" in self.path:
            self.send_header("X-Error-Code", "RevisionNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(FILES.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.failure, address = None, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # The library's, between tries.
        threading.Thread(target=server.serve_forever, args=(0.001,)).start()
        yield server
        server.shutdown()


def run(expression):
    Path("program.mg").write_text(f"import _files\nprint {expression}")
    return mgc("run", "program.mg")


@pytest.mark.parametrize(
    ("expression", "number"),
    [
        ('load("hf://models/o/n/a.json")', 1),
        (f'load("hf://o/n@{COMMIT}/b.json")', 2),
        ('load("hf://o/n@v2/a.json")', 3),
        ('load("hf://o/n@refs/pr/1/a.json")', 4),
        ('load("hf://n/a.json")', 5),
        ('load("hf://n@v2/sub/a.json")', 6),
        ('load("hf://datasets/o/n/a.json")', 7),
        ('_files.config("o/n@v2").n', 8),
        ('_files.config("hf://models/o/n@v2").n', 8),
        ('_files.config("n").n', 9),
        ('encode(tokenizer("hf://o/n/vocab.txt"), "Up")[1]', 4),
    ],
)
def test_addresses(expression, number):
    assert int(succeed(run(expression))) == number


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ('found("hf://o/n@v9/a.json")', "the model o/n has no revision v9"),
        ('found("hf://o/n/m.safetensors.index.json")', "its shard 1.safetensors is not on the hub"),
        ('_files.config("models/n")', "no such folder"),
        ('_files.config("./n")', "there is no such folder\n"),
        ('_files.holds("/no/such", "a.json")', "there is no such folder\n"),
    ],
)
def test_errors(expression, words):
    assert words in run(expression).errors


@pytest.mark.parametrize("failure", ["offline", "closed", 503])
def test_no_answer_is_an_error_that_is_not_remembered(hub, monkeypatch, failure):
    succeed(run('load("hf://o/n/a.json")'))
    with monkeypatch.context() as outage:
        if failure == "offline":
            outage.setattr(constants, "HF_HUB_OFFLINE", True)
        elif failure == "closed":
            outage.setattr(hub, "verify_request", lambda *_: False)
        else:
            outage.setattr(hub, "failure", failure)
        assert "the hub cannot be reached" in run('found("hf://o/n/b.json")').errors
    assert succeed(run('found("hf://o/n/b.json")')) == b"true\n"


def test_an_absence_that_the_hub_stated_is_remembered(hub):
    assert succeed(run('found("hf://o/n/a.json") and found("hf://o/n/c.json")')) == b"false\n"
    hub.failure = 503
    assert succeed(run('found("hf://o/n/c.json")')) == b"false\n"
    Path("models--o--n/trees").mkdir(exist_ok=True)
    listing = {"format_version": 1, "files": {"a.json": {}, "b.json": {}}}
    Path(f"models--o--n/trees/{COMMIT}.json").write_text(json.dumps(listing))
    assert succeed(run('found("hf://o/n/d.json")')) == b"false\n"
    assert "the hub cannot be reached" in run('found("hf://o/n/b.json")').errors


def test_a_split_gguf_comes_with_its_parts(monkeypatch):
    write_split()
    for revision, name in ("main", FIRST), (COMMIT, SECOND), (COMMIT, THIRD):
        monkeypatch.setitem(FILES, f"/o/n/resolve/{revision}/{name}", Path(name).read_bytes())
        Path(name).unlink()
    assert int(succeed(run(f'load("hf://o/n/{FIRST}").n[1]'))) == 2
    monkeypatch.setitem(FILES, f"/n/resolve/main/{FIRST}", FILES[f"/o/n/resolve/main/{FIRST}"])
    assert f"{SECOND} is not on the hub" in run(f'load("hf://n/{FIRST}").n[1]').errors
