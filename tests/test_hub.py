"""Downloads, by the Hub's real client, from a stand-in for the Hub on the loopback interface."""

import hashlib
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers
from huggingface_hub import constants

from nflkit.errors import UserError
from nflkit.models.checkpoint import open_model
from test_checkpoint import assert_same_weights, bare_vocabulary

LIMITED = (429, {"RateLimit": '"resolvers";r=0;t=240'})


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """It serves `folder`, after answering requests of the `method` with each of `refusals`."""
    hub = SimpleNamespace(folder=tiny["bert"], refusals=[], method="HEAD", requests=[], waits=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.requests.append(self.path)
            path, body = Path(hub.folder, self.path.rpartition("/")[2]), b""
            if hub.refusals and self.command == hub.method and "/resolve/" in self.path:
                status, headers = hub.refusals.pop(0)
            elif path.is_file():
                body = path.read_bytes()
                status, headers = 200, {"ETag": hashlib.sha256(body).hexdigest()}
            else:
                status, headers = 404, {"X-Error-Code": "EntryNotFound"}
            self.send_response(status)
            for key, value in (headers | {"X-Repo-Commit": "a" * 40, "Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(time, "sleep", hub.waits.append)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield hub
        server.shutdown()


def test_shards_and_a_bare_vocabulary_are_downloaded_once(hub, tiny):
    hub.folder = bare_vocabulary(tiny, "bert", {"do_lower_case": False})
    Path("model/model.safetensors").unlink()
    transformers.AutoModelForMaskedLM.from_pretrained(tiny["bert"]).save_pretrained("model", max_shard_size="40KB")
    assert_same_weights("some/model", tiny["bert"])
    shutil.rmtree("model")
    hub.requests.clear()
    assert open_model("some/model").tokenizer.encode("Fine fine").tokens == ["[CLS]", "[UNK]", "fine", "[SEP]"]
    assert_same_weights("some/model", tiny["bert"])
    assert hub.requests == []


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), "gated: accept its terms.*log in"),
        ((403, {"X-Error-Code": "GatedRepo"}), "gated: accept its terms.*log in"),
        ((401, {"X-Error-Code": "RepoNotFound"}), "private or does not exist.*log in"),
        (LIMITED, "rate limit: try again in 240 seconds"),
        ((429, {"Retry-After": "30"}), "rate limit: try again in 30 seconds"),
        ((429, {}), "rate limit: try again in a few minutes"),
    ],
)
def test_a_refused_download_names_its_cause_and_cure(hub, answer, message):
    hub.refusals = [answer] * 20
    with pytest.raises(UserError, match=message):
        open_model("some/model")


def test_a_cached_model_with_only_a_vocabulary_opens_offline(hub, tiny, monkeypatch):
    hub.folder = bare_vocabulary(tiny, "bert", None)
    open_model("some/model")
    shutil.rmtree(next(Path("hub").glob("*/.no_exist")))  # as when another program filled the cache
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_model("some/model").tokenizer.encode("Fine").tokens == ["[CLS]", "fine", "[SEP]"]


def test_a_servers_error_for_an_optional_file_stops_the_run(hub, tiny, monkeypatch):
    hub.folder = bare_vocabulary(tiny, "bert", {"do_lower_case": False})
    open_model("some/model")
    next(Path("hub").glob("*/snapshots/*/tokenizer_config.json")).unlink()
    hub.refusals = [(503, {})] * 20
    with pytest.raises(UserError, match="answers with the error 503"):
        open_model("some/model")
