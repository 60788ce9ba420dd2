"""Telling a sound in brackets, which is translated by itself, from a name or a part of the sentence."""

import re

from laf_hf.source.punctuator import CASES, LOOK_AHEAD, bundled_punctuator
from laf_hf.text.languages import base_code

_NOUNS = (
    "applause laughter music silence noise static thunder inaudible indistinct unintelligible crosstalk gunshots? "
    "gunfire explosions? footsteps sirens? alarm doorbell pause audience crowd "
    "thud bang splash click squeak whoosh "
    "applaus beifall gelächter lachen lacht heiterkeit musik stille seufzt hustet jubel unverständlich "
    "applaudissements rires? musique soupire? bruit aplausos risas? ríe música silencio suspir[ao] gritos ruido "
    "risos risadas silêncio applausi risat[ae] musica silenzio sospira gelach lachend muziek stilte zucht"
)
_VERBS = (
    "laugh chuckl giggl snicker sigh gasp groan grunt moan cough sneez scoff snort sniff sniffl sobb? cr[iy] weep wail "
    "scream shout yell whisper mutter mumbl murmur stammer stutter chatter cheer clapp? boo applaud sing humm? whistl "
    "yawn snor pant breath exhal inhal clear gulp hiccup ring beep buzz knock bark growl speak continu echo play"
)
_SOUND = re.compile(rf"\b(?:{'|'.join(_NOUNS.split())}|(?:{'|'.join(_VERBS.split())})(?:e?s|ing))\b", re.IGNORECASE)
_BEFORE_EITHER = {"en": ("i", "heard")}  # a sound or a person may follow


def has_word_for_sound(text: str) -> bool:
    """One of those that subtitlers use most."""
    return _SOUND.search(text) is not None


def is_ordinary(text: str, lang: str | None) -> bool:
    """Whether its words have no capital in a sentence. A word list has no case, so only the punctuator knows."""
    before = _BEFORE_EITHER.get(base_code(lang) or "")
    if not before or (punctuator := bundled_punctuator(base_code(lang))) is None:
        return False
    words = text.lower().split()[:LOOK_AHEAD]
    estimates = punctuator.estimate([*before, *words], len(words))
    return all(estimate.cases[CASES.index("lower")] > 0.5 for estimate in estimates)
