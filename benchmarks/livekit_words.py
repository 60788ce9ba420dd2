"""WhisperLiveKit as a filter: raw audio in, and a JSON line for each committed word out.

It runs in its own environment. Its arguments are NAME=VALUE settings of that package.
"""

import asyncio
import json
import sys

from whisperlivekit.test_harness import TestHarness, TestState

shown = 0


def show(state: TestState) -> None:
    """It commits pieces of words, so the last word is whole only once it ends in a mark or another follows."""
    global shown
    words = state.committed_text.split()
    for word in words[shown : len(words) - bool(words and words[-1][-1].isalnum())]:
        print(json.dumps({"lang": "en", "text": word}), flush=True)
        shown += 1


async def main() -> None:
    async with TestHarness(lan="en", **dict(item.split("=", 1) for item in sys.argv[1:])) as harness:
        harness.on_update(show)
        while audio := await asyncio.to_thread(sys.stdin.buffer.read, 8000):
            await harness.feed_pcm(audio, speed=0)
        show(await harness.finish(timeout=120))


asyncio.run(main())
