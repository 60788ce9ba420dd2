"""Pushing and loading by id, against a stand-in Hub on loopback."""

import base64
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import toy

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = {"url": f"{self.server.url}/me/toy", "errors": [], "warnings": []}
        if "/preupload/" in self.path:
            files = json.loads(body)["files"]
            answer = {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
        elif "/commit/" in self.path:
            for item in map(json.loads, body.splitlines()):
                if item["key"] == "file":
                    self.server.files[item["value"]["path"]] = base64.b64decode(item["value"]["content"])
            answer = {"commitUrl": f"{self.server.url}/me/toy/commit/{COMMIT}", "commitOid": COMMIT}
        self.reply(json.dumps(answer).encode())

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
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


def test_push_and_load_by_id(tmp_path):
    code = """
import sys
from laf_hf import Translator
Translator.from_pretrained(sys.argv[1]).push_to_hub("me/toy")
print(Translator.from_pretrained("me/toy").translate(["eins zwei"])[0].text)
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": server.url, "HF_TOKEN": "stand-in", "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0"}
        try:
            printed = toy.python(code, toy.FORMAT_1, env=os.environ | hub | {"HF_HOME": str(tmp_path)}, cwd=tmp_path)
        finally:
            server.shutdown()
    assert printed == "one two\n"
    assert {"config.json", "model.safetensors", "modeling_laf.py", "tokenizer.json"} <= server.files.keys()
