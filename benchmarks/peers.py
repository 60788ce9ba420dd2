"""Transformers and CTranslate2 on T5, greedy: whole sentences, and wait-k by a call at each word."""

from abc import ABC, abstractmethod
from tempfile import TemporaryDirectory
from typing import Any

import ctranslate2
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

TASK = "translate English to German: "


class Peer(ABC):
    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.pieces = self.tokenizer.convert_ids_to_tokens(range(len(self.tokenizer)))
        self.word_starts = {index for index, piece in enumerate(self.pieces) if piece.startswith("▁")}
        self.stops = {index for index, piece in enumerate(self.pieces) if any(mark in piece for mark in ".?!")}

    def whole(self, sentences: list[str]) -> list[str]:
        sources = self.tokenizer([TASK + sentence for sentence in sentences])["input_ids"]
        return self.tokenizer.batch_decode(self._complete(sources), skip_special_tokens=True)

    def live(self, sentence: str, k: int) -> str:
        """Under laf-hf's rules. Each call stops at the first piece of the word after the one that it was to write."""
        words, committed, written = sentence.split(), [], 0
        for read in range(k, len(words)):
            source = self.tokenizer(TASK + " ".join(words[:read]))["input_ids"]
            while written <= read - k:
                *word, last = self._continue(source, committed, one_word=True) or [None]
                early_stop = not self.stops.isdisjoint(word) and source[-2] not in self.stops
                if not word or (last not in self.word_starts and early_stop):  # the model would end, so read on
                    break
                committed, written = committed + word, written + 1
        committed += self._continue(self.tokenizer(TASK + sentence)["input_ids"], committed, one_word=False)
        return self.tokenizer.decode(committed, skip_special_tokens=True)

    @abstractmethod
    def _complete(self, sources: list[list[int]]) -> list[list[int]]: ...

    @abstractmethod
    def _continue(self, source: list[int], committed: list[int], one_word: bool) -> list[int]: ...


def _bound(*sources: list[int]) -> int:
    """About laf-hf's own bound on a translation's tokens."""
    return 2 * max(map(len, sources))


class Stock(Peer):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(name).eval()
        self.lengthening = torch.ones(self.model.config.vocab_size, dtype=torch.bool)
        self.lengthening[[*self.word_starts, self.tokenizer.eos_token_id]] = False

    @torch.inference_mode()
    def _complete(self, sources: list[list[int]]) -> list[list[int]]:
        batch = self.tokenizer.pad({"input_ids": sources}, return_tensors="pt")
        return self.model.generate(**batch, max_new_tokens=_bound(*sources)).tolist()

    @torch.inference_mode()
    def _continue(self, source: list[int], committed: list[int], one_word: bool) -> list[int]:
        prefix = [self.model.config.decoder_start_token_id, *committed]

        def has_word(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([ids.shape[1] > len(prefix) + 1 and int(ids[0, -1]) in self.word_starts])

        def keep_last_word(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            return scores.masked_fill(self.lengthening, -torch.inf) if ids.shape[1] == len(prefix) else scores

        output = self.model.generate(
            torch.tensor([source]),
            decoder_input_ids=torch.tensor([prefix]),
            max_new_tokens=max(1, _bound(source) - len(committed)),
            logits_processor=[keep_last_word] if committed else None,
            stopping_criteria=[has_word] if one_word else None,
        )
        return output[0, len(prefix) :].tolist()


class CTranslate2(Peer):
    """It cannot be told to start a new word after the prefix, so it may lengthen one that it has already given."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        with TemporaryDirectory() as folder:
            ctranslate2.converters.TransformersConverter(name).convert(folder, quantization="int8", force=True)
            self.translator = ctranslate2.Translator(folder, compute_type="int8", intra_threads=torch.get_num_threads())

    def _complete(self, sources: list[list[int]], **options: Any) -> list[list[int]]:
        results = self.translator.translate_batch(
            [[self.pieces[token] for token in source] for source in sources],
            beam_size=1,
            max_decoding_length=_bound(*sources),
            **options,
        )
        return [self.tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]

    def _continue(self, source: list[int], committed: list[int], one_word: bool) -> list[int]:
        def has_word(step: Any) -> bool:
            return step.step > len(committed) and step.token_id in self.word_starts

        prefix = [self.pieces[token] for token in committed]
        output = self._complete(
            [source], target_prefix=[prefix], return_end_token=True, callback=has_word if one_word else None
        )
        return output[0][len(committed) :]
