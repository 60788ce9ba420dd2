"""What every kind of model offers: settings, engines, talks and lines."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from laf_hf.backends.base import Backend, Prompt
from laf_hf.configuration_stock import AnyConfig
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.policies.selection import PolicyChoice, select_policy
from laf_hf.runtime.adapters import adapter_states, without_adapters
from laf_hf.talk.lines import DecodedLine, translate_line
from laf_hf.talk.segmenter import AutoSegmenter, Segmenter
from laf_hf.talk.tagger import Tagger
from laf_hf.talk.talk import Talk
from laf_hf.talk.work import run_together
from laf_hf.text.words import WordCodec

SEGMENTATIONS = ("auto", "manual")


class Runtime(ABC):
    """It holds no decoding state. Each engine that it makes has a backend of its own.

    Attributes:
        name: The folder or Hub id that it was loaded from, if any.
    """

    config: AnyConfig
    codec: WordCodec

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer
        self.name: str | None = None
        self.tagger: Tagger | None = None
        self.quantize: str | None = None

    @abstractmethod
    def backend(self) -> Backend:
        """A new one, with no sentence in it."""

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.config.source_lang, self.config.target_lang)

    def other_facts(self) -> tuple[Any, ...]:
        """What decides its output besides the model's config, its weights and the tokenizer's vocabulary."""
        return (*adapter_states(self.model),)

    def save(self, folder: str | Path, max_shard_size: int | str) -> None:
        without_adapters(self.model).save_pretrained(folder, max_shard_size=max_shard_size)
        self.tokenizer.save_pretrained(folder)
        if self.tagger is not None:
            self.tagger.save(folder)

    def settings(
        self,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
        logits_processor: Any = None,
    ) -> Settings:
        """The caller's arguments, checked."""
        if isinstance(logits_processor, Iterable):
            processors = list(logits_processor)
        else:
            processors = [] if logits_processor is None else [logits_processor]
        if not all(map(callable, processors)):
            raise ValueError("logits_processor must be a function of ids and scores, or a list of them")
        chosen = select_policy(self.config, policy, wait_k, threshold)
        return Settings(chosen, num_beams, processors, self.prompt, self.codec.decode)

    def engine(self) -> Engine:
        return Engine(self.backend())

    def shared_engine(self) -> Engine:
        """One that will serve many streams for long, and so is worth more to set up."""
        return self.engine()

    def talk(self, engine: Engine, settings: Settings, segmentation: str = "manual") -> Talk:
        if segmentation not in SEGMENTATIONS:
            raise ValueError(f"segmentation must be one of {', '.join(SEGMENTATIONS)}, not {segmentation!r}")
        segmenter = AutoSegmenter(self.config.source_lang, self.tagger) if segmentation == "auto" else Segmenter()
        return Talk(engine, settings, self.codec, segmenter)

    def lines(
        self, lines: Iterable[str], settings: Settings, first_number: int = 1, true_length: bool = False
    ) -> Iterator[DecodedLine]:
        """Translate in batches, lazily and in order. The lines before a refused one are still yielded."""
        engine, numbered = self.engine(), enumerate(lines, start=first_number)
        works = (translate_line(self.talk(engine, settings), line, number, true_length) for number, line in numbered)
        return run_together(engine, works)
