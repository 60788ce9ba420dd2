"""Stopping a run whose numbers have left all bounds, before it saves them."""

from typing import Any

from transformers import TrainerCallback

from laf_hf.errors import InputError
from laf_hf.nn.finite import first_not_finite

_LARGEST_LOSS = 1e4  # guessing evenly among a million tokens has a loss of 14


class DivergenceCheck(TrainerCallback):
    """It looks only where the run logs, saves or ends, since each look makes a GPU wait."""

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        is_due = control.should_log or control.should_save or control.should_evaluate or control.should_training_stop
        if is_due and first_not_finite(item for item in model.named_parameters() if item[1].requires_grad):
            raise _diverged(state, "its weights are no longer numbers")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        # In fp16 a few overflows are usual, and those steps are skipped.
        if (loss := logs.get("translation_loss", 0)) > _LARGEST_LOSS and not args.fp16:
            raise _diverged(state, f"its loss is {loss:.3g}")


def _diverged(state: Any, sign: str) -> Exception:
    return InputError(f"the run has diverged by step {state.global_step}: {sign}. Try a lower --learning-rate")
