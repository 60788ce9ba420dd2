"""How many of a glossary's terms are used, and what that costs. Each line has terms of its own."""

import argparse
import re
from pathlib import Path

from tqdm import tqdm

from laf_hf import Translator
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.evaluation.conventions import choose_convention
from laf_hf.evaluation.instances import instance_of
from laf_hf.evaluation.scores import score
from laf_hf.source.options import Options
from laf_hf.streaming.batches import run_together
from laf_hf.streaming.lines import Translation, translate_line
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.text.files import read_lines
from laf_hf.text.glossary import Glossary, uses

Pairs = list[tuple[str, str]]


def translated(translator: Translator, sources: list[str], terms: list[Pairs]) -> list[Translation]:
    runtime = translator.runtime
    engine = Engine(runtime.backend())
    settings = Settings.of(runtime)
    talks = (Talk(TargetStream(runtime, engine, settings, Options(glossary=Glossary(pairs)))) for pairs in terms)
    works = (translate_line(talk, source, 0) for talk, source in zip(talks, sources, strict=True))
    return list(tqdm(run_together(engine, works), total=len(sources), unit="line"))


def swapped(terms: list[Pairs]) -> list[Pairs]:
    """Each term gets the translation of another with the same case, which the model would never choose."""
    targets = [target for pairs in terms for _, target in pairs]
    rings = [list(dict.fromkeys(text for text in targets if text.islower() == small)) for small in (True, False)]
    other = {text: ring[index - len(ring) // 2] for ring in rings for index, text in enumerate(ring)}
    return [[(source, other[target]) for source, target in pairs] for pairs in terms]


def row(name: str, results: list[Translation], terms: list[Pairs], references: list[str]) -> str:
    lines = list(zip(results, terms, references, strict=True))
    instances = [instance_of(0, result, len(result.source.split()), [reference]) for result, _, reference in lines]
    scores = score(instances, choose_convention(references, "de"))
    asked = [(result, *pair) for result, pairs, _ in lines for pair in pairs]
    whole = sum(target.casefold() in result.text.casefold() for result, _, target in asked)
    inflected = sum(bool(uses((target,), result.text)) for result, _, target in asked)
    doubled = sum(_count(target, result.text) > _count(source, result.source) for result, source, target in asked)
    shares = f"{whole / len(asked):.1%} | {inflected / len(asked):.1%}"
    return f"| {name} | {len(asked)} | {shares} | {doubled} | {scores['BLEU']:.2f} | {scores['LAAL']:.2f} |"


def _count(term: str, text: str) -> int:
    return len(re.findall(rf"\b{re.escape(term)}", text, re.IGNORECASE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stem", help="of STEM.en, STEM.de and STEM.tsv, whose lines hold source, target, source, ...")
    parser.add_argument("--lines", nargs=2, type=int, default=[200, None], metavar=("SKIPPED", "LAST"))
    parser.add_argument("--quantize")
    parser.add_argument("--output-dir", type=Path, help="for the translations")
    args = parser.parse_args()
    sources, references, cells = (
        list(read_lines(f"{args.stem}.{suffix}"))[slice(*args.lines)] for suffix in ("en", "de", "tsv")
    )
    terms = [list(zip(*[iter(line.strip().split("\t"))] * 2, strict=True)) for line in cells]
    translator = Translator.from_pretrained("google-t5/t5-small", target_lang="de", quantize=args.quantize)
    print("| Glossary | Terms | As given | Or inflected | Doubled | BLEU | LAAL |")
    runs = ("None", [[]] * len(terms), terms), ("Given", terms, terms), ("Swapped", swapped(terms), swapped(terms))
    for name, given, counted in runs:
        results = translated(translator, sources, given)
        print(row(name, results, counted, references), flush=True)
        if args.output_dir:
            (args.output_dir / f"{name}.txt").write_text("".join(f"{result.text}\n" for result in results), "utf-8")


if __name__ == "__main__":
    main()
