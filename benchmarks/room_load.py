"""Many viewers of one room against `laf serve`, which this script starts on loopback and stops again.

A word's time runs from when the speaker sent the message that committed it until a viewer has read it. So it holds the
translation and the store too, and is longer than the time from the commit.
Meanwhile somebody corrects the latest sentence.
"""

import argparse
import asyncio
import gc
import json
import resource
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil
import uvloop
from websockets.asyncio.client import connect

_GOAL_MS = 250
_MOST_DELIVERIES = 5_000_000
_LAST_WORD_SECONDS = 10


class Viewer(asyncio.Protocol):
    """Notes when words and corrections arrive. It parses nothing, since it shares the cores with the server."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.corrections: list[float] = []
        self.is_open = False
        self._tail = b""

    def data_received(self, data: bytes) -> None:
        self.is_open = True
        text = self._tail + data
        now = perf_counter()
        self.times += [now] * text.count(b'"joined":')
        self.corrections += [now] * text.count(b"event: co")
        self._tail = text[-8:]


class Room:
    def __init__(self, port: int, **fields: object) -> None:
        self.port = port
        self.path = "/rooms"
        self._headers: dict[str, str] = {}
        opened = self.ask("POST", "", **fields)
        self.path += f"/{opened['room']}"
        self._headers = {"Authorization": f"Bearer {opened['speaker_token']}"}

    def ask(self, method: str, route: str, **fields: object) -> dict:
        body = None if method == "GET" else json.dumps(fields).encode()
        request = Request(f"http://127.0.0.1:{self.port}{self.path}{route}", body, self._headers, method=method)
        return json.load(build_opener(ProxyHandler({})).open(request))

    def speaker(self) -> connect:
        return connect(f"ws://127.0.0.1:{self.port}{self.path}/speak", proxy=None, additional_headers=self._headers)

    async def viewer(self, query: str = "") -> tuple[asyncio.Transport, Viewer]:
        transport, viewer = await asyncio.get_running_loop().create_connection(Viewer, "127.0.0.1", self.port)
        transport.write(f"GET {self.path}/events?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return transport, viewer


@contextmanager
def serving(flags: list[str]) -> Iterator[tuple[int, psutil.Process]]:
    """The port and the process of a server with a store of its own."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "laf_hf.cli", "serve", f"--store={folder}/rooms", *flags]
        with psutil.Popen([*command, "--host=127.0.0.1", "--port=0"], stdout=subprocess.PIPE) as server:
            try:
                if not (port := server.stdout.readline().rpartition(b":")[2].strip()):
                    sys.exit("The server did not start.")
                yield int(port), server
            finally:
                server.terminate()


async def measure(room: Room, words: list[str], args: argparse.Namespace) -> dict[str, tuple[np.ndarray, int]]:
    """The milliseconds of each word and correction that reached each viewer, and how many were due."""
    connections = [await room.viewer() for _ in range(args.viewers + args.stalled)]
    for transport, _ in connections[args.viewers :]:
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        transport.pause_reading()
    viewers = [viewer for _, viewer in connections[: args.viewers]]
    while not all(viewer.is_open for viewer in viewers):
        await asyncio.sleep(0.1)
    gc.disable()  # this script's own pauses would count against the server
    sent: list[float] = []
    answered: list[float] = []
    corrected: list[float] = []
    finished: list[str] = []

    async def correct() -> None:
        while True:
            await asyncio.sleep(args.correct_every)
            if finished:
                number = (await asyncio.to_thread(room.ask, "GET", "/status"))["sentence"] - 1
                corrected.append(perf_counter())
                await asyncio.to_thread(room.ask, "PUT", f"/sentences/{number}", text=finished[-1])

    async with room.speaker() as speaker:
        await speaker.recv()
        correcting = asyncio.create_task(correct())
        start = perf_counter()
        opening = 0
        for index, word in enumerate(words):
            await asyncio.sleep((due := start + index / args.rate) - perf_counter())
            await speaker.send(json.dumps({"text": word}))
            reply = json.loads(await speaker.recv())
            sent += [due] * len(reply["words"])
            answered += [perf_counter()] * len(reply["words"])
            if reply["sentence_start"] > opening:
                finished.append(" ".join(words[opening : reply["sentence_start"]]))
                opening = reply["sentence_start"]
        if correcting.done():
            correcting.result()
        correcting.cancel()
    deadline = perf_counter() + _LAST_WORD_SECONDS
    while perf_counter() < deadline and any(
        len(viewer.times) < len(sent) or len(viewer.corrections) < len(corrected) for viewer in viewers
    ):
        await asyncio.sleep(0.1)
    for transport, _ in connections:
        transport.close()

    def waits(dues: list[float], arrivals: list[list[float]]) -> tuple[np.ndarray, int]:
        found = [1000 * (seen - due) for times in arrivals for seen, due in zip(times, dues, strict=False)]
        return np.array(found), len(dues) * len(arrivals)

    return {
        "words": waits(sent, [viewer.times for viewer in viewers]),
        "words, from the speaker's reply": waits(answered, [viewer.times for viewer in viewers]),
        "corrections": waits(corrected, [viewer.corrections for viewer in viewers]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `laf serve`.", allow_abbrev=False)
    parser.add_argument("source", type=Path, help="text to speak")
    parser.add_argument("--viewers", type=int, default=2000)
    parser.add_argument("--stalled", type=int, default=20, help="more viewers, who never read")
    parser.add_argument("--rate", type=float, default=2.5, help="words a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--correct-every", type=float, default=10, metavar="SECONDS")
    args, flags = parser.parse_known_args()
    count = int(args.rate * args.seconds)
    everyone = args.viewers + args.stalled
    if not (args.viewers > 0 and args.stalled >= 0 and args.rate > 0 and 10 <= count <= _MOST_DELIVERIES / everyone):
        parser.error(f"the talk needs ten words, and all viewers together may get {_MOST_DELIVERIES:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (everyone + 100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    words = list(islice(cycle(args.source.read_text(encoding="utf-8").split()), count))
    with serving([f"--max-viewers={everyone}", *flags]) as (port, _):
        print(f"Speaking for {args.seconds:g} s", file=sys.stderr)
        results = uvloop.run(asyncio.wait_for(measure(Room(port), words, args), 2 * args.seconds + 60))
    for kind, (waits, due) in results.items():
        median, p99, longest = np.percentile(waits if len(waits) else [np.nan], [50, 99, 100])
        print(
            f"{args.viewers} viewers, {len(waits)} of {due} {kind}: median {median:.0f} ms, p99 {p99:.0f} ms, "
            f"longest {longest:.0f} ms; {(waits <= _GOAL_MS).sum() / max(1, due):.2%} within {_GOAL_MS} ms"
        )


if __name__ == "__main__":
    main()
