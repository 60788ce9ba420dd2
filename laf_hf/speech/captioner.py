"""Audio in, and committed words out, in the source language and in each target."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from laf_hf.errors import InputError
from laf_hf.policies.selection import PolicyChoice
from laf_hf.speech.recogniser import RATE, Recogniser, TimedWord
from laf_hf.speech.whisper import DEFAULT_ASR, Whisper
from laf_hf.talk.multi import MultiTalk
from laf_hf.talk.notices import Notice
from laf_hf.talk.options import SENTENCE_PAUSE, Options
from laf_hf.talk.talk import Word
from laf_hf.talk.work import Work, run
from laf_hf.targets import Name, by_target, code_of, glossaries_for, load_translators
from laf_hf.text.glossary_files import Terms
from laf_hf.text.scripts import has_unspaced
from laf_hf.translator import Translator

_TIMES_KEPT = 2000  # of source words: far more than a sentence has
_FOR_BOTH = ("device", "token", "cache_dir", "local_files_only")


@dataclass(frozen=True)
class Caption:
    """A committed word.

    Args:
        time: The seconds of audio that had been heard when it was committed.
        sentence: Counted from 0, and the same in every language.
        joined: No space comes before it.
        start, end: When a source word was said. For a translation, those of the last source word that it came from.
    """

    lang: str
    text: str
    time: float
    sentence: int
    joined: bool
    start: float
    end: float


class Captioner:
    """One talk. One recogniser and one segmenter feed all the targets.

    Args:
        translators: One for each target, all from the same language.
        glossary: The first target's terms. Those that are kept as they are hold for every target.
        glossaries: More terms, by target language. The recogniser is told the source side of all.
        policy, wait_k, threshold, repair, guards, sentence_pause: As in `Translator.stream`.

    Attributes:
        languages: The source's code, and then each target's.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        translators: Translator | Sequence[Translator],
        *,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        glossary: Terms = None,
        glossaries: Mapping[str, Terms] | None = None,
        repair: bool = True,
        guards: bool = True,
        sentence_pause: float = SENTENCE_PAUSE,
    ) -> None:
        targets = by_target([translators] if isinstance(translators, Translator) else translators)
        terms, talks = glossaries_for(targets, glossary, glossaries), {}
        for code, translator in targets.items():
            runtime, options = translator.runtime, Options("auto", repair, guards, terms[code], sentence_pause)
            talks[code] = runtime.talk(runtime.engine(), runtime.settings(policy, wait_k, threshold), options)
        if (source := translator.config.source_lang) is None:
            raise InputError("the recogniser must know the language, and the model does not state it: set source_lang")
        self._talk = MultiTalk(code_of(source, "source"), talks)
        self._lead, self.languages = self._talk.lead, self._talk.languages
        self._listener = recogniser.listen(self.languages[0], self._talk.spellings)
        self._samples = 0
        self._said = deque[TimedWord](maxlen=_TIMES_KEPT)  # an entry for each of the latest words that were pushed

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
        """Load a Whisper model, and one translator for all the targets or one for each.

        Args:
            loading: Keywords of `Translator.from_pretrained`, such as `{"quantize": "int8"}`.
            settings: Those of the class.
        """
        targets, loading = [target_langs] if isinstance(target_langs, str) else target_langs, loading or {}
        translators = load_translators(model, source_lang, targets, **loading)
        recogniser = Whisper.from_pretrained(asr, **{name: loading[name] for name in _FOR_BOTH if name in loading})
        return cls(recogniser, translators, **settings)

    @property
    def sentence(self) -> int:
        """All the sentences with a lower number are finished."""
        return self._lead.sentence

    def push(self, audio: np.ndarray, final: bool = False) -> list[Caption]:
        """Take any number of samples, as floats from -1 to 1, mono at 16 kHz. `final` ends the sentence."""
        audio = np.asarray(audio)
        if audio.ndim != 1 or audio.dtype.kind != "f" or not np.isfinite(audio).all():
            raise InputError(f"audio must be finite floats in one dimension, not {audio.dtype} of shape {audio.shape}")
        self._samples += len(audio)
        words, silence = self._listener.push(audio.astype(np.float32), final)
        found = run(self._talk, self._pushing(words, silence, final))
        return [self._caption(code, word) for code, new in found.items() for word in new]

    def flush(self) -> list[Caption]:
        """Give all that is held back, as at the end of a talk. The captioner stays usable."""
        return self.push(np.zeros(0, np.float32), final=True)

    def take_notices(self) -> dict[str, list[Notice]]:
        """For each target, what `Stream.take_notices` gives."""
        return {code: talk.take_notices() for code, talk in self._talk.talks.items()}

    def _pushing(self, words: Sequence[TimedWord], silence: float, final: bool) -> Work[dict[str, list[Word]]]:
        lead, target = self._lead, list[Word]()
        # A large piece of audio may hold whole pauses.
        gaps = [word.start - before.end for before, word in pairwise(words)]
        cuts = [at for at, gap in enumerate(gaps, start=1) if gap >= lead.options.sentence_pause]
        for first, stop in pairwise([0, *cuts, len(words)]):
            if self._said and words:
                target += yield from lead.pause(max(0.0, words[first].start - self._said[-1].end))
            texts = [_spaced(word.text) for word in words[first:stop]]
            for word, text in zip(words[first:stop], texts, strict=True):
                self._said += [word] * len(lead.split(text))
            target += yield from lead.push("".join(texts), final and stop == len(words), together=True)
        target += yield from lead.pause(silence)
        return (yield from self._talk.spread(target))

    def _caption(self, code: str, word: Word) -> Caption:
        said = self._said[max(-len(self._said), word.source_span[1] - self._lead.pushed - 1)]
        time, start, end = (round(seconds, 3) for seconds in (self._samples / RATE, said.start, said.end))
        return Caption(code, word.text, time, word.sentence, word.joined, start, end)


def _spaced(text: str) -> str:
    return text if has_unspaced(text[:1]) else f" {text}"
