"""The decoding step that serves `generate`, streams and evaluation."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from heapq import heappop, heappush

import torch
from torch import Tensor

from laf_hf.decoding.beams import beam_search
from laf_hf.decoding.row import Proposal, Row
from laf_hf.decoding.rules import Rules
from laf_hf.nn.incremental import IncrementalTransformer
from laf_hf.nn.incremental_monotonic import IncrementalMonotonic
from laf_hf.nn.passes import Passes
from laf_hf.policies import MMA, Confidence, Full, LocalAgreement, WaitK
from laf_hf.policies.base import check_count
from laf_hf.policies.selection import stop_threshold

LogitsProcessor = Callable[[list[int], Tensor], Tensor]
MAX_BEAMS = 64


def check_beams(num_beams: int) -> None:
    check_count("num_beams", num_beams)
    if num_beams > MAX_BEAMS:
        raise ValueError(f"num_beams must be at most {MAX_BEAMS}, not {num_beams}")


class Engine:
    """Advances up to `slots` rows together. Further rows wait for a slot, and a finished row leaves its own.

    With `slots=None` no row waits, and the slots grow with the most rows that were in flight at once.
    """

    @torch.inference_mode()
    def __init__(
        self,
        passes: Passes,
        rules: Rules,
        slots: int | None,
        num_beams: int = 1,
        process: LogitsProcessor | None = None,
    ) -> None:
        check_beams(num_beams)
        self.rules = rules
        self._grows, slots = slots is None, slots or 1
        self._beam_slots = list(range(slots, slots + num_beams)) if num_beams > 1 else []
        incremental = IncrementalMonotonic if rules.config.monotonic else IncrementalTransformer
        self._network = incremental(passes, slots + len(self._beam_slots))
        self._process = process
        device = self._network.device
        self._banned = torch.tensor(rules.banned_ids, dtype=torch.long, device=device)
        self._starts = torch.as_tensor(rules.target.boundaries).to(device, torch.float32) if rules.peeks else None
        self._start_bias = None if self._starts is None else self._starts.log()
        self._replays = rules.config.encoder != "causal"
        self._waiting: deque[Row] = deque()
        self._free = list(range(slots))
        self._rows: dict[int, Row] = {}
        self._encoded: dict[int, int] = {}  # the units that each slot has been given
        self._proposed: dict[int, list[int]] = {}  # each slot's latest proposal at each target position

    @property
    def rows_in_flight(self) -> int:
        return len(self._rows) + len(self._waiting)

    @torch.inference_mode()
    def prepare(self, slots: int) -> None:
        """Add slots ahead of need if the model is small, since growing holds up every row in flight."""
        self._free += self._network.prepare(slots)

    def join(self, rows: Iterable[Row]) -> None:
        self._waiting.extend(rows)

    def leave(self, rows: Collection[Row]) -> None:
        """Drop rows that nobody waits for."""
        self._waiting = deque(row for row in self._waiting if row not in rows)
        for slot in [slot for slot, row in self._rows.items() if row in rows]:
            self._release(slot)

    def run(self) -> None:
        """Step until every row has finished or waits for source."""
        while self.step():
            pass

    @torch.inference_mode()
    def step(self) -> bool:
        """Let each row READ, then propose one token to each that can go on. Returns False if none could."""
        if self._grows and (missing := len(self._waiting) - len(self._free)) > 0:
            self._free += self._network.add_rows(max(missing, len(self._rows) // 2))
        while self._waiting and self._free:
            slot = heappop(self._free)  # the lowest, since the caches of adjacent slots are read without a copy
            self._network.clear(slot)
            self._rows[slot], self._encoded[slot], self._proposed[slot] = self._waiting.popleft(), 0, []
        ready = {slot: row for slot, row in sorted(self._rows.items()) if not row.source.starved and row.read()}
        if not ready:
            return False
        self._encode(ready)
        for slot, row in ready.items():
            if self._beam_slots and row.source.finished and not row.is_forced:
                row.complete(beam_search(self._network, row, slot, self._beam_slots, self._constrain))
        if greedy := {slot: row for slot, row in ready.items() if not row.finish_reason}:
            for (slot, row), proposal in zip(greedy.items(), self._propose(greedy), strict=True):
                if self._replays and self._proposed[slot][len(row.steps) :][:1] != [proposal.token]:
                    self._proposed[slot][len(row.steps) :] = [proposal.token]
                row.take(proposal)
        for slot, row in ready.items():
            if row.finish_reason:
                self._release(slot)
        return True

    def _release(self, slot: int) -> None:
        del self._rows[slot]
        heappush(self._free, slot)

    def _encode(self, ready: dict[int, Row]) -> None:
        grown = {slot: row for slot, row in ready.items() if row.source.units > self._encoded[slot]}
        if not grown:
            return
        rows = grown.values()
        sources, known = [row.source.ids for row in rows], [row.true_length for row in rows]
        lengths = self._network.source.read(list(grown), sources, known)
        if self._replays:
            fed, expected = [row.target[:-1] for row in rows], list(map(self._expected, grown, rows))
            self._network.replay(list(grown), fed, expected, _aligns(rows))
        for (slot, row), length in zip(grown.items(), lengths, strict=True):
            row.length, self._encoded[slot] = length, row.source.units
            if isinstance(self._network, IncrementalMonotonic):
                self._network.steer(slot, row.source.unit_ends, stop_threshold(self.rules.config, row.policy))

    def _expected(self, slot: int, row: Row) -> list[int]:
        """The next decoder input, and those that follow if the model chooses as it did before the READ."""
        return [row.target[-1], *(token for token in self._proposed[slot][len(row.steps) :] if token != self.rules.eos)]

    def _propose(self, ready: dict[int, Row]) -> list[Proposal]:
        rows = ready.values()
        last = [row.steps[-1].token if row.steps else self.rules.start for row in rows]
        logits, attended = self._network.next_logits(list(ready), last, [len(row.steps) for row in rows], _aligns(rows))
        logits = self._constrain(logits.float(), (row.target for row in rows), [row.must_start_word for row in rows])
        # NumPy's argmax is several times faster than torch's.
        tokens = torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)
        if not _asked(rows):
            return list(map(Proposal, tokens.tolist()))
        probabilities = logits.softmax(-1)
        chosen = probabilities.gather(1, tokens[:, None])[:, 0]
        boundaries = torch.ones_like(chosen) if self._starts is None else probabilities @ self._starts
        stalled = self._network.stalled(list(ready))
        return list(map(Proposal, tokens.tolist(), chosen.tolist(), boundaries.tolist(), attended, stalled))

    def _constrain(self, scores: Tensor, inputs: Iterable[list[int]], must_start_word: list[bool]) -> Tensor:
        scores.index_fill_(1, self._banned, -torch.inf)
        if self._start_bias is not None and (rows := [index for index, must in enumerate(must_start_word) if must]):
            scores[rows if len(rows) < len(scores) else ...] += self._start_bias
        if self._process is not None:
            scores = torch.stack([self._process(ids, row) for ids, row in zip(inputs, scores, strict=True)])
        return scores


def _asked(rows: Iterable[Row]) -> set[type]:
    """The policies that look at more than the token. They do so only while the source is open."""
    return {type(row.policy) for row in rows if not row.source.finished} - {WaitK, Full}


def _aligns(rows: Iterable[Row]) -> bool:
    return bool(_asked(rows) - {Confidence, LocalAgreement, MMA})
