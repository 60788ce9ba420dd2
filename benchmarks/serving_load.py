"""Many speakers at once against `laf serve`, which this script starts on loopback and stops again.

A word's time runs from when it was due to be spoken until its reply is read, so a late sender hides nothing.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil
from heavy_clients import HEAVY
from websockets.asyncio.client import connect

from laf_hf.text.speech import as_recognised

_MOST_WORDS = 1_000_000
_GOAL_MS = 200
_LAST_REPLY_SECONDS = 30


async def speak(url: str, words: list[str], rate: float, start: float) -> list[float]:
    """The milliseconds that each word waited."""
    async with connect(url, proxy=None) as socket:
        await socket.recv()

        async def send() -> None:
            for index, word in enumerate(words):
                await asyncio.sleep(start + index / rate - perf_counter())
                await socket.send(json.dumps({"text": word}))

        sender, waits = asyncio.create_task(send()), []
        for index in range(len(words)):
            if "error" in (reply := json.loads(await socket.recv())):
                raise RuntimeError(reply["message"])
            waits.append(1000 * (perf_counter() - start - index / rate))
        await sender
        return waits


async def burden(address: str, kind: str) -> None:
    """The heaviest legal client of a kind. It sends again as soon as it has its reply."""
    query, message = HEAVY[kind]
    text = json.dumps(message, ensure_ascii=False)
    while query is None:
        reader, writer = await asyncio.open_connection(*address.split(":"))
        head = f"POST /translate HTTP/1.1\r\nHost: {address}\r\nContent-Length: {len(text.encode())}\r\n\r\n"
        writer.write((head + text).encode())
        try:
            if b" 200 " not in (status := await reader.readline()):
                raise RuntimeError(status)
        finally:
            writer.close()
    async with connect(f"ws://{address}/stream?{query}", proxy=None, max_size=None, close_timeout=0.1) as socket:
        while "error" not in (reply := json.loads(await socket.recv())):
            await socket.send(text)
    raise RuntimeError(reply["message"])


def memory(server: subprocess.Popen) -> int:
    return psutil.Process(server.pid).memory_info().rss // 2**20


async def beside(address: str, kind: str | None, lines: list[str], args: argparse.Namespace) -> list[float]:
    async with asyncio.TaskGroup() as group:
        heavy = group.create_task(burden(address, kind) if kind else asyncio.sleep(0))
        waits = await measure(f"ws://{address}/stream", lines, args)
        heavy.cancel()
    return waits


async def measure(url: str, lines: list[str], args: argparse.Namespace) -> list[float]:
    draws, count, start = random.Random(0), int(args.seconds * args.rate), perf_counter() + 2 + args.streams / 200
    speakers = []
    for _ in range(args.streams):
        talk = (word for line in cycle(draws.sample(lines, min(len(lines), count))) for word in line.split())
        speakers.append(speak(url, list(islice(talk, count)), args.rate, start + draws.random() / args.rate))
    async with asyncio.timeout(start - perf_counter() + args.seconds + _LAST_REPLY_SECONDS):
        return [wait for waits in await asyncio.gather(*speakers) for wait in waits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `laf serve`.", allow_abbrev=False)
    parser.add_argument("source", type=Path, help="sentences to speak, one a line")
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--rate", type=float, default=2.5, help="words a second in each stream")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--recognised", action="store_true", help="drop case and punctuation")
    parser.add_argument("--heavy", nargs="*", choices=HEAVY, help="measure again beside each heavy client, or these")
    args, flags = parser.parse_known_args()
    if not (args.streams > 0 and args.rate > 0 and 1 <= args.rate * args.seconds <= _MOST_WORDS / args.streams):
        parser.error(f"each stream needs a word, and all together may have {_MOST_WORDS:,}")
    lines = args.source.read_text(encoding="utf-8").splitlines()
    lines = [line for line in map(as_recognised if args.recognised else str.strip, lines) if line]
    command = [sys.executable, "-m", "laf_hf.cli", "serve", f"--max-streams={args.streams + 2}", *flags]
    with subprocess.Popen([*command, "--host=127.0.0.1", "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (address := server.stdout.readline().partition("http://")[2].strip()):
                sys.exit("The server did not start.")
            print(f"Speaking for {args.seconds:g} s at a time, to a server of {memory(server)} MB", file=sys.stderr)
            for kind in [None, *(() if args.heavy is None else args.heavy or HEAVY)]:
                waits = np.array(asyncio.run(beside(address, kind, lines, args)))
                median, p99, longest = np.percentile(waits, [50, 99, 100])
                print(
                    f"{args.streams} streams{f' beside {kind}' if kind else ''}, {len(waits)} words: "
                    f"median {median:.0f} ms, p99 {p99:.0f} ms, longest {longest:.0f} ms; "
                    f"{(waits <= _GOAL_MS).mean():.2%} within {_GOAL_MS} ms; then {memory(server)} MB",
                    flush=True,
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
