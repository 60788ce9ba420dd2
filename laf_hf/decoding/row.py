"""One sentence in flight: what it has read, drafted and committed."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from laf_hf.configuration_laf import LafConfig
from laf_hf.policies._base import Policy


@dataclass(frozen=True)
class Rules:
    """What decoding must know of a model. The sequences are indexed by token id."""

    config: LafConfig
    word_ends: Sequence[bool]
    sentence_stops: Sequence[bool]

    def ends_unit(self, token: int) -> bool:
        return self.config.unit == "token" or self.word_ends[token]


class Step(NamedTuple):
    """A target token, with the g(i) and L_i under which it was chosen."""

    token: int
    delay: int
    length: int


class Row:
    """The state of one sentence, and the rules that hold under every policy.

    `steps[:committed]` never changes. The rest is a draft: an unfinished word, or one whose stop is in doubt.

    Args:
        pull: Gives the next chunk of source ids, or None if there is none yet. Called only on READ.
        prefix: Target tokens to force.
        max_tokens: The caller's limit on target tokens, the prefix included.
    """

    def __init__(
        self,
        rules: Rules,
        policy: Policy,
        pull: Callable[[], Sequence[int] | None],
        prefix: Sequence[int] = (),
        max_tokens: int | None = None,
    ) -> None:
        self.rules, self.policy, self.pull = rules, policy, pull
        self.prefix, self.max_tokens = prefix, max_tokens
        self.source: list[int] = []  # read so far
        self.length = 0  # L_i, kept by the engine
        self.steps: list[Step] = []
        self.committed = 0
        self.chunks_at_commit: list[int] = []  # for each committed token, the chunks pulled by then
        self.finish_reason: str | None = None
        self._unread: deque[int] = deque()
        self._chunks = 0
        self._units_read = 0
        self._units_written = 0
        self._must_read = True
        self._stop_in_doubt = False

    @property
    def source_finished(self) -> bool:
        return bool(self.source) and self.source[-1] == self.rules.config.eos_token_id

    @property
    def target(self) -> list[int]:
        """The decoder's inputs so far: the start token, the committed tokens and the draft."""
        return [self.rules.config.decoder_start_token_id, *(step.token for step in self.steps)]

    def read(self) -> bool:
        """READ for as long as the policy asks. Returns whether the row can now take a proposal."""
        while not self.source_finished and (
            self._must_read or self.policy._wants_source(self._units_read, self._units_written)
        ):
            if not self._read_unit():
                return False
            self._must_read = False
        return True

    def take(self, token: int) -> None:
        """Answer the model's proposal for the next position: draft it, WRITE, or READ."""
        config = self.rules.config
        forced = len(self.steps) < len(self.prefix)
        if forced:
            token = self.prefix[len(self.steps)]
        elif self.source == [config.eos_token_id]:
            token = config.eos_token_id

        if token == config.eos_token_id and not self.source_finished:
            # The runner-up would pad a translation that may be complete, so wait for more source instead.
            del self.steps[self.committed :]
            self._must_read, self._stop_in_doubt = True, False
            return
        if self._stop_in_doubt:
            # The sentence goes on, as after "Mr.". This proposal was only a peek: the policy may want to READ first.
            self._stop_in_doubt = False
            self._commit()
            return

        self.steps.append(Step(token, len(self.source), self.length))
        if token == config.eos_token_id:
            self._finish("eos")
        elif len(self.steps) == self.max_tokens:
            self._finish("length")
        elif len(self.steps) >= len(self.prefix) + config.max_target_length(len(self.source)):
            self._reach_bound()
        elif not forced and self._is_stop_that_source_lacks(token):
            self._stop_in_doubt = True
        elif self.rules.ends_unit(token):
            self._commit()

    def _read_unit(self) -> bool:
        config = self.rules.config
        while True:
            while not self._unread:
                chunk = self.pull()
                if chunk is None:
                    return False
                self._chunks += 1
                self._unread.extend(chunk)
            self.source.append(self._unread.popleft())
            if self.source_finished or self.rules.ends_unit(self.source[-1]):
                break
        # The end of the sentence is no word: it is read with the last word if it came with it.
        if config.unit == "word" and self._unread and self._unread[0] == config.eos_token_id:
            self.source.append(self._unread.popleft())
        self._units_read += 1
        return True

    def _is_stop_that_source_lacks(self, token: int) -> bool:
        stops = self.rules.sentence_stops
        return stops[token] and not self.source_finished and not stops[self.source[-1]]

    def _reach_bound(self) -> None:
        if self.source_finished:
            self._finish("length")
            return
        self._must_read = True
        if self.rules.ends_unit(self.steps[-1].token):
            self._commit()

    def _commit(self) -> None:
        self.chunks_at_commit += [self._chunks] * (len(self.steps) - self.committed)
        self.committed = len(self.steps)
        self._units_written += 1

    def _finish(self, reason: str) -> None:
        self._commit()
        self.finish_reason = reason
