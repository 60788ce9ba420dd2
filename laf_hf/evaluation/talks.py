"""A test set as talks with no line breaks, scored against its sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from laf_hf.evaluation.conventions import Convention
from laf_hf.evaluation.instances import Instance, instance_of
from laf_hf.evaluation.logs import LOG_NAME, to_line
from laf_hf.evaluation.resegmentation import check_size, sentence_ends
from laf_hf.evaluation.scores import score
from laf_hf.evaluation.simulation import Simulation
from laf_hf.evaluation.sweep import begin_setting, logged
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import setting_name
from laf_hf.talk.lines import Translation, word_by_word
from laf_hf.talk.talk import Word
from laf_hf.talk.work import run
from laf_hf.text.scripts import runs_on, split_words
from laf_hf.text.words import join_words

_TRUE_ENDS = "true-ends.log"


class _TimedWord(NamedTuple):
    """A target word, and all the source words of its talk that had been pushed when the caller got it."""

    text: str
    joined: bool
    pushed: int


def sweep_talks(
    simulation: Simulation, policies: Sequence[Policy], convention: Convention, folder: Path
) -> Iterator[list[dict[str, Any]]]:
    """As `sweep`, with the same model on the true sentences as the yardstick. A blank source line ends a talk."""
    groups = groupby(range(len(simulation.sources)), lambda line: bool(simulation.sources[line].strip()))
    talks = _Talks(simulation, convention, [list(lines) for has_text, lines in groups if has_text])
    for lines in talks.lines:
        check_size([simulation.references[line][0] for line in lines])
    rows, unit = [], "char" if convention.unit == "char" else "word"
    for policy in policies:
        setting, place = begin_setting(simulation, policy, folder), folder / setting_name(policy)
        given = [item for item in logged(simulation, policy, convention, place / _TRUE_ENDS) if item.source_length]
        found, silence = talks.streamed(policy)
        (place / LOG_NAME).write_text("".join(to_line(item.in_unit(unit)) for item in found), encoding="utf-8")
        rows.append(setting | talks.compared(found, given) | {"longest_silence": silence})
        yield rows


@dataclass(frozen=True)
class _Talks:
    simulation: Simulation
    convention: Convention
    lines: list[list[int]]  # the indices of each talk's sentences

    def streamed(self, policy: Policy) -> tuple[list[Instance], int]:
        """An instance for each reference, and the most source words in a row that brought no output."""
        simulation, instances, silence = self.simulation, [], 0
        with tqdm(desc=f"{setting_name(policy)}, streamed", total=sum(map(len, self.lines)), unit="line") as bar:
            for lines in self.lines:
                timed, sizes = self._push_talk(lines, policy, bar)
                times = [0, *(word.pushed for word in timed), sum(sizes)]
                silence = max(silence, *(later - earlier - 1 for earlier, later in pairwise(times)))
                ends = sentence_ends([word.text for word in timed], [simulation.references[line][0] for line in lines])
                parts = (timed[start:end] for start, end in pairwise([0, *ends]))
                for line, words, size, start in zip(lines, parts, sizes, accumulate([0, *sizes]), strict=False):
                    delays, texts = [max(0, word.pushed - start) for word in words], [word.text for word in words]
                    translation = Translation(simulation.sources[line], join_words(words), delays, "eos", texts)
                    instances.append(instance_of(line, translation, size, simulation.references[line]))
        return instances, silence

    def _push_talk(self, lines: list[int], policy: Policy, bar: tqdm) -> tuple[list[_TimedWord], list[int]]:
        """Push a talk word by word. Returns what came out, and the words in each line."""
        runtime = self.simulation.runtime
        talk = runtime.talk(runtime.engine(), runtime.settings(policy, num_beams=self.simulation.num_beams), "auto")
        timed, sizes, last = list[_TimedWord](), [], ""

        def note(new: list[Word]) -> None:
            timed.extend(_TimedWord(word.text, word.joined, talk.pushed) for word in new)

        for line in lines:
            words = runtime.codec.read(self.simulation.sources[line], last if runs_on(last) else " ")
            run(talk.engine, word_by_word(talk, words, final=line == lines[-1], after_word=note))
            last = words[-1].text[-1]
            sizes.append(len(words))
            bar.update()
        return timed, sizes

    def compared(self, found: list[Instance], given: list[Instance]) -> dict[str, Any]:
        scores, yardstick = score(found, self.convention), score(given, self.convention)
        document, true_document = self._document_bleu(found), self._document_bleu(given)
        written = sum(len(split_words(item.prediction)) for item in found)
        return scores | {
            "true_ends_BLEU": yardstick["BLEU"],
            "true_ends_LAAL": yardstick["LAAL"],
            "document_BLEU": document,
            "true_ends_document_BLEU": true_document,
            "document_BLEU_kept": document / true_document if true_document else None,
            "length_ratio": written / max(1, sum(len(split_words(item.references[0])) for item in found)),
        }

    def _document_bleu(self, instances: list[Instance]) -> float:
        """Each talk counts as one long sentence, so no alignment enters."""
        by_line = {item.index: item for item in instances}
        talks = [[by_line[line] for line in lines] for lines in self.lines]
        references = [list(map(" ".join, zip(*(item.references for item in talk), strict=True))) for talk in talks]
        hypotheses = [" ".join(item.prediction for item in talk) for talk in talks]
        return self.convention.bleu().corpus_score(hypotheses, list(zip(*references, strict=True))).score
