"""What laf-hf adds to a served model's time, against a stand-in on loopback that takes a fixed time for each request.

The stand-in swaps each source word for one from the reference file, so its words take as many tokens as real ones.
"""

import asyncio
import re
import socket
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from multiprocessing import Process, Value
from pathlib import Path
from time import perf_counter
from typing import Any
from zlib import crc32

from aiohttp import web
from transformers import AutoTokenizer

from laf_hf import Translator

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
POLICIES = "local-agreement", "wait-k", "confidence"
_LISTED = 5


def stand_in(listener: socket.socket, args: Namespace, requests: Any) -> None:
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    words = sorted(set(re.findall(r"[^\W\d_]+", args.reference.read_text(encoding="utf-8"))))

    async def complete(request: web.Request) -> web.Response:
        due = perf_counter() + args.request_ms / 1000
        body = await request.json()
        prompt, _, written = body["prompt"].rpartition("assistant\n")
        source = re.findall(r"\nEnglish: (.*)\nGerman:", prompt)[-1]
        whole = re.sub(r"\b[^\W\d_]+\b", lambda word: words[crc32(word[0].encode()) % len(words)], source)
        rest = whole[len(written) :] if whole.startswith(written) else ""
        ids = tokenizer.encode(rest, add_special_tokens=False)[: body["max_tokens"]]
        choice = {
            "text": tokenizer.decode(ids),
            "finish_reason": "length" if len(ids) == body["max_tokens"] else "stop",
        }
        if "logprobs" in body:
            listed = [{tokenizer.decode([token + rank]): -0.1 - 4 * rank for rank in range(_LISTED)} for token in ids]
            tokens = [tokenizer.decode([token]) for token in ids]
            choice["logprobs"] = {"tokens": tokens, "token_logprobs": [-0.1] * len(ids), "top_logprobs": listed}
        requests.value += 1
        await asyncio.sleep(due - perf_counter())
        return web.json_response({"choices": [choice]})

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": args.model}]})

    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/v1/completions", complete)])
    web.run_app(app, sock=listener, print=None)


def own_share(translator: Translator, policy: str, args: Namespace, requests: Any) -> str:
    """All of a stream's time beyond the stand-in's fixed one counts as ours, so HTTP on both sides does too."""
    words = args.source.read_text(encoding="utf-8").split()[: args.words]
    translator.stream(policy=policy).push("It has 2 words. The first loads what is loaded late.", final=True)
    stream = translator.stream(policy=policy)
    requests.value = 0
    began = perf_counter()
    for word in words:
        stream.push(word)
    spent = 1000 * (perf_counter() - began)
    ours = spent - requests.value * args.request_ms
    return f"{requests.value / len(words):.2f} requests and {ours / len(words):.1f} ms a word, or {ours / spent:.1%}"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="English sentences, one a line")
    parser.add_argument("reference", type=Path, help="German text")
    parser.add_argument("--model", default=MODEL, help="for its tokenizer; its chat template must be ChatML")
    parser.add_argument("--policy", nargs="+", default=POLICIES)
    parser.add_argument("--request-ms", type=float, default=100)
    parser.add_argument("--words", type=int, default=150, help="for one stream alone")
    parser.add_argument("--streams", nargs="+", default=["32"])
    parser.add_argument("--seconds", default="30")
    args = parser.parse_args()
    requests = Value("i", 0)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        Process(target=stand_in, args=(listener, args, requests), daemon=True).start()
        translator = Translator.from_pretrained(args.model, source_lang="en", target_lang="de", base_url=url)
        for policy in args.policy:
            print(f"{policy}, one stream: {own_share(translator, policy, args, requests)}", flush=True)
            load = [args.source, "--goal=300", f"--seconds={args.seconds}", "--streams", *args.streams]
            flags = [f"--model={args.model}", f"--base-url={url}", "--source-lang=en", "--target-lang=de"]
            script = Path(__file__).with_name("serving_load.py")
            subprocess.run([sys.executable, script, *load, *flags, f"--policy={policy}"], check=True)


if __name__ == "__main__":
    main()
