"""What every kind of model offers: settings, engines, talks and lines."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import partial
from operator import length_hint
from pathlib import Path
from typing import Any, NamedTuple

from laf_hf.backends.base import Backend, Prompt
from laf_hf.configuration_stock import AnyConfig
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError
from laf_hf.nn.risk import RiskHead
from laf_hf.policies.selection import PolicyChoice, select_policy
from laf_hf.repair.punctuator import Punctuator, bundled_punctuator
from laf_hf.repair.stages import Means
from laf_hf.runtime.adapters import adapter_states, without_adapters
from laf_hf.runtime.graphs import FloatGraph
from laf_hf.talk.intake import Intake
from laf_hf.talk.lines import DecodedLine, translate_line
from laf_hf.talk.options import Options
from laf_hf.talk.tagger import Tagger
from laf_hf.talk.talk import Talk
from laf_hf.talk.work import run_sorted
from laf_hf.text.glossary import Glossary
from laf_hf.text.glossary_files import Terms, as_glossary
from laf_hf.text.languages import base_code
from laf_hf.text.words import WordCodec


class Original(NamedTuple):
    """What a runtime was made from, before any conversion. `forced_id` is its `forced_bos_token_id`."""

    config: Any
    prompt: Prompt
    forced_id: int | None = None


class Runtime(ABC):
    """It holds no decoding state. Each engine that it makes has a backend of its own.

    Attributes:
        name: The folder or Hub id that it was loaded from, if any.
        tagger, punctuator: Those that came with the model.
        graph: If set, the model runs on it where it can.
    """

    config: AnyConfig
    codec: WordCodec

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer
        self.name: str | None = None
        self.original = Original(model.config, Prompt())
        self.tagger: Tagger | None = None
        self.punctuator: Punctuator | None = None
        self.quantize: str | None = None
        self.graph: FloatGraph | None = None

    @abstractmethod
    def backend(self) -> Backend:
        """A new one, with no sentence in it."""

    @abstractmethod
    def set_risk_head(self, head: RiskHead) -> None:
        """Later backends will use it, and it is saved with the model."""

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.config.source_lang, self.config.target_lang)

    def other_facts(self) -> tuple[Any, ...]:
        """What decides its output besides the model's config, its weights and the tokenizer's vocabulary."""
        return (*adapter_states(self.model),)

    def save(self, folder: str | Path, max_shard_size: int | str) -> None:
        without_adapters(self.model).save_pretrained(folder, max_shard_size=max_shard_size)
        self.tokenizer.save_pretrained(folder)
        for helper in (self.tagger, self.punctuator):
            if helper is not None:
                helper.save(folder)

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
            raise InputError("logits_processor must be a function of ids and scores, or a list of them")
        chosen = select_policy(self.config, policy, wait_k, threshold)
        return Settings(chosen, num_beams, processors, self.prompt, self.codec.decode)

    def engine(self) -> Engine:
        return Engine(self.backend())

    def shared_engine(self) -> Engine:
        """One that will serve many streams for long, and so is worth more to set up."""
        return self.engine()

    def glossary(self, terms: Terms) -> Glossary:
        return as_glossary(terms, self.codec.languages)

    def talk(self, engine: Engine, settings: Settings, options: Options) -> Talk:
        intake = Intake(self.codec, options, self.tagger, self._means if options.repair else None)
        return Talk(engine, settings, self.codec, options, intake)

    def lines(
        self,
        lines: Iterable[str],
        settings: Settings,
        options: Options,
        first_number: int = 1,
        true_length: bool = False,
    ) -> Iterator[DecodedLine]:
        """Translate in batches, lazily and in order. The lines before a refused one are still yielded."""
        engine, numbered = self.engine(), enumerate(lines, start=first_number)
        talk = partial(self.talk, engine, settings, options)
        works = ((length_hint(line), translate_line(talk(), line, number, true_length)) for number, line in numbered)
        return run_sorted(engine, works)

    @property
    def _means(self) -> Means:
        """What came with the model knows its domain, so it goes before the bundled punctuator."""
        language, reads_case = base_code(self.config.source_lang), self.codec.reads_case
        punctuator = self.punctuator or (bundled_punctuator(language) if reads_case else None)
        return Means(language, reads_case, punctuator, punctuates=self.punctuator is not None or self.tagger is None)
