"""Real LLM servers on loopback, and a stand-in that can be made to fail."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from urllib.request import ProxyHandler, build_opener

import pytest

from helpers import toy

NUMBERS = dict(zip(toy.ENGLISH, toy.GERMAN, strict=True)) | dict(zip(toy.GERMAN, toy.ENGLISH, strict=True))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


@contextmanager
def running(command, port, log, **environment):
    """Gives its address once it lists its models."""
    url = f"http://127.0.0.1:{port}/v1"
    options = {"env": os.environ | environment, "stderr": subprocess.STDOUT, "start_new_session": True}
    with open(log, "wb") as output, subprocess.Popen(list(map(str, command)), stdout=output, **options) as process:
        try:
            while not _answers(f"{url}/models"):
                assert process.poll() is None, log.read_text()[-3000:]
                time.sleep(0.1)
            yield url
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # each of them runs its model in a further process


def _answers(url):
    with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=5):
        return True
    return False


def numbers(prompt):
    """The toy task, on the source in a prompt of the usual form."""
    source = re.findall(r"\n\w+: (.*)\n\w+:<\|im_end\|>", prompt)[-1]
    return re.sub(r"\w+", lambda word: NUMBERS.get(word[0].lower(), word[0]), source)


class StandIn:
    """OpenAI's completions route, for a model whose whole answer is a function of its ChatML prompt.

    Attributes:
        faults: Each request takes the first: a status, `"cut"`, `"garbled"`, `"aborted"`, `"hang"` or None.
        before_reply: It is called with each request's body, on that request's thread.
        others: The log-probabilities of the tokens that it lists beside each of its own.
        requests, keys: The bodies of the completions, and all the keys that were sent.
    """

    def __init__(self, answer=numbers, models=("toy",), key=None):
        self.answer, self.models, self.key = answer, models, key
        self.faults, self.requests, self.keys, self.headers = [], [], set(), {}
        self.before_reply = lambda body: None
        self.others = {}
        self.port = 0

    def __enter__(self):
        self.stopped = Event()
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.stand_in = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def completion(self, body):
        prompt, _, written = body["prompt"].rpartition("assistant\n")
        whole = self.answer(prompt + "assistant\n")
        pieces = re.findall(r"\s*\S+", whole)[len(written.split()) :]
        pieces = re.findall(r"\s*\w+|\s*\S", whole[len(written) :] if whole.startswith(written) else "".join(pieces))
        kept = pieces[: body["max_tokens"]]
        text = "".join(kept)
        for stop in body.get("stop", ()):
            text = text.partition(stop)[0]
        is_cut = len(pieces) >= body["max_tokens"] and text == "".join(kept)
        scores = {"tokens": kept, "token_logprobs": [-0.1 * len(piece) for piece in kept]}
        scores["top_logprobs"] = [self.others] * len(kept)
        choice = {"text": text, "finish_reason": "length" if is_cut else "stop"}
        return {"choices": [choice | {"logprobs": scores if "logprobs" in body else None}]}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass  # a client has left


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self._is_allowed():
            models = {"data": [{"id": name} for name in self.server.stand_in.models]}
            self._reply(200, models) if self.path == "/v1/models" else self._reply(404, {})

    def do_POST(self):
        stand_in = self.server.stand_in
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self._is_allowed():
            return
        stand_in.requests.append(body)
        fault = stand_in.faults.pop(0) if stand_in.faults else None
        stand_in.before_reply(body)
        reply = stand_in.completion(body)
        if fault == "hang":
            stand_in.stopped.wait()
        elif fault == "aborted":
            self._reply(200, {"choices": [{"text": "", "finish_reason": "abort"}]})
        elif isinstance(fault, int):
            self._reply(fault, {"error": f"no, {self.headers['Authorization']}"})
        else:
            self._reply(200, reply, fault)

    def _is_allowed(self):
        stand_in = self.server.stand_in
        stand_in.keys.add(key := self.headers["Authorization"])
        if stand_in.key is None or key == f"Bearer {stand_in.key}":
            return True
        self._reply(401, {"error": f"wrong key: {key}"})
        return False

    def _reply(self, status, content, fault=None):
        data = json.dumps(content).encode()
        sent = data[: len(data) // 2] if fault else data
        self.send_response(status)
        for name, value in {
            "Content-Length": len(data if fault == "cut" else sent),
            **self.server.stand_in.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass
