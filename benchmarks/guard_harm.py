"""How often each guard raises a false alarm on human translations, or makes a model's translation worse."""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from sacrebleu import corpus_bleu, sentence_chrf
from tqdm import tqdm

from laf_hf import Translator
from laf_hf.streaming.guards import mend_run_on
from laf_hf.streaming.part import TargetWord
from laf_hf.text.amounts import changed_measures
from laf_hf.text.faults import is_untranslated, loop_start
from laf_hf.text.files import read_lines
from laf_hf.text.lexicon import UNKNOWN_MARK, with_lost_letters
from laf_hf.text.literals import misread_thousands
from laf_hf.text.punctuation import ends_in_full_stop
from laf_hf.text.words import SourceWord

Languages = tuple[str, str]
_LACKING = "ÄÖÀÂÇÈÊËÏÔÙÛŒÆœæëïÿñíú"  # in T5's vocabulary


def runs_on(source: list[str], target: list[str], language: str) -> bool:
    part: Any = SimpleNamespace(
        words=list(map(SourceWord, source)),
        delivered=[],
        is_finished=True,
        sentence=SimpleNamespace(stop=lambda _: None),
        codec=SimpleNamespace(config=SimpleNamespace(target_lang=language)),
    )
    return mend_run_on(part, [TargetWord(word, False, 0, 0, 0) for word in target], lambda *_: None)


def alarms(source: str, reference: str, languages: Languages) -> Iterator[tuple[str, bool]]:
    """Each guard that has something to look at, and whether it would change what a person wrote."""
    said, written = source.split(), reference.split()
    yield "loop", loop_start(written, said) is not None
    yield "run-on", runs_on(said, written, languages[1])
    yield "untranslated", is_untranslated(written, said)
    yield "unit", any(changed_measures(source, reference, languages))
    yield "thousands", any(misread_thousands(source, reference, languages))
    for before, word in zip([".", *written], written, strict=False):
        if (marked := re.sub(f"[{_LACKING}]", UNKNOWN_MARK, word)) != word:
            mended = with_lost_letters(marked, languages[1], _LACKING.__contains__, ends_in_full_stop(before))
            yield "letter is wrong", UNKNOWN_MARK not in mended and mended != word
            yield "letter is not found", UNKNOWN_MARK in mended


def on_references(pairs: list[tuple[str, str]], languages: Languages, show: bool) -> None:
    looked, fired = Counter[str](), Counter[str]()
    for source, reference in tqdm(pairs, disable=None):
        for guard, fires in alarms(source, reference, languages):
            looked[guard] += 1
            fired[guard] += fires
            if fires and show:
                print(f"    {guard}: {source}  =>  {reference}")
    print("| Guard | Cases | Alarms |")
    print(*(f"| {guard} | {looked[guard]} | {fired[guard]} |" for guard in looked), sep="\n")


def on_translations(pairs: list[tuple[str, str]], translator: Translator, policy: str | None, show: bool) -> None:
    """Only the lines with a notice are translated again. A change is worse if it lowers the line's chrF."""
    guarded = translator.translate([source for source, _ in pairs], policy=policy)
    noticed = [(result, reference) for result, (_, reference) in zip(guarded, pairs, strict=True) if result.notices]
    plain = translator.translate([result.source for result, _ in noticed], policy=policy, guards=False)
    gains = defaultdict[str, list[float]](list)
    for (result, reference), raw in zip(noticed, plain, strict=True):
        gain = sentence_chrf(result.text, [reference]).score - sentence_chrf(raw.text, [reference]).score
        for kind in {notice.kind for notice in result.notices}:
            gains[kind].append(gain)
        if show:
            told = [(notice.kind, notice.text) for notice in result.notices]
            print(f"    {gain:+.1f} {told}", result.source, raw.text, result.text, sep="\n        ")
    bleu = corpus_bleu([result.text for result in guarded], [[reference for _, reference in pairs]]).score
    print(f"{len(pairs)} lines, BLEU {bleu:.2f}\n| Notice | Lines | Better | Worse |")
    for kind, found in sorted(gains.items()):
        print(f"| {kind} | {len(found)} | {sum(gain > 0 for gain in found)} | {sum(gain < 0 for gain in found)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="named after its language, as in news.en")
    parser.add_argument("reference")
    parser.add_argument("--model", help="without one, the guards' detectors run on the reference")
    parser.add_argument("--quantize")
    parser.add_argument("--policy")
    parser.add_argument("--matching", default="", help="take only the source lines that hold this regular expression")
    parser.add_argument("--show", action="store_true", help="list the cases")
    args = parser.parse_args()
    languages = args.source.rpartition(".")[2], args.reference.rpartition(".")[2]
    lines = zip(read_lines(args.source), read_lines(args.reference), strict=True)
    pairs = [pair for pair in lines if all(map(str.strip, pair)) and re.search(args.matching, pair[0])]
    if args.model is None:
        on_references(pairs, languages, args.show)
    else:
        options = {"source_lang": languages[0], "target_lang": languages[1], "quantize": args.quantize}
        on_translations(pairs, Translator.from_pretrained(args.model, **options), args.policy, args.show)


if __name__ == "__main__":
    main()
