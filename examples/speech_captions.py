"""English speech to live German captions: whisper-tiny listens, and t5-small translates.

pip install soundfile soxr
python examples/speech_captions.py talk.wav
"""

import argparse
import math
from collections.abc import Iterator
from os.path import commonprefix

import numpy as np
import soundfile
import soxr
from transformers import logging, pipeline

from laf_hf import Translator

RATE = 16_000
WINDOW = 15  # seconds, after which the audio is cut in mid-sentence. Whisper takes 30 at most


def settled_words(audio: np.ndarray) -> Iterator[tuple[int, list[str]]]:
    """After each second, the new words on which the last two transcripts agree. No later audio is used."""
    whisper = pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    options = {"language": "en", "task": "transcribe", "num_beams": 1}
    seconds, start, done, previous = math.ceil(len(audio) / RATE), 0.0, 0, []
    for now in range(1, seconds + 1):
        heard = whisper(audio[int(start * RATE) : now * RATE], return_timestamps="word", generate_kwargs=options)
        words = [chunk["text"].strip() for chunk in heard["chunks"]]
        agreed = len(words) if now == seconds else len(commonprefix([previous, words]))
        yield now, words[done:agreed]
        previous, done = words, max(done, agreed)
        # Whisper closes every transcript with a stop, so one counts only if a word follows it.
        stops = [count for count, word in enumerate(words[:-1][:done], start=1) if word.endswith((".", "?", "!"))]
        if cut := min(done, len(words)) if now - start >= WINDOW else max(stops, default=0):
            start += heard["chunks"][cut - 1]["timestamp"][1] or now - start
            previous, done = words[cut:], done - cut
        start = max(start, now - 2 * WINDOW + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wav")
    audio, rate = soundfile.read(parser.parse_args().wav, dtype="float32", always_2d=True)
    logging.set_verbosity_error()
    stream = Translator.from_pretrained("google-t5/t5-small", target_lang="de").stream()
    for now, words in settled_words(soxr.resample(audio.mean(axis=1), rate, RATE)):
        if words:
            print(
                f"{now:3} s  {' '.join(words):<40}", *(word.text for word in stream.push(" ".join(words))), flush=True
            )
    print(*(word.text for word in stream.flush()))


if __name__ == "__main__":
    main()
