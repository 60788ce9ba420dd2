"""A model with its tokenizer: words in, committed words out."""

import asyncio
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from laf_hf.backends.base import Prompt
from laf_hf.backends.native.runtime import NativeRuntime
from laf_hf.backends.onnx.float_graph import graph_passes, move_to_disk
from laf_hf.configuration_stock import AnyConfig
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError
from laf_hf.hub.card import CARD_NAME, write_card
from laf_hf.hub.folder import PushToHubMixin, replaced_model
from laf_hf.loading.checkpoints import ModelClass, load_model
from laf_hf.loading.choice import AUTO, locate
from laf_hf.loading.location import Location
from laf_hf.loading.runtimes import for_target, runtime_for
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.policies.selection import PolicyChoice
from laf_hf.source.ends import SENTENCE_PAUSE
from laf_hf.source.options import Options
from laf_hf.streaming.batcher import Batcher
from laf_hf.streaming.lines import Translation, translate_lines
from laf_hf.streaming.stream import AsyncStream, Stream
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.text.glossary import Terms
from laf_hf.text.languages import short_code

Name = str | Path | None
_NOT_FOR_THE_HUB = ("prompt", "device", "quantize", "model_class")


class Translator(PushToHubMixin):
    """Simultaneous translation of text. It holds no decoding state, so one translator serves many streams.

    Args:
        model: A laf-hf model, any `AutoModelForSeq2SeqLM` or `AutoModelForCausalLM`, or a `PeftModel` around one.
        source_lang, target_lang, prompt: As in `from_pretrained`.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: PreTrainedTokenizerBase,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prompt: str | None = None,
    ) -> None:
        # What the package's other parts use. It is not public: see docs/development.md.
        self.runtime = runtime_for(model, tokenizer, Prompt(source_lang, target_lang, prompt))
        self.tokenizer = tokenizer

    @property
    def model(self) -> Any:
        """The model that runs. For a Marian, M2M100, NLLB, mBART-50 or T5 model that is its conversion."""
        return self.runtime.share_model()

    @model.setter
    def model(self, model: Any) -> None:
        self.runtime.replace_model(model)

    @property
    def config(self) -> AnyConfig:
        """The languages, the default policy and the limits."""
        return self.runtime.config

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | Path | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prompt: str | None = None,
        device: str | None = None,
        revision: str | None = None,
        quantize: str | None = None,
        model_class: ModelClass | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        served_model: str | None = None,
        retry_seconds: float | None = None,
        **options: Any,
    ) -> "Translator":
        """Load a model or an adapter from a folder or a Hub id. `"auto"` chooses a model for the language pair.

        With no name, a whole pair gets `"auto"`, and otherwise it is the bundled German-English model.

        Args:
            source_lang, target_lang: Codes such as `de` or `deu_Latn`. Needed where the model knows several.
            prompt: An LLM's user turn or a T5's task, with `{source}` where the text goes. Each has a default.
            device: Where to run, such as `"cuda"`. By default the CPU.
            revision: A branch, tag or commit of a Hub model.
            quantize: `"int8"` decodes faster on a CPU, with the `int8` extra. `model` keeps its exact weights.
            model_class: Your own subclass of `LafForSimultaneousTranslation`. What one has saved loads only with it.
            base_url: The address of a server that runs the model, an LLM. Its name then gives only the tokenizer.
            api_key: That server's key. By default it is the environment's `LAF_SERVED_API_KEY`.
            served_model: The server's name for the model, if it has several and another name for this one.
            retry_seconds: How long a request is tried before its stream fails. By default 120.
            options: As in Transformers: `dtype`, `token`, `cache_dir`, `local_files_only`, `device_map` and so on.
        """
        asked = Prompt(source_lang, target_lang, prompt)
        serving: dict[str, Any] = {"api_key": api_key, "served_model": served_model, "retry_seconds": retry_seconds}
        if base_url is not None:
            local = {"quantize": quantize, "dtype": options.get("dtype"), "model_class": model_class}
            _refuse_any("does not apply to a model on a server", **local)
            if name_or_path is None or name_or_path == AUTO:
                raise InputError("base_url needs the name of the model too, for its tokenizer and its chat template")
            from laf_hf.loading.served import connect  # late, since its HTTP library is slow to import

            location = Location(name_or_path, options | {"revision": revision})
            served = cls.__new__(cls)
            served.runtime = connect(location, asked, base_url, **serving)
            served.tokenizer = served.runtime.tokenizer
            return served
        _refuse_any("needs base_url", **serving)
        if quantize is not None:
            graph_passes(quantize)  # before the weights are fetched
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"cannot use the device {device!r}: {error}") from error
        if model_class is not None and LafForSimultaneousTranslation not in getattr(model_class, "__mro__", ()):
            raise InputError(f"model_class must be a subclass of LafForSimultaneousTranslation, not {model_class!r}")
        location = locate(name_or_path, asked, options | {"revision": revision})
        loaded = load_model(location, asked, device, f"quantize={quantize!r}" if quantize else "", model_class)
        translator = cls(loaded.model, loaded.tokenizer, **loaded.arguments)
        loaded.complete(translator.runtime)
        if isinstance(runtime := translator.runtime, NativeRuntime):
            if quantize is None:
                runtime.use_graph()
            else:
                runtime.use_int8()
                move_to_disk(runtime.model)
        return translator

    def save_pretrained(self, folder: str | Path, *, max_shard_size: int | str = "50GB") -> None:
        """Write the model, its card, the tokenizer and its own punctuator or segmenter. So does `push_to_hub`."""
        with replaced_model(Path(folder)) as staging:
            self.runtime.save(staging, max_shard_size)
            (staging / CARD_NAME).unlink(missing_ok=True)  # it names its folder, and must spare an edited one
        write_card(self.config, folder)

    def translate(
        self,
        sentences: Iterable[str],
        *,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
        logits_processor: Any = None,
        glossary: Terms = None,
        repair: bool = True,
        guards: bool = True,
    ) -> list[Translation]:
        """Translate each sentence as if its words arrived one at a time. A lone string counts as one sentence.

        Args:
            policy: `"wait-k"`, `"stability"`, `"confidence"`, `"local-agreement"`, `"align-att"`, `"hold-n"`,
                `"psfuture"`, `"learned"`, `"mma"`, `"itst"`, `"full"`, or a `Policy` object.
                By default the config decides.
            wait_k: The lag of wait-k, in the model's unit. Given alone, it selects wait-k.
            threshold: How long an adaptive policy waits. The fixed policies refuse it.
            num_beams: The width of a beam search for what remains once the source has ended.
            logits_processor: One of Transformers', or a list. It gets one sentence's target at a time, drafts included.
            glossary: Terms with their translations, or a list of names to keep, or the path of a file of either.
            repair: Turn a recogniser's text into written text first. Clean text stays as it is.
            guards: Keep loops and invented text out of the output, and numbers, addresses and code in it.
        """
        settings = Settings.of(self.runtime, policy, wait_k, threshold, num_beams, logits_processor)
        options = Options("manual", repair, guards, self.runtime.glossary(glossary))
        lines = translate_lines(
            self.runtime, [sentences] if isinstance(sentences, str) else sentences, settings, options
        )
        return [line.translation for line in lines]

    def stream(
        self,
        *,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
        segmentation: str = "auto",
        logits_processor: Any = None,
        glossary: Terms = None,
        repair: bool = True,
        guards: bool = True,
        sentence_pause: float = SENTENCE_PAUSE,
    ) -> Stream:
        """Open a live stream, with the arguments of `translate`.

        Args:
            segmentation: `"auto"` finds the ends of sentences. `"manual"` ends one when told.
            sentence_pause: The seconds from which a pause speaks for an end. Three times as long is always one.
        """
        runtime = self.runtime
        settings = Settings.of(runtime, policy, wait_k, threshold, num_beams, logits_processor)
        options = Options(segmentation, repair, guards, runtime.glossary(glossary), sentence_pause)
        return Stream(Talk(TargetStream(runtime, Engine(runtime.backend()), settings, options)))


class AsyncTranslator:
    """Decodes all its streams in shared batches, on a thread that runs for the length of an `async with` block."""

    def __init__(self, translator: Translator) -> None:
        self._runtime = translator.runtime
        self._batcher = Batcher(Engine(self._runtime.shared_backend()))

    async def __aenter__(self) -> "AsyncTranslator":
        self._batcher.__enter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._batcher.__exit__)

    def stream(
        self,
        *,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
        segmentation: str = "auto",
        logits_processor: Any = None,
        glossary: Terms = None,
        repair: bool = True,
        guards: bool = True,
        sentence_pause: float = SENTENCE_PAUSE,
    ) -> "AsyncStream":
        """Open a live stream, with the arguments of `Translator.stream`."""
        settings = Settings.of(self._runtime, policy, wait_k, threshold, num_beams, logits_processor)
        options = Options(segmentation, repair, guards, self._runtime.glossary(glossary), sentence_pause)
        return AsyncStream(Talk(TargetStream(self._runtime, self._batcher.engine, settings, options)), self._batcher)


def load_translators(
    models: Name | Sequence[Name], source_lang: str | None, target_langs: Sequence[str], **options: Any
) -> list[Translator]:
    """A translator for each target. `models` is one for all, or one for each. Each is loaded once."""
    targets: list[str | None] = [*target_langs] or [None]
    names: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    if len(names) not in (1, len(targets)):
        raise InputError(f"name one model, or one for each target language, not {len(names)} for {len(target_langs)}")
    if len({short_code(code) for code in target_langs}) < len(target_langs):
        raise InputError(f"a target language is given twice in {', '.join(target_langs)}")
    loaded: dict[str | Path, Translator] = {}
    translators = []
    for name, target in zip(names * len(targets), targets, strict=False):
        fetching = {key: value for key, value in options.items() if key not in _NOT_FOR_THE_HUB}
        if options.get("base_url") is None:
            name = locate(name, Prompt(source_lang, target, options.get("prompt")), fetching).name
        if name in loaded:
            translators.append(retargeted(loaded[name], str(target)))
        else:
            loaded[name] = Translator.from_pretrained(name, source_lang=source_lang, target_lang=target, **options)
            translators.append(loaded[name])
    return translators


def retargeted(translator: Translator, target_lang: str, source_lang: str | None = None) -> Translator:
    """It shares the weights."""
    other = copy(translator)
    other.runtime = for_target(translator.runtime, target_lang, source_lang)
    other.tokenizer = other.runtime.tokenizer
    return other


def _refuse_any(reason: str, **keywords: Any) -> None:
    if given := [name for name, value in keywords.items() if value is not None]:
        raise InputError(f"{given[0]} {reason}")
