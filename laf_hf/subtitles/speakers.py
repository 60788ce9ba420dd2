"""Telling a speaker's label, which stays as it is, from words that only look like one."""

import re
from collections import Counter
from collections.abc import Sequence

from laf_hf.subtitles.markup import brackets_in, labels_in

_NOUNS = (
    "applause laughter music silence noise static thunder inaudible indistinct unintelligible crosstalk gunshots? "
    "gunfire explosions? footsteps sirens? alarm doorbell pause audience crowd "
    "applaus beifall gelächter lachen lacht heiterkeit musik stille seufzt hustet jubel unverständlich "
    "applaudissements rires? musique soupire? bruit aplausos risas? ríe música silencio suspir[ao] gritos ruido "
    "risos risadas silêncio applausi risat[ae] musica silenzio sospira gelach lachend muziek stilte zucht"
)
_VERBS = (
    "laugh chuckl giggl snicker sigh gasp groan grunt moan cough sneez scoff snort sniff sniffl sobb? cr[iy] weep wail "
    "scream shout yell whisper mutter mumbl murmur stammer stutter chatter cheer clapp? boo applaud sing humm? whistl "
    "yawn snor pant breath exhal inhal clear gulp hiccup ring beep buzz knock bark growl speak continu echo play"
)
# A word list has no case, so it cannot tell "Laughter" from "Alba". These are the words that subtitlers use for sounds.
_SOUND = re.compile(rf"\b(?:{'|'.join(_NOUNS.split())}|(?:{'|'.join(_VERBS.split())})(?:e?s|ing))\b", re.IGNORECASE)


def speakers_labels(texts: Sequence[str]) -> set[str]:
    """Those in a file's cues that do not show it by capitals: `Alba` of "Alba: Hello", and `[Alba]`."""
    return _before_colons(texts) | _in_brackets(texts)


def _before_colons(texts: Sequence[str]) -> set[str]:
    """Those that come again, or all if the file is full of them, as a meeting's transcript is."""
    counts = Counter(label for text in texts for label in labels_in(text))
    is_full = 3 * counts.total() >= len(texts) and counts.total() > 1
    return {label for label, count in counts.items() if count > 2 or is_full}


def _in_brackets(texts: Sequence[str]) -> set[str]:
    """Those that more often stand before speech than alone or in lower case, and hold no word for a sound."""
    found = [item for text in texts for item in brackets_in(text)]
    lead = Counter[str]()
    for text, is_like_name in found:
        lead[text.casefold()] += 1 if is_like_name else -1
    names = {text for text, is_like_name in found if is_like_name and lead[text.casefold()] > 0}
    return {name for name in names if not _SOUND.search(name)}
