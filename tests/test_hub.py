"""Pushing and loading by id, against a stand-in Hub on loopback."""

import base64
import hashlib
import json
import os
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import toy
from huggingface_hub import ModelCard

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    @property
    def files(self):
        return self.server.repos[re.search(r"/me/([\w-]+)", self.path)[1]]

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = {"errors": [], "warnings": []}
        if self.path.endswith("/repos/create"):
            answer = {"url": f"{self.server.url}/me/{json.loads(body)['name']}"}
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            answer = {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
        elif "/commit/" in self.path:
            for item in map(json.loads, body.splitlines()):
                if item["key"] == "file":
                    self.files[item["value"]["path"]] = base64.b64decode(item["value"]["content"])
            answer = {"commitUrl": f"{self.server.url}/me/toy/commit/{COMMIT}", "commitOid": COMMIT}
        self.reply(json.dumps(answer).encode())

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.files
        content = None
        if "/resolve/" in path:
            content = files.get(path.split("/", 5)[-1])
        elif path.endswith(("/tree/main", f"/tree/{COMMIT}")):
            listing = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
            content = json.dumps(listing).encode()
        elif "/tree/" not in path:
            siblings = [{"rfilename": name} for name in files]
            content = json.dumps({"id": "me/toy", "sha": COMMIT, "siblings": siblings}).encode()
        self.reply(content)

    do_HEAD = do_GET

    def reply(self, content):
        self.send_response(404 if content is None else 200)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        content = content or b""
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)


PUSHES = """
import sys
from laf_hf import Translator
from laf_hf.cli.main import main

learned, t5, *corpus = sys.argv[1:]
translator = Translator.from_pretrained(learned)
translator.push_to_hub("me/toy")
translator.push_to_hub("me/edited")
translator.model.save_pretrained("parts", push_to_hub=True, repo_id="me/parts")
translator.tokenizer.push_to_hub("me/parts")
Translator.from_pretrained(t5, target_lang="de").push_to_hub("me/converted")
flags = ["--push-to-hub", "--hub-model-id=me/trained", "--hub-token=hf_secret", "--max-steps=1", "--lora-rank=2"]
assert main(["train", "--model", learned, *corpus, *flags, "--output-dir=out"]) == 0
"""


@pytest.fixture(scope="module")
def hub(pretrained, corpus, tmp_path_factory):
    """A stand-in Hub that holds what `PUSHES` pushed. Its `run` starts a process with an empty cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos, server.url = defaultdict(dict), f"http://127.0.0.1:{server.server_port}"
        server.repos["edited"]["README.md"] = b"My own words."
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": server.url, "HF_TOKEN": "stand-in", "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0"}

        def run(code, *arguments):
            home = tmp_path_factory.mktemp("client")
            return toy.python(code, *arguments, env=os.environ | env | {"HF_HOME": str(home)}, cwd=home)

        server.run = run
        try:
            run(PUSHES, toy.FORMAT_1, pretrained("t5"), *corpus)
            yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["toy", "parts", "converted", "trained"])
def test_each_push_holds_a_whole_model_and_its_card(hub, name):
    files = hub.repos[name]
    assert {"config.json", "model.safetensors", "modeling_laf.py", "tokenizer.json"} <= files.keys()
    card = ModelCard(files["README.md"].decode())
    assert "simultaneous-translation" in card.data.tags and f"from_pretrained('me/{name}')" in card.text
    assert not any(b"hf_secret" in content for content in files.values())


def test_a_card_edited_on_the_hub_is_kept(hub):
    assert hub.repos["edited"]["README.md"] == b"My own words."
    assert "model.safetensors" in hub.repos["edited"]


def test_loading_back_by_id(hub):
    code = """
import sys
from transformers import AutoModelForSeq2SeqLM, pipeline
print(type(AutoModelForSeq2SeqLM.from_pretrained("me/converted", trust_remote_code=True)).__module__)
from laf_hf import Translator
print(Translator.from_pretrained("me/trained").translate(["eins zwei"])[0].text)
print(pipeline("simultaneous-translation", model="me/parts")("drei vier")["translation_text"])
exec(sys.argv[1])
"""
    example = hub.repos["toy"]["README.md"].decode().split("```python")[1].split("```")[0]
    lines = hub.run(code, example).splitlines()
    assert lines[:3] == ["laf_hf.modeling_laf", "one two", "three four"] and lines[-1].startswith("[")
