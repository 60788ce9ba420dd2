"""Feeding a test set to a model a word at a time: in batches, or one line at a time against the clock."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter

import torch

from laf_hf.decoding.utterance import Utterance
from laf_hf.evaluation.instances import Instance, instance_of
from laf_hf.metrics.corpus import Timing
from laf_hf.policies.base import Policy
from laf_hf.text.encoding import encode
from laf_hf.text.words import join_words
from laf_hf.translator import Translation, Translator
from laf_hf.version import __version__


@dataclass(frozen=True)
class Simulation:
    """A model and a test set.

    Args:
        references: For each source, its references.
        speaking_rate: Source words a second. If set, the time spent computing is measured.
        true_length: Tell the model each source's length, as the paper's oracle does. Only without `speaking_rate`.
    """

    translator: Translator
    sources: Sequence[str]
    references: Sequence[Sequence[str]]
    num_beams: int = 1
    speaking_rate: float | None = None
    true_length: bool = False

    def fingerprint(self, policy: Policy) -> str:
        """Changes with anything but the text that could change a line's result."""
        settings: tuple = (self._model_digest, policy, self.num_beams, self.speaking_rate, __version__)
        settings += ("true length",) * self.true_length + ("int8",) * (self.translator._quantize is not None)
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    def instances(self, policy: Policy, start: int) -> Iterator[Instance]:
        """The results of the lines from index `start`, in order."""
        if self.speaking_rate is not None:
            engine = self.translator._engine(1, self.num_beams)
            for index in range(start, len(self.sources)):
                yield self._timed(index, Utterance(engine, policy, self.translator._codec), self.speaking_rate)
        else:
            results = self.translator._decoded(
                self.sources[start:], policy, self.num_beams, start + 1, self.true_length
            )
            for index, (translation, utterance) in enumerate(results, start):
                yield self._instance(index, translation, utterance)

    def _timed(self, index: int, utterance: Utterance, rate: float) -> Instance:
        """Word j arrives at j / rate, and waits while the one before it is being worked on. Nothing sleeps."""
        source = utterance.codec.split(self.sources[index])
        words, delays, elapsed, times = [], [], [], []
        now = 0.0  # in source words, like the delays
        for count, (word, joined) in enumerate(source, start=1):
            began = perf_counter()
            try:
                utterance.push([utterance.codec.read(word)[0]._replace(joined=joined)], final=count == len(source))
            except ValueError as error:
                raise ValueError(f"line {index + 1}: {error}") from None
            utterance.engine.run()
            new = list(utterance.collect())
            seconds = perf_counter() - began
            now = max(now, count) + seconds * rate
            words += new
            delays += [count] * len(new)
            elapsed += [round(now, 6)] * len(new)
            times.append(round(1000 * seconds, 3))
        texts = [word.text for word in words]
        translation = Translation(self.sources[index], join_words(words), delays, utterance.finish_reason, texts)
        return replace(self._instance(index, translation, utterance, elapsed), word_ms=times, speaking_rate=rate)

    def _instance(
        self, index: int, translation: Translation, utterance: Utterance, elapsed: Sequence[float] = ()
    ) -> Instance:
        references = self.references[index]
        [reference_ids] = encode(self.translator.tokenizer, [references[0]], target=True)
        tokens = Timing(utterance.token_delays, utterance.source_tokens, len(reference_ids) + 1)
        return replace(instance_of(index, translation, utterance.words_pushed, references, elapsed), tokens=tokens)

    @cached_property
    def _model_digest(self) -> str:
        model = self.translator.model
        vocabulary = sorted(self.translator.tokenizer.get_vocab().items())
        digest = hashlib.sha256(repr((model.config.to_json_string(), vocabulary, model.device.type)).encode())
        for tensor in model.state_dict().values():
            digest.update(tensor.cpu().contiguous().view(torch.uint8).numpy().data)
        return digest.hexdigest()
