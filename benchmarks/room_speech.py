"""A recording at the speed of speech into a room with many viewers, against `laf serve --asr ...` on loopback.

A source word's lag runs from its end in the audio, as the recogniser times it, until a viewer has read it. A speaker
stays live if that lag does not grow, and the room has answered all audio soon after its end.
A translated word has the end of the last source word that was read, so its lag leaves out the wait for that word.
"""

import argparse
import asyncio
import json
from pathlib import Path
from time import perf_counter
from urllib.request import ProxyHandler, build_opener

import numpy as np
import uvloop
from room_load import Room, serving

from laf_hf.speech import read_audio
from laf_hf.speech.recogniser import RATE

_FRAME = RATE // 5  # as the page sends it
_MOST_VIEWERS = 900
_MOST_SECONDS = 3600


async def measure(room: Room, audio: np.ndarray, count: int) -> None:
    talk = room.ask("GET", "/languages")
    languages = [talk["source_lang"], *talk["target_langs"]]
    connections = [await room.viewer(f"lang={languages[number % len(languages)]}") for number in range(count)]
    frames = [(audio[at : at + _FRAME] * 32767).astype("<i2").tobytes() for at in range(0, len(audio), _FRAME)]
    async with room.speaker() as speaker:
        await speaker.recv()
        start = perf_counter()

        async def send() -> None:
            for number, frame in enumerate(frames, start=1):
                await asyncio.sleep(start + number * _FRAME / RATE - perf_counter())
                await speaker.send(frame)
            await speaker.send(json.dumps({"final": True}))

        sending = asyncio.create_task(send())
        for _ in range(len(frames) + 1):
            assert "error" not in (reply := json.loads(await speaker.recv())), reply
        await sending
        seconds = len(audio) / RATE
        print(f"All of {seconds:.0f} s was answered {perf_counter() - start - seconds:.1f} s after its end")
    await asyncio.sleep(1)
    for number, lang in enumerate(languages):
        viewers = [viewer for _, viewer in connections[number :: len(languages)]]
        [words] = {len(viewer.times) for viewer in viewers}  # all have had the same
        with build_opener(ProxyHandler({})).open(
            f"http://127.0.0.1:{room.port}{room.path}/events?lang={lang}"
        ) as events:
            data = (json.loads(line[6:]) for line in events if line.startswith(b"data: "))
            ends = np.array([next(data)["end"] for _ in range(words)])
        lags = np.array([viewer.times for viewer in viewers]) - start - ends
        thirds = ", ".join(f"{np.median(part):.1f}" for part in np.array_split(lags, 3, axis=1))
        print(
            f"{lang}: {words} words, median lag {np.median(lags):.1f} s, longest {lags.max():.1f} s; by thirds {thirds}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `laf serve`.", allow_abbrev=False)
    parser.add_argument("audio", type=Path)
    parser.add_argument("--viewers", type=int, default=200, help="shared among the languages")
    args, flags = parser.parse_known_args()
    if not 10 <= args.viewers <= _MOST_VIEWERS:
        parser.error(f"--viewers must be from 10 to {_MOST_VIEWERS}")
    audio = np.concatenate(list(read_audio(args.audio)))[: _MOST_SECONDS * RATE]
    with serving(flags) as (port, _):
        uvloop.run(asyncio.wait_for(measure(Room(port), audio, args.viewers), 3 * len(audio) / RATE + 60))


if __name__ == "__main__":
    main()
