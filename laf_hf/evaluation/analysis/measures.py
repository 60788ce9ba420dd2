"""What is measured: where the attention goes, how well the length is predicted, repetition, and word order."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean, median_low, multimode
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from laf_hf.errors import InputError
from laf_hf.evaluation.analysis.traces import Trace
from laf_hf.text.files import read_references

_LEAST_SHARE = 0.1
ORDERS = (1, 2, 3, 4)
Links = set[tuple[int, int]]
_LINK = re.compile(r"([0-9]{1,6})[-?p]([0-9]{1,6})")  # ? and p mark the possible links of gold alignments
_EDGE_MARKS = re.compile(r"^\W+|\W+$")


def average_attention(trace: Trace) -> np.ndarray:
    """Eq. 6, [J]: each source token's attention, over the steps at which it had been read."""
    return trace.read.sum(0) / (np.arange(trace.read.shape[1]) < trace.delays[:, None]).sum(0)


def average_attention_by_word(trace: Trace) -> np.ndarray:
    """Its mean over the tokens of each word and of the end, so that sentences of as many words line up."""
    return np.bincount(trace.source_words, average_attention(trace)) / np.bincount(trace.source_words)


def bias_degree(trace: Trace) -> float:
    """The first token's share of the average attention."""
    averages = average_attention(trace)
    return float(averages[0] / averages.sum())


def mean_map(traces: Sequence[Trace]) -> dict[str, Any]:
    """The mean attention by word, over those of `traces` that have the commonest number of target words.

    All must have the same number of source words. The last column is the end, and any future position past it.
    """
    rows = Counter(int(trace.target_words[-1]) for trace in traces).most_common(1)[0][0]
    alike = [trace for trace in traces if trace.target_words[-1] == rows]
    means = {
        "read": [_by_word(trace, trace.read) for trace in alike],
        "future": [_by_word(trace, trace.future) for trace in alike],
        "delays": [_word_means(trace, trace.words_read) for trace in alike],
    }
    return {"sentences": len(alike)} | {name: np.mean(values, axis=0).tolist() for name, values in means.items()}


def future_share(traces: Sequence[Trace], steps: int) -> list[float]:
    """The attention on future positions at each of the first `steps` steps, over the sentences that have it."""
    shares = [trace.future.sum(1) for trace in traces]
    reach = min(steps, max(map(len, shares)))
    return [float(np.mean([share[step] for share in shares if step < len(share)])) for step in range(reach)]


def _by_word(trace: Trace, weights: np.ndarray) -> np.ndarray:
    """Weights [I, K] to [target words, source words + 1]."""
    columns = trace.source_words[np.minimum(np.arange(weights.shape[1]), len(trace.source_words) - 1)]
    return _word_means(trace, weights @ np.eye(columns[-1] + 1)[columns])


def _word_means(trace: Trace, values: np.ndarray) -> np.ndarray:
    members = np.eye(trace.target_words[-1] + 1)[trace.target_words].T
    return members / members.sum(1, keepdims=True) @ values


class Guess(NamedTuple):
    """One step's errors in tokens: the model's, and those of the baseline's likeliest and median length."""

    words_read: int
    error: int
    likeliest_error: int
    median_error: int


def guesses(traces: Sequence[Trace]) -> list[Guess]:
    """Those made while the source is open. After its end the length is known.

    The baseline knows only the words read, and the lengths in the other half of the test set. It takes the sentences
    there that are still open at that many words. If there is none, it guesses one more token.
    """
    found = []
    longest = max((trace.source_words[-1] for trace in traces), default=0)
    for half in (0, 1):
        # The last word comes with the end, unless the model reads in tokens.
        others = [(trace.source_words[-1], len(trace.source_ids)) for trace in traces[1 - half :: 2]]
        open_at = ([size for words, size in others if words > read] for read in range(longest + 1))
        table = [(min(multimode(sizes)), median_low(sizes)) if sizes else None for sizes in open_at]
        for trace in traces[half::2]:
            true = len(trace.source_ids)
            for words, delay, length in zip(trace.words_read, trace.delays, trace.lengths, strict=True):
                if delay < true:
                    baseline = table[words] or (delay + 1, delay + 1)
                    found.append(Guess(int(words), *(int(abs(guess - true)) for guess in (length, *baseline))))
    return found


