"""Audio in, and committed words out, in the source language and in each target."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from laf_hf.backends.runtime import Runtime
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError, MissingLanguage
from laf_hf.loading.runtimes import by_target, glossaries_for
from laf_hf.policies.selection import PolicyChoice
from laf_hf.source.ends import SENTENCE_PAUSE
from laf_hf.source.options import Options
from laf_hf.source.replacing import as_replacements
from laf_hf.source.stream import Heard
from laf_hf.speech.recogniser import DEFAULT_ASR, RATE, Recogniser, load_recogniser
from laf_hf.speech.samples import Converter
from laf_hf.streaming.captions import Caption
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import run
from laf_hf.text.glossary import Terms, as_glossary, as_hints
from laf_hf.text.languages import code_of, is_same_language, language_tag
from laf_hf.text.notices import Notice
from laf_hf.text.scripts import has_unspaced
from laf_hf.translator import Name, Translator, load_translators

Translators = Translator | Sequence[Translator]

_FOR_BOTH = ("device", "token", "cache_dir", "local_files_only")


class Captioner:
    """One talk. One recogniser and one source stream feed all the targets.

    Args:
        translators: One for each target, all from the same language. With none, there are captions alone. A function
            is called with the source's language, once that is detected.
        source_lang: By default the translators'. If nothing states it, it is detected.
        glossary: The first target's terms. Those that are kept as they are hold for every target.
        glossaries: More terms, by target language. The recogniser is told the source side of all.
        hints: Names and terms that the recogniser should expect. They are translated like any other words.
        replace: What to write in the place of words that it keeps mishearing, before they are translated.
        policy, wait_k, threshold, repair, guards, sentence_pause: As in `Translator.stream`.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        translators: Translators | Callable[[str], Translators] = (),
        *,
        source_lang: str | None = None,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        glossary: Terms = None,
        glossaries: Mapping[str, Terms] | None = None,
        hints: Terms = None,
        replace: Terms = None,
        repair: bool = True,
        guards: bool = True,
        sentence_pause: float = SENTENCE_PAUSE,
    ) -> None:
        options = Options("auto", repair, guards, sentence_pause=sentence_pause)

        def new_talk(language: str) -> Talk:
            if not (runtimes := _runtimes(translators(language) if callable(translators) else translators)):
                return Talk(source_lang=language, options=options)
            targets = (
                TargetStream(
                    runtime,
                    Engine(runtime.backend()),
                    Settings.of(runtime, policy, wait_k, threshold),
                    options,
                )
                for runtime in runtimes.values()
            )
            return Talk(*targets, source_lang=language)

        given = [] if callable(translators) else _runtimes(translators).values()
        stated = next((runtime.languages[0] for runtime in given if runtime.config.source_lang), None)
        language = stated or (source_lang and code_of(language_tag("source_lang", source_lang), ""))
        self._new_talk = new_talk
        self._talk = new_talk(language) if language else None
        self._waiting_terms = [(glossary, glossaries, as_hints(hints), as_replacements(replace))]
        self._listener = recogniser.listen(language, self._spellings())
        self._converter = Converter()
        self._samples = 0

    @classmethod
    def from_pretrained(
        cls,
        asr: str | Path = DEFAULT_ASR,
        model: Name | Sequence[Name] = None,
        *,
        source_lang: str | None = None,
        target_langs: str | Sequence[str] = (),
        loading: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> "Captioner":
        """Load a recogniser, and one translator for all the targets or one for each. With neither, none is loaded.

        Args:
            loading: Keywords of `Translator.from_pretrained`, such as `{"quantize": "int8"}`.
            settings: Those of the class.
        """
        targets = [target_langs] if isinstance(target_langs, str) else target_langs
        loading = loading or {}
        translators = translators_for(model, source_lang, targets, loading)
        recogniser = load_recogniser(asr, **{name: loading[name] for name in _FOR_BOTH if name in loading})
        return cls(recogniser, translators, source_lang=source_lang, **settings)

    @property
    def languages(self) -> list[str]:
        """The source's code, and then each target's. It is empty until the source's is known."""
        return self._talk.languages if self._talk else []

    @property
    def sentence(self) -> int:
        """All the sentences with a lower number are finished."""
        return self._talk.source.sentence if self._talk else 0

    def push(self, audio: np.ndarray, final: bool = False, *, sample_rate: int = RATE) -> list[Caption]:
        """Take floats from -1 to 1 or int16, as [frames] or [frames, channels]. `final` ends the sentence."""
        audio = self._converter.convert_array(audio, sample_rate)
        if final:
            audio = np.concatenate([audio, self._converter.flush()])
        captions = []
        while self._talk is None and len(audio) > RATE:  # so that the terms are known for nearly all of it
            captions += self._heard(audio[:RATE], False)
            audio = audio[RATE:]
        return captions + self._heard(audio, final)

    def flush(self) -> list[Caption]:
        """Give all that is held back, as at the end of a talk. The captioner stays usable."""
        return self.push(np.zeros(0, np.float32), final=True)

    def add_terms(
        self,
        glossary: Terms = None,
        *,
        glossaries: Mapping[str, Terms] | None = None,
        hints: Terms = None,
        replace: Terms = None,
    ) -> None:
        """Add to the class's arguments of these names, in mid-talk too. They hold for the words to come."""
        self._waiting_terms.append((glossary, glossaries, as_hints(hints), as_replacements(replace)))
        self._tell_listener()

    def take_notices(self) -> dict[str, list[Notice]]:
        """By language, what `Stream.take_notices` gives. Those about the speech and its repair are the source's."""
        return self._talk.take_notices() if self._talk else {}

    def _tell_listener(self) -> None:
        spellings = self._spellings()
        if expect := getattr(self._listener, "expect", None):
            expect(spellings)

    def _spellings(self) -> list[str]:
        """Terms wait until there is a talk to take them, since a glossary's columns depend on its languages."""
        if (talk := self._talk) is None:
            return [term.source for _, _, hints, _ in self._waiting_terms for term in hints.terms]
        while self._waiting_terms:
            glossary, glossaries, hints, replacements = self._waiting_terms.pop(0)
            if runtimes := {lang: target.runtime for lang, target in talk.targets.items()}:
                talk.add_terms(glossaries_for(runtimes, glossary, glossaries))
            else:
                talk.source.add_terms(as_glossary(glossary))
            talk.add_source_terms(hints, replacements)
        return talk.spellings

    def _heard(self, audio: np.ndarray, final: bool) -> list[Caption]:
        self._samples += len(audio)
        heard = Heard(*self._listener.push(audio, final))
        if self._talk is None and heard.language:
            self._talk = self._new_talk(heard.language)
            self._tell_listener()
        if self._talk is None:
            if heard.words:
                raise InputError("the recogniser has not said which language it hears: set source_lang")
            return []
        # Unless it says that it is joined, only a character of a script without spaces runs on from the word before.
        words = [word if has_unspaced(word.text[:1]) else word._replace(text=f" {word.text}") for word in heard.words]
        return run(self._talk, self._talk.hear(heard._replace(words=words), self._samples / RATE, final))


def translators_for(
    models: Name | Sequence[Name], source_lang: str | None, targets: Sequence[str], loading: Mapping[str, Any]
) -> Translators | Callable[[str], Translators]:
    """For a `Captioner`. If the choice of a model or its prompt needs the source's language, it waits for that."""

    def once_detected(language: str) -> Translators:
        others = [code for code in targets if not is_same_language(code, language)]  # the source's are made anyway
        return load_translators(models, language, others, **loading) if others or not targets else ()

    if models is None and not targets:
        return ()
    if models is None and source_lang is None:
        return once_detected
    try:
        return load_translators(models, source_lang, targets, **loading)
    except MissingLanguage as error:
        if error.side != "source_lang":
            raise
        return once_detected


def _runtimes(translators: Translators) -> dict[str, Runtime]:
    given = [translators] if isinstance(translators, Translator) else translators
    return by_target([translator.runtime for translator in given]) if given else {}
