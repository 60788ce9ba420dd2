"""Making a model stream: when to run it, which of its words to commit, and when to let go of audio."""

from collections.abc import Sequence
from itertools import takewhile
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np

from laf_hf.source.stream import Heard
from laf_hf.speech.cuts import cut_at_missed_speech, cuts_after_words, weakest_frame, without_words
from laf_hf.speech.guesses import Guess, is_stretched, letters
from laf_hf.speech.recogniser import RATE, ListenerState
from laf_hf.speech.voice import (
    FRAME,
    FRAME_SECONDS,
    GOES_ON,
    LEAST_SPEECH,
    SHORT_PAUSE,
    STARTS,
    VoiceDetector,
    frames_in,
    voiced_part,
)
from laf_hf.text.faults import loop_start
from laf_hf.text.languages import base_code
from laf_hf.text.punctuation import as_recognised, ends_in_full_stop, is_punctuated
from laf_hf.text.words import TimedWord

# In seconds.
_WINDOW = 28.0
_LEAD = 0.3  # of silence that is kept before speech
_LONG_PAUSE = 1.2  # the last word is committed too, even if it is in doubt. At a short one, all the others are.
_LONGEST_DOUBT = 3.0
_LEAST_ROOM = 8.0  # that a cut makes in a full buffer
_ENOUGH_FOR_MUSIC = 2.5  # of audio. Only its first half is let go, since speech may begin in the second.
_ENOUGH_TO_DETECT = 2.0  # of speech
_BETWEEN_DETECTIONS = 60.0
_SURE_LANGUAGE = 0.8  # a probability
_CONTEXT_WORDS = 30
_MOST_REPEATS = ["so"] * 3  # to `loop_start`, a source that repeats itself as much as a speaker may


class Pace(NamedTuple):
    """How a model is best run. Times are in seconds.

    Args:
        step: The new audio for each run while someone speaks.
        cut_at_a_stop, cut_anywhere: The audio from which the buffer is cut. Each run encodes all of it again.
        cut_english_anywhere: Sooner, for a model that is as exact in English with less audio.
        sure: The probability of a word's least likely token, from which it needs no second run.
        cuts_at_words: The words' times are exact enough to cut by. If not, the buffer is cut only in new audio.
    """

    step: float = 1.0
    cut_at_a_stop: float = 8.0
    cut_anywhere: float = 18.0
    cut_english_anywhere: float | None = None
    sure: float = 0.7
    cuts_at_words: bool = True


_USUAL_PACE = Pace()


class _Split(NamedTuple):
    """The words of the buffer's audio before a frame, when that is heard alone."""

    frame: int
    guesses: list[Guess]
    shares_word: bool = False  # the last of them runs on past the frame


class Transcriber(Protocol):
    def transcribe(
        self, audio: np.ndarray, language: str, terms: Sequence[str], context: str, said: Sequence[str]
    ) -> list[Guess]: ...

    def detect(self, audio: np.ndarray) -> tuple[str, float]: ...

    def is_music(self, audio: np.ndarray, language: str | None) -> bool: ...


