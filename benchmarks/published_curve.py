"""Our wait-k curve on IWSLT15 English-Vietnamese, tst2013, beside the published ones.

Those are from table 8 of Guo, Zhang and Feng, "Learning Optimal Policy for Simultaneous Machine Translation via Binary
Search" (ACL 2023). Their model is the LAF paper's Transformer-Small.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from laf_hf.evaluation.conventions import choose_convention
from laf_hf.evaluation.curves import points_at
from laf_hf.evaluation.instances import Instance, read_log
from laf_hf.evaluation.plot import Mark, plot_curves
from laf_hf.evaluation.report import print_table
from laf_hf.evaluation.scores import paired_bootstrap, score
from laf_hf.metrics.latency import average_lagging
from laf_hf.text.files import read_text

# For each k, the AL and the BLEU.
PUBLISHED = {
    "wait-k": {1: (3.03, 25.28), 3: (4.64, 27.53), 5: (6.46, 28.27), 7: (8.11, 28.45), 9: (9.80, 28.53)},
    "multipath": {1: (3.16, 25.82), 3: (4.69, 27.99), 5: (6.42, 28.33), 7: (8.17, 28.39), 9: (9.82, 28.36)},
}
LEAST_COUNT = 5  # of a word in their vocabulary


def lag_with_end_tokens(instance: Instance) -> float:
    """The published AL counts each side's end token as a word. We read the source's together with its last word."""
    words = instance.source_length
    delays = [*(delay + (delay == words) for delay in instance.delays), words + 1]
    return average_lagging(delays, words + 1, len(delays))


def with_unknowns(instance: Instance, counts: Counter[str]) -> Instance:
    """As if it had their target vocabulary, in which no rare word can be written."""
    words = (word if counts[word] >= LEAST_COUNT else "<unk>" for word in instance.prediction.split())
    return replace(instance, prediction=" ".join(words))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scores", type=Path, help="the output folder of laf evaluate")
    parser.add_argument("train_target", type=Path, help="train.vi")
    parser.add_argument("--plot", type=Path, nargs="+", default=[])
    args = parser.parse_args()

    logs = {point.setting[1]: read_log(point.path) for point in points_at(args.scores) if point.setting[0] == "wait-k"}
    convention = choose_convention([], "vi", "paper", "word", "none")
    marks = [Mark(f"Published {name}", "", *point) for name, curve in PUBLISHED.items() for point in curve.values()]
    counts = Counter(read_text(args.train_target).split())
    masked = [[with_unknowns(instance, counts) for instance in log] for log in logs.values()]
    rows = []
    for name, curve in (("laf-hf", list(logs.values())), ("laf-hf, with rare words as <unk>", masked)):
        for k, log, spread in zip(logs, curve, paired_bootstrap(curve, convention), strict=True):
            lag, bleu = fmean(map(lag_with_end_tokens, log)), score(log, convention)["BLEU"]
            # Past a curve's end this holds its last score.
            gaps = [bleu - np.interp(lag, *zip(*theirs.values(), strict=True)) for theirs in PUBLISHED.values()]
            rows.append([name, k, *map("{:.2f}".format, (lag, bleu, spread["BLEU_ci"])), *map("{:+.2f}".format, gaps)])
            marks.append(Mark(name, "" if curve is masked else k, lag, bleu))
    print_table((["", "k", "AL", "BLEU", "+/-", *(f"Above {name} at equal AL" for name in PUBLISHED)], rows))
    plot_curves(marks, "BLEU", "AL", "source words", args.plot)


if __name__ == "__main__":
    main()
