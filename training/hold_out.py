"""Split a corpus into `train` and `held-out`. The second has only long lines, and no sentence of the first.

It also gets word alignments, for a study's thirds of difficulty. They need the `align` extra.
"""

import argparse
import random
from pathlib import Path

from laf_hf.evaluation.analysis.measures import align
from laf_hf.text.files import read_parallel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--pairs", type=int, default=5000, help="how many to hold out")
    parser.add_argument("--least-words", type=int, default=7, help="of a held-out source")
    args = parser.parse_args()
    pairs = list(read_parallel(args.source, args.target))
    long_pairs = {source: target for source, target in pairs if len(source.split()) >= args.least_words}
    held_out = random.Random(0).sample(sorted(long_pairs.items()), args.pairs)
    # Tatoeba has several translations of many sentences, and any of them would give a held-out pair away.
    taken = {sentence for pair in held_out for sentence in pair}
    train = [pair for pair in pairs if taken.isdisjoint(pair)]
    args.output_dir.mkdir(parents=True, exist_ok=True)
    for name, rows in (("train", train), ("held-out", held_out)):
        for side, path in enumerate((args.source, args.target)):
            text = "".join(row[side] + "\n" for row in rows)
            (args.output_dir / f"{name}{path.suffix}").write_text(text, encoding="utf-8")
        print(f"{name}: {len(rows)} pairs")
    links = args.output_dir / "held-out.align"
    align(*zip(*held_out, *train, strict=True), links)  # the held-out pairs alone are too few to learn from
    links.write_text("".join(links.read_text().splitlines(keepends=True)[: len(held_out)]))


if __name__ == "__main__":
    main()
