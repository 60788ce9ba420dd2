"""What hints and replacements mend in an English recording, and what they break.

    python benchmarks/hints.py TALK.flac TALK.en NAMES --replace REPLACEMENTS --unrelated OTHER_NAMES

NAMES has a name of the talk on each line, and OTHER_NAMES names that are not said. The audio comes in live steps.
"""

import argparse
from difflib import SequenceMatcher
from pathlib import Path

import regex

from laf_hf.evaluation.speech import word_error_rate
from laf_hf.speech import Captioner, Whisper, read_audio
from laf_hf.text.punctuation import as_recognised
from laf_hf.text.words import join_words


def count(name: str, text: str) -> int:
    return len(regex.findall(rf"\b{regex.escape(name)}\b", text, regex.IGNORECASE))


def right_places(text: str, transcript: str) -> set[int]:
    said, heard = ([as_recognised(word) for word in side.split()] for side in (transcript, text))
    blocks = SequenceMatcher(None, said, heard, autojunk=False).get_matching_blocks()
    return {first + at for first, _, size in blocks for at in range(size)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("audio", "transcript", "names", "--replace", "--unrelated"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    transcript = " ".join(args.transcript.read_text(encoding="utf-8").split())
    said = {name: count(name, transcript) for name in args.names.read_text(encoding="utf-8").splitlines()}
    whisper = Whisper.from_pretrained()
    rows = {
        "Neither": {},
        "Hints": {"hints": args.names},
        "Replacements": {"replace": args.replace},
        "Unrelated hints": {"hints": args.unrelated},
    }
    plain: set[int] = set()
    for row, settings in rows.items():
        if None in settings.values():
            continue
        captioner = Captioner(whisper, source_lang="en", **settings)
        captions = [caption for piece in read_audio(args.audio) for caption in captioner.push(piece)]
        text = join_words(captions + captioner.flush())
        right = right_places(text, transcript)
        plain = plain or right
        names = sum(min(count(name, text), times) for name, times in said.items())
        print(f"{row}: {names} of {sum(said.values())} names; word errors {word_error_rate(text, transcript):.1%}")
        print(f"{len(right - plain)} words mended, {len(plain - right)} broken", text, sep="\n", flush=True)


if __name__ == "__main__":
    main()
