"""A model with its tokenizer: words in, committed words out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from transformers import PreTrainedTokenizerBase

from laf_hf.configuration_laf import LafConfig
from laf_hf.decoding.engine import Engine, check_beams
from laf_hf.decoding.utterance import Utterance
from laf_hf.hub.upload import Uploads
from laf_hf.loading import load_checkpoint, load_tagger
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.nn.passes import Passes
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import select_policy
from laf_hf.segmentation.segmenter import Segmenter
from laf_hf.segmentation.tagger import Tagger
from laf_hf.stream import Stream
from laf_hf.talk import Talk
from laf_hf.text.words import WordCodec, join_words

_BUNDLED_MODEL = Path(__file__).parent / "bundled" / "de-en"
SEGMENTATIONS = ("auto", "manual")
QUANTIZATIONS = ("int8",)
_ROWS = 64  # decoded together
_LINES_IN_FLIGHT = 512


@dataclass(frozen=True)
class Translation:
    """The translation of one line.

    Args:
        delays: For each of `words`, the source words read when it came out.
        finish_reason: `"eos"` if the model ended the sentence, `"length"` if the bound on output did.
        words: Those of `text`. In a script without spaces they are characters.
    """

    source: str
    text: str
    delays: list[int]
    finish_reason: str
    words: list[str] = field(default_factory=list, compare=False, repr=False)

    @classmethod
    def collected(cls, source: str, utterance: Utterance) -> "Translation":
        words = list(utterance.collect())
        delays, texts = [word.delay for word in words], [word.text for word in words]
        return cls(source, join_words(words), delays, utterance.finish_reason, texts)


class Translator(Uploads):
    """Simultaneous translation of text. It holds no decoding state, so one translator serves many streams."""

    def __init__(self, model: LafForSimultaneousTranslation, tokenizer: PreTrainedTokenizerBase) -> None:
        model.mark_words(tokenizer)
        self.model = model.eval()
        self.tokenizer = tokenizer
        self._codec = WordCodec(tokenizer, model.config)
        self._tagger: Tagger | None = None
        self._quantize: str | None = None
        self._passes: Passes | None = None  # in place of torch's

    @property
    def config(self) -> LafConfig:
        return self.model.config

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | Path | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        device: str | None = None,
        revision: str | None = None,
        quantize: str | None = None,
    ) -> "Translator":
        """Load a folder or a Hub id, or by default the bundled German-English model.

        A Marian, M2M100, NLLB, mBART-50 or T5 model is converted in memory.

        Args:
            source_lang, target_lang: Codes such as `de` or `deu_Latn`. Needed where the model knows several.
            device: Where to run, such as `"cuda"`. By default the CPU.
            revision: A branch, tag or commit of a Hub model.
            quantize: `"int8"` decodes faster on a CPU, with the `int8` extra. `model` keeps its exact weights.
        """
        int8 = _int8_passes(quantize)  # before the weights are fetched
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"cannot use the device {device!r}: {error}") from error
        name = _BUNDLED_MODEL if name_or_path is None else name_or_path
        model, tokenizer = load_checkpoint(name, revision, source_lang, target_lang)
        translator = cls(model.to(device), tokenizer)
        translator._quantize, translator._passes = quantize, None if int8 is None else int8(model.model)
        translator._tagger = load_tagger(name, revision)
        return translator

    def save_pretrained(self, folder: str | Path, *, max_shard_size: int | str = "50GB") -> None:
        """Write the model, its card, the tokenizer and any segmenter. `push_to_hub` uploads the same files."""
        self.model.save_pretrained(folder, max_shard_size=max_shard_size)
        self.tokenizer.save_pretrained(folder)
        if self._tagger is not None:
            self._tagger.save(folder)

    def translate(
        self,
        sentences: Iterable[str],
        *,
        policy: str | Policy | None = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
    ) -> list[Translation]:
        """Translate each sentence as if its words arrived one at a time. A lone string counts as one sentence.

        Args:
            policy: `"wait-k"`, `"stability"`, `"confidence"`, `"local-agreement"`, `"align-att"`, `"mma"`, `"full"`,
                or a `Policy` object. By default the config decides.
            wait_k: The lag of wait-k, in the model's unit. Given alone, it selects wait-k.
            threshold: The dial of an adaptive policy. The fixed policies refuse it.
            num_beams: The width of a beam search for what remains once the source has ended.
        """
        chosen = select_policy(self.model.config, policy, wait_k, threshold)
        return list(self._translations([sentences] if isinstance(sentences, str) else sentences, chosen, num_beams))

    def stream(
        self,
        *,
        policy: str | Policy | None = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
        segmentation: str = "auto",
    ) -> Stream:
        """Open a live stream, with the policy arguments of `translate`.

        Args:
            segmentation: `"auto"` finds the ends of sentences. `"manual"` ends one when told, or at the length limit.
        """
        engine = self._engine(None, num_beams)
        return Stream(engine, self._talk(engine, select_policy(self.config, policy, wait_k, threshold), segmentation))

    def _engine(self, slots: int | None, num_beams: int = 1, passes: Passes | None = None) -> Engine:
        return Engine(passes or self._passes or Passes(self.model.model), self.model._rules(), slots, num_beams)

    def _talk(self, engine: Engine, policy: Policy, segmentation: str) -> Talk:
        if segmentation not in SEGMENTATIONS:
            raise ValueError(f"segmentation must be one of {', '.join(SEGMENTATIONS)}, not {segmentation!r}")
        segmenter = Segmenter(self.config.source_lang, self._tagger) if segmentation == "auto" else None
        return Talk(engine, policy, self._codec, segmenter)

    def _translations(self, sentences: Iterable[str], policy: Policy, num_beams: int = 1) -> Iterator[Translation]:
        return (translation for translation, _ in self._decoded(sentences, policy, num_beams))

    def _decoded(
        self, sentences: Iterable[str], policy: Policy, num_beams: int, first_line: int = 1, true_length: bool = False
    ) -> Iterator[tuple[Translation, Utterance]]:
        """Translate lazily and in order. The lines before a refused one are still yielded."""
        check_beams(num_beams)
        numbered = enumerate(sentences, start=first_line)
        engine = None
        while group := list(islice(numbered, _LINES_IN_FLIGHT)):
            # One serves every group, since new caches would touch ever more of the heap.
            engine = engine or self._engine(min(_ROWS, len(group)), num_beams)
            utterances, refusal = [], None
            for number, sentence in group:
                try:
                    words = self._codec.read(sentence)
                except ValueError as error:
                    refusal = ValueError(f"line {number}: {error}")
                    break
                utterances.append(Utterance(engine, policy, self._codec, true_length))
                utterances[-1].push(words, final=True)
            for (_, sentence), utterance in zip(group, utterances, strict=False):
                while utterance.is_in_flight and engine.step():  # no further, so that the caller can show progress
                    pass
                yield Translation.collected(sentence, utterance), utterance
            if refusal:
                raise refusal


def _int8_passes(quantize: str | None) -> Callable[..., Passes] | None:
    if quantize is None:
        return None
    if quantize not in QUANTIZATIONS:
        raise ValueError(f"quantize must be {' or '.join(QUANTIZATIONS)}, not {quantize!r}")
    try:
        from laf_hf.graphs.passes import GraphPasses
    except ImportError as error:
        raise ImportError(f"quantize='int8' needs {error.name}, which the `int8` extra installs") from error
    return partial(GraphPasses, int8=True)
