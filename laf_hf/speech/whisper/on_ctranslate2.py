"""Whisper's network on CTranslate2, for a GPU and for faster-whisper's folders."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from laf_hf.speech.recogniser import extra
from laf_hf.speech.whisper.network import COLUMNS, POSITIONS, SMALL, Alignment, padded

# On a CPU, whisper-small needs a shorter window to keep up. With less silence it writes on after the speech has ended.
_LEAST_COLUMNS, _LEAST_PADDING = 800, 300


class CTranslate2Network:
    """A `Network`, from a converted folder. It raises `ValueError` or `RuntimeError` if it cannot use the device."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._model = extra("ctranslate2").models.Whisper(
            str(folder),
            device.type,
            device_index=device.index or 0,
            compute_type="int8" if device.type == "cpu" else "float16",
            intra_threads=torch.get_num_threads(),
        )
        self.mels = self._model.n_mels
        self.is_multilingual = self._model.is_multilingual
        self.width = self._encoded(np.zeros((1, self.mels, 100), np.float32)).shape[-1]  # it finds CUDA's libraries now
        self._is_shortened = self.width == SMALL and device.type == "cpu"

    @classmethod
    def converted(cls, model: Any, tokenizer: Any, device: torch.device) -> "CTranslate2Network":
        """From Transformers' model and tokenizer."""

        class Converter(extra("ctranslate2").converters.TransformersConverter):  # type: ignore[misc]
            def load_model(self, *_: Any, **__: Any) -> Any:
                return model

            def load_tokenizer(self, *_: Any, **__: Any) -> Any:
                return tokenizer

        with TemporaryDirectory() as scratch:
            model.config.save_pretrained(scratch)  # the converter reads this itself
            return cls(Converter(scratch).convert(str(Path(scratch, "converted")), quantization="float16"), device)

    def encode(self, mel: np.ndarray) -> Any:
        columns = max(_LEAST_COLUMNS, mel.shape[-1] + _LEAST_PADDING) if self._is_shortened else COLUMNS
        return self._encoded(padded(mel, columns))

    def detect(self, audio: Any) -> tuple[str, float]:
        return self._model.detect_language(audio)[0][0]

    def next_logits(self, audio: Any, prompt: list[int]) -> np.ndarray:
        settings = {"suppress_tokens": [], "return_logits_vocab": True, "max_length": len(prompt) + 1}
        [result] = self._model.generate(audio, [prompt], beam_size=1, **settings)
        return np.array(result.logits[0][0].to_device(extra("ctranslate2").Device.cpu), np.float32).ravel()

    def greedy(
        self, audio: Any, prompt: list[int], prefix: list[int], most: int, suppressed: Sequence[int]
    ) -> tuple[list[int], float]:
        most += len(prefix)
        [result] = self._model.generate(
            audio,
            [prompt + prefix],
            beam_size=1,
            max_length=min(POSITIONS, max(2 * most, len(prompt) + most)),  # it writes at most half of this
            suppress_tokens=[-1, *suppressed],  # -1 stands for the model's own list
            suppress_blank=not prefix,
            return_no_speech_prob=True,
        )
        return result.sequences_ids[0][len(prefix) :], result.no_speech_prob

    def align(self, audio: Any, start: list[int], tokens: list[int], columns: int) -> Alignment:
        [aligned] = self._model.align(audio, start, [tokens], columns)
        places, states = np.array(aligned.alignments).T  # the path visits each token, and last the end
        firsts = np.searchsorted(places, range(len(tokens) + 1)).clip(max=len(places) - 1)
        return Alignment(np.array(aligned.text_token_probs), states[firsts])

    def _encoded(self, mel: np.ndarray) -> Any:
        return self._model.encode(extra("ctranslate2").StorageView.from_array(np.ascontiguousarray(mel)))
