"""Fillers and stutters, which a speaker says and does not mean."""

from collections.abc import Sequence
from typing import NamedTuple

from laf_hf.repair.spoken import Spoken, Stage
from laf_hf.text.speech import capitalised


class _Habits(NamedTuple):
    """The words of one language.

    Args:
        stuttered: Those that are not meant twice in a row, unlike "that that", "had had" and "very very".
        objects: Those that can end one bare sentence and open the next, as in "look at this this is new".
        verbs: What shows that the second of those opens a sentence.
    """

    fillers: str = ""
    stuttered: str = ""
    objects: str = ""
    verbs: str = ""


_HABITS = {
    "en": _Habits(
        "um umm uh uhh uhm er erm hmm hm",
        "i we he she they the a an and but or if of my our your their we're i'm it's there's which when because",
        "this it you these",
        "is was are were can could will would has have had does did do should must means shows see know",
    ),
    "de": _Habits("äh ähm ähh öh öhm hm hmm ehm", "ich wir er und aber oder dass wenn weil also eine einen", "", ""),
    "fr": _Habits("euh heu hum", "je il ils on et mais les un une"),
    "es": _Habits("ehm em mmm", "yo y pero el los un una"),
    "it": _Habits("ehm uhm mmm", "io e ma il un una"),
    "nl": _Habits("eh ehm uh uhm euh", "ik we wij en maar de een"),
}


def is_filler(word: str, language: str | None) -> bool:
    """One that ends a sentence stays, since its stop is needed. "ER" and "Er" are not fillers."""
    text = word.removesuffix(",")
    is_filler_case = text.islower() or (text.istitle() and (text != word or len(text) > 2 or text.startswith("U")))
    return is_filler_case and text.lower() in _HABITS.get(language or "", _Habits()).fillers.split()


class Disfluencies(Stage):
    """The second of two words is dropped, so nearly nothing has to wait."""

    def __init__(self, language: str | None) -> None:
        habits = _HABITS.get(language or "", _Habits())
        self._language = language
        self._stuttered = frozenset(habits.stuttered.split())
        self._objects, self._verbs = frozenset(habits.objects.split()), frozenset(habits.verbs.split())
        self._last = ("", "")  # the words that were released last
        self._after_filler = self._owes_capital = False

    def push(self, words: Sequence[Spoken], final: bool) -> list[Spoken]:
        settled: list[Spoken] = []
        for word in words:
            if is_filler(word.text, self._language):
                self._after_filler, self._owes_capital = True, self._owes_capital or word.text[0].isupper()
            else:
                settled += self._take(word)
                self._after_filler = False
        if final:
            settled += self._release(*self.held)
            self._last, self._after_filler, self._owes_capital = ("", ""), False, False
        return settled

    def _take(self, word: Spoken) -> list[Spoken]:
        text, settled = word.text.lower(), []
        if self.held:
            first = self.held[0].text.lower()
            if (first, text) == self._last:  # "we have we have"
                self.held = ()
                return []
            settled = self._release(*self.held if first != self._last[1] or text in self._verbs else ())
        if text == self._last[1] and (self._after_filler or text in self._stuttered) and word.text[0] == text[0]:
            return settled
        if text == self._last[1] == "i":
            return settled
        may_restart = text == self._last[0] and text in self._stuttered - {"and", "or", "und", "oder"}
        if word.lacks_mark and (may_restart or (text == self._last[1] and text in self._objects)):
            self.held = (word,)
            return settled
        return settled + self._release(word)

    def _release(self, *words: Spoken) -> list[Spoken]:
        self.held, released = (), list(words)
        if released and self._owes_capital:
            first, self._owes_capital = released[0], False
            released[0] = first._replace(text=capitalised(first.text) if first.text.islower() else first.text)
        for word in words:
            self._last = self._last[1], word.text.lower()
        return released
