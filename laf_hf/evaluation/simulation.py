"""Feeding a test set to a model a word at a time: in batches, or one line at a time against the clock."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from time import perf_counter
from typing import Any

import torch

from laf_hf.backends.runtime import Runtime
from laf_hf.configuration_stock import StockConfig
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.evaluation.instances import Instance, instance_of
from laf_hf.evaluation.scores import terms_used
from laf_hf.metrics.latency import Timing
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import is_built_in
from laf_hf.source.options import MODEL_ALONE, Options
from laf_hf.source.punctuator import PUNCTUATOR_NAME
from laf_hf.streaming.captions import Word
from laf_hf.streaming.lines import DecodedLine, LineDecoder, translate_lines
from laf_hf.streaming.work import run
from laf_hf.text.tokenizer import encode
from laf_hf.user_code import code_digest, users_classes
from laf_hf.version import __version__


@dataclass(frozen=True)
class Simulation:
    """A model and a test set.

    Args:
        references: For each source, its references.
        speaking_rate: Source words a second. If set, the time spent computing is measured.
        true_length: Tell the model each source's length, as the paper's oracle does. Only without `speaking_rate`.
    """

    runtime: Runtime
    sources: Sequence[str]
    references: Sequence[Sequence[str]]
    num_beams: int = 1
    speaking_rate: float | None = None
    true_length: bool = False
    options: Options = MODEL_ALONE

    def fingerprint(self, policy: Policy) -> str:
        """Changes with anything but the text that could change a line's result."""
        identity = policy if is_built_in(policy) else code_digest([type(policy)], policy)
        settings: tuple = (self._model_digest, identity, self.num_beams, self.speaking_rate, __version__)
        settings += ("true length",) * self.true_length + ("int8",) * (self.runtime.quantize is not None)
        if self.options.repair or self.options.guards or self.options.glossary:
            punctuator = self.runtime.sidecars.get(PUNCTUATOR_NAME)
            settings += (self.signature, punctuator and _with_weights(hashlib.sha256(), punctuator))
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    def instances(
        self, policy: Policy, start: int, after_line: Callable[[], object] = lambda: None
    ) -> Iterator[Instance]:
        """The results of the lines from index `start`, in order. `after_line` is as in `translate_lines`."""
        runtime = self.runtime
        settings = Settings.of(self.runtime, policy, num_beams=self.num_beams)
        if self.speaking_rate is None:
            lines = translate_lines(
                runtime, self.sources[start:], settings, self.options, start + 1, self.true_length, after_line
            )
            yield from (self._instance(index, line) for index, line in enumerate(lines, start))
        else:
            decoder = LineDecoder(runtime, Engine(runtime.backend()), settings, self.options)
            for index in range(start, len(self.sources)):
                yield self._timed(index, decoder, self.speaking_rate)
                after_line()

    @cached_property
    def signature(self) -> str:
        options = self.options
        parts = [f"{name}:{'yes' if getattr(options, name) else 'no'}" for name in ("repair", "guards")]
        if options.glossary:
            parts.append(f"glossary:{hashlib.sha256(repr(sorted(options.glossary.terms)).encode()).hexdigest()[:8]}")
        return "|".join(parts)

    def _timed(self, index: int, decoder: LineDecoder, rate: float) -> Instance:
        """Word j arrives at j / rate, and waits while the one before it is being worked on. Nothing sleeps."""
        elapsed: list[float] = []
        times: list[float] = []
        now = 0.0  # in source words, like the delays
        began = perf_counter()

        def after_word(new: list[Word]) -> None:
            nonlocal now, began
            seconds = perf_counter() - began
            now = max(now, len(times) + 1) + seconds * rate
            elapsed.extend([round(now, 6)] * len(new))
            times.append(round(1000 * seconds, 3))
            began = perf_counter()

        line = run(decoder.engine, decoder.decode(self.sources[index], index + 1, after_word))
        return replace(self._instance(index, line, elapsed), word_ms=times, speaking_rate=rate)

    def _instance(self, index: int, line: DecodedLine, elapsed: Sequence[float] = ()) -> Instance:
        references = self.references[index]
        words = len(self.runtime.codec.split(self.sources[index]))
        [reference_ids] = encode(self.runtime.tokenizer, [references[0]], target=True)
        tokens = Timing(*_token_delays(line), len(reference_ids) + 1)
        instance = instance_of(index, line.translation, words, references, elapsed)
        terms = terms_used(self.options.glossary, self.sources[index], instance.prediction)
        return replace(instance, tokens=tokens, terms=terms, options=self.signature)

    @cached_property
    def _model_digest(self) -> str:
        runtime = self.runtime
        model = self.runtime.model
        vocabulary = sorted(runtime.tokenizer.get_vocab().items())
        if isinstance(runtime.config, StockConfig) and runtime.config.is_served:
            return hashlib.sha256(repr((vocabulary, *runtime.other_facts())).encode()).hexdigest()
        facts = [model.config.to_json_string(), vocabulary, model.device.type]
        if kinds := users_classes(*dict.fromkeys(map(type, model.modules()))):
            facts.append(code_digest(kinds, [kind.__qualname__ for kind in kinds]))
        return _with_weights(hashlib.sha256(repr((*facts, *runtime.other_facts())).encode()), model)


def _with_weights(digest: Any, model: torch.nn.Module) -> str:
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _token_delays(line: DecodedLine) -> tuple[list[int], int]:
    """Each g(i), and J. The end of each part counts as a token on both sides."""
    delays = []
    before = 0
    for part in line.parts:
        tokens = len(part.word_of_token) + 1
        steps = part.sentence.target.steps[len(part.sentence.vocabulary.tag) :]
        # A new character may merge tokens, and so shorten the source.
        delays += [before + delay for delay in accumulate((min(step.delay, tokens) for step in steps), max)]
        before += tokens
    return delays, before
