"""Whisper's network on ONNX Runtime, for a CPU.

A live run repeats the words that are committed. Here they take one pass with the prompt, and the audio's keys and
values are computed once for all passes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from laf_hf.backends.onnx.graph import Feed, Graph, Int8Graph
from laf_hf.speech.whisper.alignment import token_starts
from laf_hf.speech.whisper.network import BASE, COLUMNS, POSITIONS, SMALL, Alignment, padded, softmax
from laf_hf.speech.whisper.programs import decoder_program, encoder_program

_ENGLISH_VOCABULARY = 51_864
# These stay closer to their full window with sampled silence than with a window that is cut short. whisper-tiny does
# not, and the larger models are untried.
_SAMPLED_WIDTHS = BASE, SMALL
_SILENT_ROWS = 4
# States of the silence after the audio: the first and the last, which are all computed, and the samples between them.
_FIRST_SILENT, _SAMPLED, _LAST_SILENT = 16, 56, 4


class _Pass(NamedTuple):
    """The asked logits [N, V], the aligning heads' scores [A, T, J], and the keys and values of all tokens so far."""

    logits: np.ndarray
    scores: np.ndarray
    past: list[np.ndarray]


class OnnxNetwork:
    """A `Network`, from Transformers' model and tokenizer."""

    def __init__(self, model: Any, tokenizer: Any, int8: bool = True) -> None:
        kind = Int8Graph if int8 else Graph
        config = model.config
        settings = model.generation_config
        self.width = config.d_model
        self.is_multilingual = config.vocab_size > _ENGLISH_VOCABULARY
        self._encoder = encoder_program(kind(), model)
        self._decoder = decoder_program(kind(), model, settings.alignment_heads)
        # Copies, since a view would keep the whole checkpoint in memory.
        self._audio_positions, self._text_positions, self._embeddings = (
            table.weight.detach().float().numpy().copy()
            for table in (
                model.get_encoder().embed_positions,
                model.get_decoder().embed_positions,
                model.get_input_embeddings(),
            )
        )
        keys = np.zeros((config.decoder_attention_heads, self.width // config.decoder_attention_heads, 0), np.float32)
        self._no_past = [keys, keys.swapaxes(1, 2)] * config.decoder_layers
        self._never = list(settings.suppress_tokens or ())
        self._never_first = list(settings.begin_suppress_tokens or ())
        self._tokenizer = tokenizer
        marks = "<|endoftext|>", "<|startoftranscript|>", "<|translate|>", "<|notimestamps|>"
        self._end, self._start, first_task, self._no_times = tokenizer.convert_tokens_to_ids(marks)
        self._languages = range(self._start + 1, first_task)
        self._no_speech = self._no_times - 1  # its name varies

    def encode(self, mel: np.ndarray) -> Feed:
        spoken = (mel.shape[-1] + 1) // 2
        positions, counts = sampled_window(spoken if self.width in _SAMPLED_WIDTHS else COLUMNS // 2)
        # The convolutions give the same for all of the silence, except at its ends. So a little of it will do.
        mel = padded(mel, 2 * (spoken + _SILENT_ROWS))
        last = mel.shape[-1] // 2 - 1
        rows = np.where(positions == positions[-1], last, positions.clip(max=last - 1))
        bias = {"audio_bias": np.log(counts, dtype=np.float32)}
        found = self._encoder({"mel": mel, "rows": rows, "positions": self._audio_positions[positions]} | bias)
        return {f"audio_{number}": array for number, array in enumerate(found)} | bias

    def detect(self, audio: Feed) -> tuple[str, float]:
        probabilities = softmax(self.next_logits(audio, [self._start])[self._languages])
        likeliest = self._languages[probabilities.argmax()]
        return self._tokenizer.convert_ids_to_tokens(likeliest), float(probabilities.max())

    def next_logits(self, audio: Feed, prompt: list[int]) -> np.ndarray:
        return self._pass(audio, prompt, [-1], self._no_past).logits[0]

    def greedy(
        self, audio: Feed, prompt: list[int], prefix: list[int], most: int, suppressed: Sequence[int]
    ) -> tuple[list[int], float]:
        given = prompt + prefix
        if len(given) >= POSITIONS:
            return [], 0.0
        logits, _, past = self._pass(audio, given, [given.index(self._start), -1], self._no_past)
        no_speech = float(softmax(logits[0])[self._no_speech])
        if not prefix:
            logits[-1, self._never_first] = -np.inf
        tokens: list[int] = []
        for _ in range(min(most, POSITIONS - len(given))):
            logits[-1, [*self._never, *suppressed]] = -np.inf
            if (token := int(logits[-1, : self._end + 1].argmax())) == self._end:
                break
            tokens.append(token)
            logits, _, past = self._pass(audio, [token], [0], past)
        return tokens, no_speech

    def align(self, audio: Feed, start: list[int], tokens: list[int], columns: int) -> Alignment:
        # The position before a token predicts it, and so attends to its sound.
        asked = range(len(start), len(start) + len(tokens))
        logits, scores, _ = self._pass(audio, [*start, self._no_times, *tokens, self._end], asked, self._no_past)
        probabilities = softmax(logits[:, : self._end])[range(len(tokens)), tokens]
        weights = softmax(scores[..., : columns // 2])
        return Alignment(probabilities, token_starts(weights, slice(len(start), -1)))

    def _pass(self, audio: Feed, tokens: list[int], asked: Sequence[int], past: list[np.ndarray]) -> _Pass:
        first = past[0].shape[-1]
        stop = first + len(tokens)
        feed = {
            "states": self._embeddings[tokens] + self._text_positions[first:stop],
            "bias": np.triu(np.full((len(tokens), stop), -np.inf, np.float32), first + 1),
            "asked": np.array(asked, np.int64),
        }
        feed |= {f"past_{number}": array for number, array in enumerate(past)}
        logits, scores, *past = self._decoder(feed | audio)
        return _Pass(logits, scores, past)


def sampled_window(spoken: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions [J] of the 30 s window that the encoder computes, and for how many each counts in attention [J].

    Most of a live window is silence, whose states are much alike, the more so the further they are from the speech.
    """
    states = COLUMNS // 2
    stop = states - _LAST_SILENT
    first = min(spoken + _FIRST_SILENT, stop)
    between = first + (stop - first) * np.linspace(0, 1, _SAMPLED + 1) ** 2
    edges = np.unique([*range(first), *between.round().astype(int), *range(stop, states + 1)])
    return (edges[:-1] + edges[1:]) // 2, np.diff(edges)