class WindowListener:
    """Transcribes a buffer again as it grows. The words that it has committed are forced, so they never change.

    Args:
        checks_language: Detect it now and again even if it is known.
    """

    def __init__(
        self,
        model: Transcriber,
        language: str | None,
        terms: Sequence[str],
        pace: Pace = _USUAL_PACE,
        checks_language: bool = True,
    ) -> None:
        self._checks_language = checks_language
        self._model = model
        self._pace = pace
        self._language = language
        self._language_due = 0  # the sample from which the language is to be detected again
        self._language_heard: str | None = None  # during this push
        self._terms = terms
        self._detector = VoiceDetector()
        self._start = 0  # the samples before the buffer, which are done with
        self._said: list[str] = []  # the committed words whose audio is still in the buffer
        self._missed: list[tuple[float, float]] = []  # during this push
        self._music: list[tuple[float, float]] = []  # not told yet, since it may go on
        self._audio = self._rest = np.zeros(0, np.float32)  # the buffer has whole frames, and the rest waits
        self._voice = np.zeros(0, np.float32)  # each frame's probability of speech
        self._guesses: list[Guess] = []  # of the last run, `said` included
        self._context: list[str] = []
        # Counts of frames up to the buffer's end: without speech, since the last run, and of speech since that.
        self._quiet = self._fresh = self._fresh_speech = 0
        self._ran_in_pause = False

    def save(self) -> ListenerState:
        return ListenerState(self._start, tuple(self._said))

    def restore(self, state: ListenerState) -> None:
        self._start = state.start
        self._said = list(state.said)

    def expect(self, terms: Sequence[str]) -> None:
        self._terms = terms

    def push(self, audio: np.ndarray, final: bool) -> Heard:
        audio = np.concatenate([self._rest, audio])
        words = []
        self._missed = []
        self._language_heard = None
        if final:
            audio = np.pad(audio, (0, -len(audio) % FRAME))
        whole = len(audio) // FRAME * FRAME
        self._rest = audio[whole:]
        voice = self._detector.probabilities(audio[:whole]) if whole else np.zeros(0, np.float32)
        while True:
            count = self._add(audio, voice[: frames_in(_WINDOW) - len(self._voice)])
            audio = audio[count * FRAME :]
            voice = voice[count:]
            is_full = len(voice) > 0 and len(self._voice) >= frames_in(_WINDOW)
            # The rest of so long a piece waits for the next to fill the window, or it would be transcribed twice.
            waits = whole > 2 * _WINDOW * RATE and not len(voice) and not final and self._quiet < frames_in(_LONG_PAUSE)
            words += [] if waits else self._advance(final and not len(voice), is_full)
            if not len(voice):
                break
        music = self._music if words or final else []
        self._music = self._music[len(music) :]
        silence = 0.0 if waits or len(self._guesses) > len(self._said) else self._quiet * FRAME_SECONDS
        return Heard(words, silence, self._missed, self._language_heard, music)

    def _add(self, audio: np.ndarray, voice: np.ndarray) -> int:
        """Take frames up to the first long pause, over which words would be stretched. Returns how many."""
        count = 0
        for probability in voice:
            count += 1
            if probability >= (STARTS if self._quiet or not len(self._voice) else GOES_ON):
                self._quiet = 0
                self._fresh_speech += 1
                self._ran_in_pause = False
            else:
                self._quiet += 1
            if self._quiet == ceil(_LONG_PAUSE / FRAME_SECONDS):
                break
        if count:
            self._audio = np.concatenate([self._audio, audio[: count * FRAME]])
            self._voice = np.concatenate([self._voice, voice[:count]])
            self._fresh += count
        return count

    def _advance(self, final: bool, is_full: bool) -> list[TimedWord]:
        silence = self._quiet * FRAME_SECONDS
        spoken = np.flatnonzero(self._voice >= STARTS)
        if not self._said and len(spoken):
            self._drop(spoken[0] - frames_in(_LEAD), words=0)
        if len(spoken) * FRAME_SECONDS < LEAST_SPEECH and not self._guesses:  # nothing, or a click
            if silence >= _LONG_PAUSE or is_full or not len(spoken):
                self._drop(len(self._voice) - frames_in(_LEAD), words=len(self._said) * is_full)
            return []
        is_paused = final or silence >= SHORT_PAUSE
        count = len(self._said)
        has_enough = self._fresh_speech and self._fresh * FRAME_SECONDS >= self._pace.step and not is_paused
        is_due = has_enough or is_full or (is_paused and not self._ran_in_pause)
        if is_due and not self._said and self._skip_music(is_paused):
            return self._advance(final, False) if is_paused else []
        if is_due or final:
            self._detect_language(len(spoken) * FRAME_SECONDS, must=final or is_full or silence >= _LONGEST_DOUBT)
        if self._language is None:
            if is_due:
                self._fresh = self._fresh_speech = 0
            return []
        if is_due:
            if not (split := None if is_paused else self._split_in_new_audio()):
                count = self._run(is_paused)
            if split := split or self._split_at_missed_speech(is_paused):
                words = self._finish(split)
                return words + self._advance(final, False) if is_paused else words
        # Whisper puts a full stop wherever the audio ends. After a short pause, only the next word shows if it holds.
        is_over = final or silence >= _LONG_PAUSE
        words = self._commit(len(self._guesses) if is_over else count)
        if is_over:
            self._drop(len(self._voice) - min(self._quiet, frames_in(_LEAD)), len(self._said))
        elif self._pace.cuts_at_words or is_full:
            self._shorten(is_full)
        return words

    def _skip_music(self, is_paused: bool) -> bool:
        """Returns whether the buffer opened with music. Its first seconds must sound so by themselves too."""
        if not self._model.is_music(self._audio, self._language):
            return False
        size = frames_in(_ENOUGH_FOR_MUSIC)
        start = self._start
        while len(self._voice) > size and self._model.is_music(self._audio[: size * FRAME], self._language):
            self._drop_music(size // 2)
        if self._start == start:
            if len(self._voice) > size:
                return False
            if is_paused:
                self._drop_music(len(self._voice))
            self._fresh = 0
        return True

    def _drop_music(self, frames: int) -> None:
        began = self._music[0][0] if self._music else self._start / RATE
        self._voice[:frames] = 0  # so that it is not taken for missed speech
        self._guesses = []
        self._context = []
        self._drop(frames, words=0)
        self._music = [(began, self._start / RATE)]

    def _detect_language(self, speech: float, must: bool) -> None:
        """Until it is known, and then now and again. `speech` is the buffer's seconds of it."""
        if self._language is not None and not self._checks_language:
            return
        must = must and self._language is None
        if must or (speech >= _ENOUGH_TO_DETECT and self._start + len(self._audio) >= self._language_due):
            language, probability = self._model.detect(self._audio)
            if must or probability >= _SURE_LANGUAGE:
                self._language_heard = language
                self._language = self._language or language
            wait = self._pace.step if self._language is None else _BETWEEN_DETECTIONS
            self._language_due = self._start + len(self._audio) + round(wait * RATE)

    def _run(self, is_paused: bool) -> int:
        """Transcribe the buffer. Returns how many of its words are settled."""
        before = self._guesses
        done = len(self._said)
        has_times = self._pace.cuts_at_words
        # Without times, the words share the audio's, and so it must end with the voice.
        spoken = self._audio[: (len(self._voice) - self._quiet + frames_in(_LEAD)) * FRAME]
        guesses = self._transcribed(self._audio if has_times else spoken)
        # A word in the closing silence is made up, and would get the one before it committed without its full stop.
        voice_ends = (len(self._voice) - self._quiet) * FRAME_SECONDS
        while has_times and is_paused and len(guesses) > max(done, 1) and guesses[-1].start >= voice_ends:
            guesses = guesses[:-1]
        self._guesses = guesses
        self._fresh = 0
        self._fresh_speech = 0
        self._ran_in_pause = is_paused
        # The last word may be cut short, and its punctuation depends on the next.
        now = len(self._audio) / RATE
        count = done
        for at in range(done, len(guesses) - 1):
            is_agreed = at < len(before) and as_recognised(before[at].text) == as_recognised(guesses[at].text)
            may_grow = guesses[at].text[-1:].isdigit()  # as from 5 to 5.4
            is_sure = guesses[at].probability >= self._pace.sure and at < len(guesses) - 2 and not may_grow
            if is_paused or now - guesses[at].end > _LONGEST_DOUBT or (count == at and (is_agreed or is_sure)):
                count = at + 1
        return count

    def _transcribed(self, audio: np.ndarray, has_context: bool = True) -> list[Guess]:
        """A loop is cut off. If the speaker did repeat themselves, that leaves speech without words."""
        assert self._language is not None
        done = len(self._said)
        context = "".join(self._context) if has_context else ""
        guesses = self._model.transcribe(audio, self._language, self._terms, context, self._said)
        loop = loop_start([guess.text.strip() or "-" for guess in guesses], _MOST_REPEATS, checked=done)
        return guesses if loop is None else guesses[: max(loop, done)]

    def _split_in_new_audio(self) -> _Split | None:
        """For a model whose times are rough: at a frame of a long buffer that no committed word comes after, if any."""
        now = len(self._audio) / RATE
        if self._pace.cuts_at_words or now < self._pace.cut_at_a_stop:
            return None
        frame = weakest_frame(self._voice, max(now / 2, now - self._fresh * FRAME_SECONDS), now)
        if frame and (self._voice[frame] < GOES_ON or now >= self._pace.cut_anywhere):
            return self._split(frame)
        return None

    def _split_at_missed_speech(self, is_paused: bool) -> _Split | None:
        """The split may fall within a word, which then neither part has, or both."""
        assert self._language is not None
        until = len(self._audio) / RATE - (0 if is_paused else _LONGEST_DOUBT)
        frame = self._pace.cuts_at_words and cut_at_missed_speech(self._voice, self._guesses, len(self._said), until)
        if not frame:
            return None
        split = self._split(frame)
        had = list(takewhile(lambda word: word.start < frame * FRAME_SECONDS - LEAST_SPEECH, self._guesses))
        if len(had) > len(split.guesses) and not any(map(is_stretched, had)):  # alone, it has skipped a repeat
            split = _Split(frame, had)
        rest = self._model.transcribe(self._audio[frame * FRAME :], self._language, self._terms, "", [])
        if len(split.guesses) + len(rest) < len(self._guesses):
            return None
        is_twice = bool(split.guesses and rest) and letters(split.guesses[-1].text) == letters(rest[0].text)
        return split._replace(shares_word=is_twice and bool(self._voice[frame] >= GOES_ON))

    def _split(self, frame: int) -> _Split:
        return _Split(frame, self._transcribed(self._audio[: frame * FRAME], has_context=False))

    def _finish(self, split: _Split) -> list[TimedWord]:
        """Commit all its words, and let go of their audio."""
        self._guesses = split.guesses
        words = self._commit(len(self._guesses))
        self._drop(split.frame, len(self._said) - split.shares_word)
        self._fresh = self._fresh_speech = len(self._voice)
        self._ran_in_pause = False
        self._context = []  # Whisper skips what its prompt says too
        return words

    def _commit(self, count: int) -> list[TimedWord]:
        offset = self._start / RATE
        # The alignment stretches the first and the last word over the silence beside them.
        last = offset + (len(self._voice) - self._quiet) * FRAME_SECONDS
        words = []
        for text, start, end, _ in map(self._without_pauses, self._guesses[len(self._said) : count]):
            # A later run may lengthen a word that has gone out: "model" gets its "'s", or its full stop.
            is_joined = bool(self._said) and not text[:1].isspace()
            self._said.append(text)
            if is_joined or any(map(str.isalnum, text)) or ends_in_full_stop(text):
                words.append(TimedWord(text, min(offset + start, last), min(offset + end, last), joined=is_joined))
        return words

    def _shorten(self, is_full: bool) -> None:
        """Cut after a committed word: at a sentence's end if possible, and where the voice is weakest."""
        seconds = len(self._audio) / RATE
        if seconds < self._pace.cut_at_a_stop:
            return
        wanted = _LEAST_ROOM if is_full else 0.0  # a full buffer must make room, or it would be run again and again
        sooner = self._pace.cut_english_anywhere if base_code(self._language) == "en" else None
        is_long = seconds >= (sooner or self._pace.cut_anywhere)
        cuts = [
            cut
            for cut in cuts_after_words(self._voice, self._guesses, len(self._said))
            if cut.frame * FRAME_SECONDS >= wanted and (cut.is_at_stop or is_long)
        ]
        if cuts:
            best = max(cuts)
            self._drop(best.frame, best.words)
        elif is_full:  # the model finds no more words here
            self._drop(len(self._voice) - frames_in(_LONGEST_DOUBT), len(self._said))

    def _without_pauses(self, guess: Guess) -> Guess:
        start, end = voiced_part(self._voice >= STARTS, guess.start, guess.end, is_punctuated(guess.text))
        return guess._replace(start=start, end=end)

    def _drop(self, frames: int, words: int) -> None:
        """Let go of the buffer's first frames, and of the committed words that they hold."""
        frames = max(0, int(frames))
        shift = frames * FRAME_SECONDS
        if words <= len(self._guesses):  # otherwise they were given before a restore, and have no times
            found = without_words(self._voice[:frames], self._guesses[: len(self._said)])
            self._missed += [(self._start / RATE + start, self._start / RATE + end) for start, end in found]
        self._audio = self._audio[frames * FRAME :]
        self._voice = self._voice[frames:]
        self._context = [*self._context, *self._said[:words]][-_CONTEXT_WORDS:]
        self._start += frames * FRAME
        self._said = self._said[words:]
        self._guesses = [
            guess._replace(start=max(0, guess.start - shift), end=max(0, guess.end - shift))
            for guess in self._guesses[words:]
        ]
