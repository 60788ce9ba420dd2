"""Our policies. Two only count units. The others ask the model, and wait longer the higher their `threshold` is."""

from dataclasses import dataclass
from math import exp

from laf_hf.policies.base import Action, Policy, Progress, check_count, check_number

# Stability's weights, chosen with t5-small on newstest2013: see docs/method.md.
_WORTH_OF_A_REPEAT = 0.5
_WORTH_OF_AGE = 0.25
_OLDEST = 4
_LONGEST_DRAFT = 3  # units further ahead are seldom the same after the next READ, and cost time
# Those of the learned policy, in log-odds, chosen in the same way: see docs/method.md.
_ODDS_OF_A_REPEAT = 0.8
_ODDS_OF_LAG = 0.2
_FIRST_PREFIX = 2  # the units with which PsFuture begins


@dataclass(frozen=True)
class WaitK(Policy):
    """Read k units, then write one and read one in turn (eq. 14; Ma et al., 2019)."""

    name = "wait-k"
    needs = ()
    k: int

    def __post_init__(self) -> None:
        check_count("wait_k", self.k)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read < self.k + progress.written


@dataclass(frozen=True)
class Full(Policy):
    """Read the whole sentence before writing."""

    name = "full"
    needs = ()

    def wants_source(self, progress: Progress) -> bool:
        return True


@dataclass(frozen=True)
class Confidence(Policy):
    """Write a unit whose probability reaches `threshold`, staying between wait-`min_lag` and wait-`max_lag`."""

    name = "confidence"
    needs = ("probability",)
    threshold: float = 0.5
    min_lag: int = 1
    max_lag: int = 10

    def __post_init__(self) -> None:
        check_number("the threshold of confidence", self.threshold, most=1)
        check_count("min_lag", self.min_lag)
        check_count("max_lag", self.max_lag, self.min_lag)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read - progress.written < self.min_lag

    def decide(self, progress: Progress) -> Action:
        overdue = progress.read - progress.written >= self.max_lag
        return Action.WRITE if overdue or progress.draft[-1].probability >= self.threshold else Action.READ


@dataclass(frozen=True)
class LocalAgreement(Policy):
    """Write a unit once two translations agree on it (Liu, Spanakis and Niehues, 2020).

    The second is made `threshold` source units after the first.
    """

    name = "local-agreement"
    needs = ()
    threshold: int = 2

    def __post_init__(self) -> None:
        check_count("the threshold of local-agreement", self.threshold)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read % self.threshold != 0

    def decide(self, progress: Progress) -> Action:
        return Action.WRITE if progress.draft[0].repeats else Action.DRAFT


@dataclass(frozen=True)
class AlignAtt(Policy):
    """Write a unit unless its attention peaks within the last `threshold` units read (Papi et al., 2023)."""

    name = "align-att"
    needs = ("attended",)
    threshold: int = 3

    def __post_init__(self) -> None:
        check_count("the threshold of align-att", self.threshold)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read <= self.threshold

    def decide(self, progress: Progress) -> Action:
        return Action.READ if progress.draft[-1].attended > progress.read - self.threshold else Action.WRITE


@dataclass(frozen=True)
class Stability(Policy):
    """Write a unit when the evidence that more source will not change it reaches `threshold`.

    The evidence is its probability, a half for each READ that it has outlasted, and a quarter for each unit read
    after the one that it attends to, up to four. Probability alone stalls on a choice between synonyms, which no
    more source will settle. The other two alone make a sure word wait as long as a doubtful one.
    """

    name = "stability"
    needs = ("probability", "attended")
    threshold: float = 1.6

    def __post_init__(self) -> None:
        check_number("the threshold of stability", self.threshold, most=100)

    def decide(self, progress: Progress) -> Action:
        first, *ahead = progress.draft
        age = min(progress.read - first.attended, _OLDEST)
        evidence = first.probability + _WORTH_OF_A_REPEAT * first.repeats + _WORTH_OF_AGE * age
        if not ahead and evidence >= self.threshold:
            return Action.WRITE
        # Units behind a held one are drafted so that they gather repeats while they wait.
        return Action.DRAFT if len(progress.draft) < _LONGEST_DRAFT else Action.READ


