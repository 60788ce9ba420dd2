"""A recording's words with their times, by `Whisper` and by faster-whisper on the same weights in int8.

    python benchmarks/recordings.py TALK.flac TALK.txt --source-lang en

Each side runs on one thread, and only the CPU time of recognition counts. It needs `pip install faster-whisper`.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import torch
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel

from laf_hf.evaluation.speech import word_error_rate
from laf_hf.speech import Captioner, Whisper, read_audio
from laf_hf.speech.audio import WHOLE_WINDOWS, in_steps
from laf_hf.speech.recogniser import DEFAULT_ASR, RATE
from laf_hf.text.words import join_words


def ours(model: Whisper, language: str, audio: np.ndarray) -> str:
    captioner = Captioner(model, source_lang=language, repair=False)
    captions = [caption for piece in in_steps([audio], WHOLE_WINDOWS) for caption in captioner.push(piece)]
    return join_words([*captions, *captioner.flush()])


def theirs(model: WhisperModel, language: str, beams: int, audio: np.ndarray) -> str:
    segments, _ = model.transcribe(audio, language, beam_size=beams, word_timestamps=True)
    return "".join(segment.text for segment in segments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", type=Path)
    parser.add_argument("transcript", type=Path)
    parser.add_argument("--source-lang", default="en")
    args = parser.parse_args()
    torch.set_num_threads(1)
    audio = np.concatenate(list(read_audio(args.audio, seconds=60)))
    said = " ".join(args.transcript.read_text(encoding="utf-8").split())
    with TemporaryDirectory() as scratch:
        converter = TransformersConverter(DEFAULT_ASR, copy_files=["tokenizer.json"])
        folder = converter.convert(f"{scratch}/model", quantization="int8")
        peer = partial(theirs, WhisperModel(folder, compute_type="int8", cpu_threads=1), args.source_lang)
    sides = {"laf-hf": partial(ours, Whisper.from_pretrained(), args.source_lang)}
    for name, side in (sides | {"Its default, five beams": partial(peer, 5), "Greedy": partial(peer, 1)}).items():
        began = process_time()
        errors = word_error_rate(side(audio), said)
        cost = (process_time() - began) * RATE / len(audio)
        print(f"{name}: {errors:.1%} word errors, {cost:.2f} CPU seconds a second", flush=True)


if __name__ == "__main__":
    main()
