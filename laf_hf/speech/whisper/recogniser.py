"""Whisper's prompts and checks: one window of audio to words with their times."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from laf_hf.errors import InputError
from laf_hf.loading.location import Location
from laf_hf.speech.guesses import Guess, letters, likely_terms, with_terms, without_echo
from laf_hf.speech.listener import Pace, WindowListener
from laf_hf.speech.recogniser import DEFAULT_ASR, RATE
from laf_hf.speech.whisper.loading import is_whisper, load_whisper
from laf_hf.speech.whisper.network import POSITIONS, SMALL, Network, softmax
from laf_hf.text.languages import base_code
from laf_hf.text.scripts import has_unspaced, split_words

_HOP = 160  # samples for each column of the spectrogram. The encoder has a state for every two
# whisper-small is as exact with little audio at a time. The smaller ones are not, and the larger ones are untried.
_PACES = {SMALL: Pace(step=1.2, cut_at_a_stop=3.0, cut_anywhere=14.0, cut_english_anywhere=6.0, sure=0.5)}
_MOST_TERM_TOKENS, _MOST_CONTEXT_TOKENS = 120, 48
_LEAST_PEAK, _MOST_GAIN = 0.25, 30  # Whisper skips words of a quiet voice, so that is amplified
_MOST_ALIGNED = POSITIONS - 8  # tokens
# More than anyone says, so they only stop a loop. The vocabulary spells these languages in bytes, or nearly so.
_TOKENS_A_SECOND, _DENSE_TOKENS_A_SECOND = 12, 40
_DENSE = frozenset("am as bn bo fa gu he hi hy ka km kn lo ml mr my ne pa ps sa sd si ta te th ur yi".split())
_NO_SPEECH, _DOUBTFUL = 0.6, -1.0  # Whisper's own limits, on that probability and on the mean log-probability
# Probabilities of a word, without any prompt: below which a term may have been meant, and the prompt echoed.
_MAY_BE_MISHEARD, _MAY_BE_ECHO = 0.9, 0.05
# Whisper learnt from subtitles, which put a note before lyrics. These are the least probabilities of one at the start
# of music: with no prompt, and after a prompt that shows the habit.
_NOTES, _SUNG_PROMPT = (" ♪", "♪", " ♪♪", " ♫", " 🎵", " 🎶"), " ♪ Oh, my love ♪ Thank you."
_MUSIC = {"": 0.002, _SUNG_PROMPT: 0.4}
_OWN_CODES = {"jv": "jw", "nb": "no", "fil": "tl"}


class Whisper:
    """A `Recogniser`. It holds no talk's state, so one serves many talks."""

    def __init__(self, network: Network, extractor: Any, tokenizer: Any) -> None:
        self._network = network
        self._extractor = extractor
        self._tokenizer = tokenizer
        self._tokenizer.clean_up_tokenization_spaces = False
        self._pace = _PACES.get(network.width, Pace())
        self._ids = self._tokenizer.get_vocab()
        # A talk is not over where the audio breaks off, so the marks of trailing off are ruled out.
        self._suppressed = [token for piece, token in self._ids.items() if ".." in piece]
        self._notes = [tokens[0] for tokens in map(self._encode, _NOTES) if len(tokens) == 1]
        self._last_encoded: tuple[Any, Any] = None, None

    @staticmethod
    def accepts(location: Location) -> bool:
        return location.name == DEFAULT_ASR or is_whisper(location)

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | Path = DEFAULT_ASR, *, device: str | None = None, **options: Any
    ) -> "Whisper":
        """Load a model of Transformers or of faster-whisper, from a folder or a Hub id. On a CPU it runs in int8.

        Args:
            options: As in Transformers: `revision`, `token`, `cache_dir` and `local_files_only`.
        """
        return cls(*load_whisper(Location(name_or_path, options), device))

    def listen(self, language: str | None, terms: Sequence[str] = ()) -> WindowListener:
        if language is not None:
            self._start(language)
        return WindowListener(self, language, terms, self._pace)

    def detect(self, audio: np.ndarray) -> tuple[str, float]:
        """The likeliest language's code, and its probability."""
        if not self._network.is_multilingual:
            return "en", 1.0
        token, probability = self._network.detect(self._states(audio))
        code = token.strip("<|>")
        return "jv" if code == "jw" else code, probability

    def is_music(self, audio: np.ndarray, language: str | None) -> bool:
        """Whether the audio opens with music or singing. Speech over music is not that."""
        states = self._states(audio)
        for context, least in _MUSIC.items():
            logits = self._network.next_logits(states, self._prompt(language or "en", (), context))
            if softmax(logits)[self._notes].sum() < least:
                return False
        return True

    def transcribe(
        self, audio: np.ndarray, language: str, terms: Sequence[str], context: str, said: Sequence[str]
    ) -> list[Guess]:
        """The words of at most 30 s of audio, with times from its start. They begin with `said`.

        A prompt makes Whisper write words that nobody said. So a word that may come from one is heard again without it,
        and a term stays only in the place of words that sound like it.

        Args:
            context: What was said before the audio.
            said: Each has the space before it, if it has one.
        """
        states = self._states(audio)
        forced = [self._encode(word) for word in said]
        prefix = [token for word in forced for token in word]

        def decoded(terms: Sequence[str], context: str) -> tuple[list[str], float]:
            return self._decoded(states, self._prompt(language, terms, context), prefix, most_tokens(audio, language))

        def aligned(words: list[str]) -> list[Guess]:
            return self._aligned(states, language, [*said, *words], len(audio))

        words, no_speech = decoded((), context)
        guesses = aligned(words)
        if not said and words and no_speech > _NO_SPEECH and _mean_log_probability(guesses) < _DOUBTFUL:
            return []
        in_context = set(map(letters, split_words(context)))
        doubtful = (guess.text for guess in guesses[len(said) :] if guess.probability < _MAY_BE_ECHO)
        suspects = [word for word in doubtful if letters(word) in in_context]
        if suspects and (checked := without_echo(words, decoded((), "")[0], suspects)) != words:
            words = checked
            guesses = aligned(words)
        likely = likely_terms(terms, guesses[len(said) :], _MAY_BE_MISHEARD)
        if likely and (helped := with_terms(words, decoded(likely, context)[0], likely)) != words:
            guesses = aligned(helped)
        return guesses

    def _decoded(self, states: Any, prompt: list[int], prefix: list[int], most: int) -> tuple[list[str], float]:
        """The words after the forced `prefix`, in at most so many tokens, and the probability that nobody speaks."""
        tokens, no_speech = self._network.greedy(states, prompt, prefix, most, self._suppressed)
        return [self._tokenizer.decode(word) for word in self._words(tokens)], no_speech

    def _aligned(self, states: Any, language: str, words: list[str], samples: int) -> list[Guess]:
        """This pass has no prompt, so its probabilities come of the audio alone."""
        spelt = [self._encode(word) for word in words]
        if not (tokens := [token for word in spelt for token in word][:_MOST_ALIGNED]):
            return []
        probabilities, starts = self._network.align(states, self._start(language), tokens, max(2, samples // _HOP))
        times = (starts * 2 * _HOP / RATE).tolist()
        return [
            Guess(word, times[first], times[stop], probabilities[first:stop].min(initial=1.0))
            for word, (first, stop) in zip(words, pairwise(np.cumsum([0, *map(len, spelt)])), strict=True)
            if stop <= len(tokens)
        ]

    def _states(self, audio: np.ndarray) -> Any:
        """The listener asks several things about the same array, so the last result is kept."""
        last, states = self._last_encoded
        if audio is not last:
            states = self._network.encode(self._spectrogram(audio))
            self._last_encoded = audio, states
        return states

    def _spectrogram(self, audio: np.ndarray) -> np.ndarray:
        """[1, mels, columns]."""
        gain = np.clip(_LEAST_PEAK / np.abs(audio).max(initial=1e-9), 1, _MOST_GAIN)
        padded = np.pad(audio * np.float32(gain), (0, 4 * _HOP))  # the extractor would work on 30 s of padding
        return self._extractor(padded, sampling_rate=RATE, padding=False, return_tensors="np")["input_features"]

    def _start(self, language: str) -> list[int]:
        code = _OWN_CODES.get(base_code(language), base_code(language))
        token = self._ids.get(f"<|{code}|>") if len(code) <= 3 else None
        if token is None or (code != "en" and not self._network.is_multilingual):
            raise InputError(f"this Whisper model does not know the language {language!r}")
        task = [token, self._ids["<|transcribe|>"]] if self._network.is_multilingual else []
        return [self._ids["<|startoftranscript|>"], *task]

    def _prompt(self, language: str, terms: Sequence[str], context: str) -> list[int]:
        """The first terms that fit, as if someone had just listed them, and then the latest words."""
        listed: list[int] = []
        for term in terms:
            if len(listed) + len(tokens := self._encode(f" {term},")) > _MOST_TERM_TOKENS:
                break
            listed += tokens
        tokens = [*listed[:-1], *self._encode(".") * bool(listed), *self._encode(context)[-_MOST_CONTEXT_TOKENS:]]
        before = [self._ids["<|startofprev|>"], *tokens] if tokens else []
        return [*before, *self._start(language), self._ids["<|notimestamps|>"]]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def _words(self, tokens: list[int]) -> list[list[int]]:
        """A word begins at a space, and in a script without spaces at each token that starts with a whole character."""
        words: list[list[int]] = []
        for token in (token for token in tokens if token < self._ids["<|endoftext|>"]):
            text = self._tokenizer.decode([token])
            last = self._tokenizer.decode(words[-1]) if words else ""
            follows_character = has_unspaced(last[-1:]) and (text[:1].isalnum() or text[:1] == "\ufffd")
            if not words or (last.strip() and (text.startswith(" ") or follows_character)):
                words.append([])
            words[-1].append(token)
        return words


def most_tokens(audio: np.ndarray, language: str | None) -> int:
    pace = _DENSE_TOKENS_A_SECOND if base_code(language) in _DENSE else _TOKENS_A_SECOND
    return 8 + round(pace * len(audio) / RATE)


def _mean_log_probability(guesses: list[Guess]) -> float:
    return float(np.log([guess.probability + 1e-9 for guess in guesses]).mean())