@dataclass(frozen=True)
class Learned(Policy):
    """Write a unit when the log-odds that it does no harm reach `threshold`, or the lag reaches `max_lag`.

    The odds come from the head that `laf adapt` trains. They get a bonus for lag, since a READ then holds up more
    words, and for each READ that the unit has outlasted, since the next is then unlikely to settle the doubt.

    A unit below `min_probability` waits whatever the head says. A model that has lost track of its source writes such
    words, and the head cannot know: its teacher, made to continue the same words, is just as lost.
    """

    name = "learned"
    needs = ("risk", "probability")
    threshold: float = 4.6
    max_lag: int = 12
    min_probability: float = 0.03

    def __post_init__(self) -> None:
        check_number("the threshold of learned", self.threshold, most=100)
        check_count("max_lag", self.max_lag)
        check_number("min_probability", self.min_probability, most=1)

    def decide(self, progress: Progress) -> Action:
        unit = progress.draft[-1]
        lag = progress.lag
        if lag >= self.max_lag:
            return Action.WRITE
        if unit.probability < self.min_probability:
            return Action.READ
        least_odds = exp(self.threshold - _ODDS_OF_LAG * lag - _ODDS_OF_A_REPEAT * unit.repeats)
        return Action.WRITE if 1 - unit.risk >= least_odds * unit.risk else Action.READ


@dataclass(frozen=True)
class MMA(Policy):
    """Write once each monotonic head of the model has stopped (Ma et al., 2020).

    A head stops where its stop probability reaches `threshold`.
    """

    name = "mma"
    needs = ()
    threshold: float = 0.5

    def __post_init__(self) -> None:
        check_number("the threshold of mma", self.threshold, most=1)


@dataclass(frozen=True)
class ITST(Policy):
    """Write once the source read brings `threshold` of a token's information, in each layer (Zhang and Feng, 2022)."""

    name = "itst"
    needs = ()
    threshold: float = 0.5

    def __post_init__(self) -> None:
        check_number("the threshold of itst", self.threshold, most=1)


@dataclass(frozen=True)
class HoldN(Policy):
    """Write the translation of what was read, but for its last `threshold` units (Liu, Spanakis and Niehues, 2020)."""

    name = "hold-n"
    needs = ()
    threshold: int = 2

    def __post_init__(self) -> None:
        check_count("the threshold of hold-n", self.threshold, least=0)

    def decide(self, progress: Progress) -> Action:
        return Action.WRITE_FIRST if len(progress.draft) > self.threshold else Action.DRAFT


@dataclass(frozen=True)
class PsFuture(Policy):
    """Write a unit if a made-up ending of the source hardly changes its probabilities (Zhao, Li and Zeng, 2024).

    The paper bounds the cosine distance from above. `threshold` is one less that bound, so that a higher one waits
    longer, as elsewhere. After `max_reads` READs in a row, a unit is written whatever its similarity.
    """

    name = "psfuture"
    needs = ("similarity",)
    threshold: float = 0.92
    ending: str = "..."
    max_reads: int | None = None

    def __post_init__(self) -> None:
        check_number("the threshold of psfuture", self.threshold, most=1)
        if self.max_reads is not None:
            check_count("max_reads", self.max_reads)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read < _FIRST_PREFIX

    def decide(self, progress: Progress) -> Action:
        reads = progress.read - progress.memory.get("read_at_write", _FIRST_PREFIX)
        if progress.draft[-1].similarity < self.threshold and (self.max_reads is None or reads < self.max_reads):
            return Action.READ
        progress.memory["read_at_write"] = progress.read
        return Action.WRITE
