"""How close Whisper stays to its full window of 30 s, with sampled silence and with a window that is cut short.

    python benchmarks/whisper_window.py TALK.flac... --asr openai/whisper-small

It takes random pieces of 3 to 7 s. Each window is forced to write the full window's tokens, all in int8.
"""

import argparse
from collections import defaultdict
from unittest.mock import patch

import numpy as np
import torch
import transformers
from tqdm import tqdm

from laf_hf.speech import read_audio
from laf_hf.speech.recogniser import DEFAULT_ASR, RATE
from laf_hf.speech.whisper import on_onnx

_WINDOWS = {
    "Full": lambda spoken: (np.arange(1500), np.ones(1500)),
    "Cut short": lambda spoken: (np.arange(size := max(400, spoken + 150)), np.ones(size)),
    "Sampled": on_onnx.sampled_window,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", nargs="+")
    parser.add_argument("--asr", default=DEFAULT_ASR)
    parser.add_argument("--pieces", type=int, default=4, help="of each file")
    args = parser.parse_args()
    processor = transformers.WhisperProcessor.from_pretrained(args.asr)
    ids = processor.tokenizer.convert_tokens_to_ids
    model = transformers.WhisperForConditionalGeneration.from_pretrained(args.asr)
    network = on_onnx.OnnxNetwork(model, processor.tokenizer)
    chance = np.random.default_rng(1)
    recordings = [np.concatenate(list(read_audio(path, seconds=60))) for path in args.audio]
    divergences = defaultdict(list)
    states = defaultdict(list)
    for audio in tqdm(recordings * args.pieces):
        start = chance.integers(len(audio) - 7 * RATE)
        piece = audio[start : start + round(chance.uniform(3, 7) * RATE)]
        mel = processor.feature_extractor(piece, sampling_rate=RATE, padding=False, return_tensors="np").input_features
        encoded = {}
        for name, window in _WINDOWS.items():
            with patch.multiple(on_onnx, sampled_window=window, _SAMPLED_WIDTHS=[network.width]):
                encoded[name] = network.encode(mel)
        language = network.detect(encoded["Full"])[0]
        prompt = ids(["<|startoftranscript|>", language, "<|transcribe|>", "<|notimestamps|>"])
        tokens = network.greedy(encoded["Full"], prompt, [], 60, [])[0]
        scores = {}
        for name, heard in encoded.items():
            logits = [network.next_logits(heard, prompt + tokens[:count]) for count in range(len(tokens) + 1)]
            scores[name] = torch.from_numpy(np.array(logits)).log_softmax(1)
            divergences[name] += (scores["Full"].exp() * (scores["Full"] - scores[name])).sum(1).tolist()
            states[name].append(len(heard["audio_bias"]))
    for name in _WINDOWS:
        print(f"{name}: {np.mean(states[name]):.0f} states, KL {np.mean(divergences[name]):.3f} nats a token")


if __name__ == "__main__":
    main()