def accuracy(steps: Sequence[Guess]) -> dict[str, Any]:
    """The share of exact guesses and the mean absolute error, for the model and for the baseline."""
    return {
        "steps": len(steps),
        "accuracy": fmean(step.error == 0 for step in steps),
        "error": fmean(step.error for step in steps),
        "baseline_accuracy": fmean(step.likeliest_error == 0 for step in steps),
        "baseline_error": fmean(step.median_error for step in steps),
    }


def accuracy_by_words(steps: Sequence[Guess]) -> list[dict[str, Any]]:
    """The same for each number of words read, but for those too rare to be more than noise."""
    counts = Counter(step.words_read for step in steps)
    return [
        {"words_read": words} | accuracy([step for step in steps if step.words_read == words])
        for words in sorted(counts)
        if counts[words] >= _LEAST_SHARE * max(counts.values())
    ]


def duplicate_shares(texts: Iterable[str], tokenize: Callable[[str], str]) -> list[float | None]:
    """For each order, the share of n-grams that already stood earlier in their sentence, in any letter case.

    This is the measure of See, Liu and Manning (2017).
    """
    sentences = [tokenize(text.lower()).split() for text in texts]
    shares = []
    for order in ORDERS:
        grams = [[tuple(words[at : at + order]) for at in range(len(words) - order + 1)] for words in sentences]
        total = sum(map(len, grams))
        shares.append(1 - sum(len(set(row)) for row in grams) / total if total else None)
    return shares


def even_parts(values: Sequence[float], count: int) -> list[list[int]]:
    """The indices of `values` in `count` even parts, from the lowest to the highest. Ties keep their order."""
    return [part.tolist() for part in np.array_split(np.argsort(values, kind="stable"), count)]


def inversions(links: Links) -> int:
    """The pairs of links that cross."""
    return sum((left[0] - right[0]) * (left[1] - right[1]) < 0 for left, right in combinations(links, 2))


def read_links(path: Path, sources: Sequence[str], references: Sequence[str]) -> list[Links]:
    """A line of `source-target` pairs for each sentence, where words are parted by spaces and counted from 0."""
    found = []
    lines = read_references([str(path)], "the source", [bool(source.strip()) for source in sources])
    for number, ([line], source, reference) in enumerate(zip(lines, sources, references, strict=True), start=1):
        sizes = (len(source.split()), len(reference.split()))
        links = set()
        for item in line.split():
            if not (match := _LINK.fullmatch(item)):
                raise InputError(f"{path}, line {number}: expected links such as 0-1, not {item[:20]!r}")
            link = int(match[1]), int(match[2])
            if link[0] >= sizes[0] or link[1] >= sizes[1]:
                raise InputError(
                    f"{path}, line {number}: the link {item} lies outside the {sizes[0]} source and {sizes[1]} "
                    "reference words, which are counted from 0 and parted by spaces"
                )
            links.add(link)
        found.append(links)
    return found


def align(sources: Sequence[str], references: Sequence[str], path: Path) -> None:
    """Write the links on which eflomal's two directions agree. It samples, so two runs differ a little."""
    from eflomal import Aligner

    def plain(lines: Sequence[str]) -> list[str]:
        # A test set is little to learn from, so "Dog," counts as "dog".
        return [" ".join(_EDGE_MARKS.sub("", word) or word for word in line.lower().split()) + "\n" for line in lines]

    with TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("forward", "reverse")]
        Aligner().align(plain(sources), plain(references), *map(str, files))
        directions = [read_links(file, sources, references) for file in files]
    agreed = (sorted(forward & reverse) for forward, reverse in zip(*directions, strict=True))
    path.write_text("".join(" ".join(f"{i}-{j}" for i, j in links) + "\n" for links in agreed), encoding="utf-8")
