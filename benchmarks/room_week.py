"""A week of talks in several halls, as fast as `laf serve` takes them, under its default limits.

After the first and the last talk of the first hall, which have the same text, it measures what a viewer who comes late
and a speaker who reconnects cost the server. Only that hall is translated, to save time.
"""

import argparse
import asyncio
import json
from collections.abc import Awaitable, Callable
from itertools import accumulate, cycle, islice, takewhile
from pathlib import Path

import psutil
from room_load import Room, serving
from tqdm import tqdm

_MOST_WORDS = 2_000_000
_REPEATS = {"A late viewer": 400, "A reconnecting speaker": 40}


async def speak(room: Room, lines: list[str]) -> int:
    """Returns the number of words that viewers get. The last sentence stays open."""
    count = 0
    async with room.speaker() as speaker:
        await speaker.recv()
        for text in [*lines, " ".join(lines[0].split()[:4])]:
            await speaker.send(json.dumps({"text": text}))
            count += len(json.loads(await speaker.recv())["words"])
    return count


async def costs(room: Room, words: int, server: psutil.Process) -> list[float]:
    """In milliseconds of the server's CPU time."""

    async def view() -> None:
        transport, viewer = await room.viewer()
        while len(viewer.times) < words:
            await asyncio.sleep(0.001)
        transport.close()

    async def reconnect() -> None:
        async with room.speaker() as speaker:
            assert json.loads(await speaker.recv())["ready"]

    async def cost(action: Callable[[], Awaitable[None]], repeats: int) -> float:
        before = sum(server.cpu_times()[:2])
        for _ in range(repeats):
            await action()
        return 1000 * (sum(server.cpu_times()[:2]) - before) / repeats

    return [await cost(*item) for item in zip((view, reconnect), _REPEATS.values(), strict=True)]


async def week(port: int, server: psutil.Process, lines: list[str], args: argparse.Namespace) -> None:
    halls = [Room(port), *(Room(port, target_langs=[]) for _ in range(args.halls - 1))]
    found = []
    for number in tqdm(range(args.talks), unit="round"):
        for room in halls[::-1]:
            if number:
                room.ask("POST", "/talks", title=f"Talk {number}")
            words = await speak(room, lines)
        if number in (0, args.talks - 1):
            found.append(await costs(halls[0], words, server))
    print(f"{sum(len(room.ask('GET', '/talks')['talks']) for room in halls)} talks, and no refusal")
    stored = sum(Path(file.path).stat().st_size for file in server.open_files() if Path(file.path).name == "rooms")
    print(f"The store has {stored / 1e6:.0f} MB, and the server {server.memory_info().rss / 1e6:.0f} MB of memory")
    for name, (first, last) in zip(_REPEATS, zip(*found, strict=True), strict=True):
        print(f"{name}: {first:.1f} ms in the first talk, {last:.1f} ms in the last")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `laf serve`.", allow_abbrev=False)
    parser.add_argument("source", type=Path, help="sentences to speak, one a line")
    parser.add_argument("--halls", type=int, default=10)
    parser.add_argument("--talks", type=int, default=15, help="in each hall")
    parser.add_argument("--words", type=int, default=5000, help="of each talk")
    args, flags = parser.parse_known_args()
    if not (args.halls > 0 and args.talks > 1 and 100 <= args.words <= _MOST_WORDS / (args.halls * args.talks)):
        parser.error(f"a hall needs two talks of 100 words, and all together may have {_MOST_WORDS:,}")
    text = [line for line in args.source.read_text(encoding="utf-8").splitlines() if line.strip()]
    totals = takewhile(lambda total: total <= args.words, accumulate(len(line.split()) for line in cycle(text)))
    with serving(flags) as (port, server):
        asyncio.run(week(port, server, list(islice(cycle(text), len(list(totals)))), args))


if __name__ == "__main__":
    main()
