"""The `Trainer` subclass. It validates by the same streaming decoder that users run."""

from collections import Counter
from math import exp
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, send_to_device
from datasets import Dataset
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import Trainer, TrainerCallback, TrainerState

from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError
from laf_hf.evaluation.scores import headline_scores
from laf_hf.hub.card import write_card
from laf_hf.hub.folder import write_shim
from laf_hf.nn.heads import FutureGate
from laf_hf.nn.losses import LOSS_NAMES
from laf_hf.nn.ops import first_not_finite
from laf_hf.nn.parallel import draw_wait_k
from laf_hf.policies.selection import select_policy, setting_name
from laf_hf.source.options import MODEL_ALONE
from laf_hf.streaming.lines import translate_lines
from laf_hf.train.examples import Collator, TokenBatchSampler, encode_pairs, supported_labels
from laf_hf.train.muon import Muon
from laf_hf.translator import Translator

_LARGEST_LOSS = 1e4  # guessing evenly among a million tokens has a loss of 14


class LafTrainer(Trainer):
    """Adds token batches, one multipath k per update, a log entry for each loss, and streaming validation.

    `train_dataset` holds tokenised examples. `eval_dataset` holds text, in the columns `source` and `target`.

    Args:
        batch_tokens: The token budget of a batch. None keeps Trainer's batches of a fixed number of sentences.
        muon: Use `Muon` in place of `args.optim`.
        latency_warmup: The steps for which MMA's heads are guided, or below 1 their share of the run. Over the second
            half of them, the latency losses take over. For ITST it is the time constant of the curriculum.
        sidecars: The segmenter and the punctuator, which go with the model wherever it is saved.
        decoding: `num_beams` and `logits_processor`, for validation and prediction.
    """

    model: Any

    def __init__(
        self,
        model: Any,
        args: Any,
        *,
        batch_tokens: int | None = None,
        muon: bool = False,
        latency_warmup: float = 0,
        sidecars: dict[str, Any] | None = None,
        decoding: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, args, data_collator=Collator(model.config.pad_token_id), **options)
        # Trainer's own smoother takes the labels away from the model, and with them the length loss.
        if args.label_smoothing_factor:
            model.config.label_smoothing = args.label_smoothing_factor
        self.label_smoother = None
        if args.push_to_hub and args.should_save:
            write_shim(args.output_dir)  # a push in mid-run copies only the files that Trainer knows
        self.batch_tokens = batch_tokens
        self.muon = muon
        self.latency_warmup = latency_warmup
        self._sidecars = sidecars or {}
        self._decoding = decoding or {}
        self._loss_sums: dict[str, Tensor] = {}
        self._summed_steps: set[int] = set()
        self._epoch_setter = _EpochSetter()
        self.add_callback(self._epoch_setter)
        self.add_callback(_GateBounds([part for part in model.modules() if isinstance(part, FutureGate)]))
        self.add_callback(DivergenceCheck)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        if self.muon and self.optimizer is None:
            if self.is_fsdp_enabled or self.is_deepspeed_enabled:  # the launcher's config may have asked for these
                raise InputError("Muon needs whole matrices, so pass --muon false with FSDP or DeepSpeed")
            self.optimizer = Muon(self.model, self.get_decay_parameter_names(self.model), self.args)
        return super().create_optimizer(*args, **kwargs)

    def get_train_dataloader(self) -> DataLoader:
        if self.batch_tokens is None:
            return super().get_train_dataloader()
        args = self.args
        examples: Any = self.train_dataset
        seed = args.seed if args.data_seed is None else args.data_seed
        self._epoch_setter.sampler = TokenBatchSampler(
            np.asarray(examples.with_format("arrow")["length"]),
            self.batch_tokens,
            multiple=args.world_size * args.gradient_accumulation_steps,
            seed=seed,
        )
        loader = DataLoader(
            examples.remove_columns("length"),
            batch_sampler=self._epoch_setter.sampler,
            collate_fn=self.data_collator,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            # Otherwise each epoch's start draws from the global generator, and a resumed run's dropout differs.
            generator=torch.Generator().manual_seed(seed),
        )
        return self.accelerator.prepare(loader)

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        config = self.model.config
        inputs = {**inputs, "return_logits": return_outputs}
        if config.encoder == "bidirectional":
            if config.backbone is not None and config.schedule != "full":  # a new model's attention tells nothing
                inputs["labels"] = supported_labels(self._plain_model.model, self._plain_model.word_starts, inputs)
        elif model.training and config.schedule == "multipath":
            # From the step alone: the same on every process, in every part of an update, and after a resume.
            generator = torch.Generator().manual_seed(self.args.seed * 1_000_003 + self.state.global_step)
            inputs["wait_k"] = draw_wait_k(config.max_source_length, generator)
        elif model.training and config.monotonic and self.latency_warmup:
            inputs["latency_scale"] = self._latency_scale(config.schedule)
        loss, output = super().compute_loss(model, inputs, return_outputs=True, num_items_in_batch=num_items_in_batch)
        if model.training:
            self._summed_steps.add(self.state.global_step)
            for name, term in _loss_terms(output).items():
                self._loss_sums[name] = self._loss_sums.get(name, 0) + term.sum()
        return (loss, output) if return_outputs else loss

    def _latency_scale(self, schedule: str) -> float:
        step = self.state.global_step
        share = step / (self.latency_warmup * (self.state.max_steps if self.latency_warmup < 1 else 1))
        if schedule != "itst":
            return min(1, max(0, 2 * share - 1))
        # Until the rate has warmed up, T says too little to cut the source by.
        return 0 if step < self.args.get_warmup_steps(self.state.max_steps) else 1 - exp(-share)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            reduction = "sum" if self.args.average_tokens_across_devices else "mean"
            for name, total in self._loss_sums.items():
                logs[name] = self.accelerator.reduce(total, reduction).item() / len(self._summed_steps)
            self._loss_sums = {}
            self._summed_steps = set()
        if self.batch_tokens is not None:
            logs.pop("train_samples_per_second", None)  # Trainer works it out from a batch size that is not in use
        super().log(logs, start_time)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: list[str] | None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Translate the validation pairs as streams, and log the losses, BLEU, chrF and lags."""
        pairs = self.eval_dataset if eval_dataset is None else eval_dataset
        metrics, _ = self.translated(pairs, metric_key_prefix)
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def translated(self, pairs: Dataset, prefix: str) -> tuple[dict[str, float], list[str]]:
        """The metrics, with `prefix` before their names, and the translations."""
        translator = self.translator()
        settings = Settings.of(translator.runtime, **self._decoding)
        results, texts = _validate(translator, settings, pairs, self.args.per_device_eval_batch_size, self.accelerator)
        return {f"{prefix}_{name}": value for name, value in results.items()}, texts

    @property
    def setting(self) -> str:
        """That of `translated`, in words."""
        beams = self._decoding.get("num_beams", 1)
        return f"{setting_name(select_policy(self.model.config))}, num_beams {beams}, without repair and guards"

    def translator(self) -> Translator:
        tokenizer: Any = self.processing_class
        translator = Translator(self._plain_model, tokenizer)
        translator.runtime.add_sidecars(self._sidecars)
        return translator

    @property
    def _plain_model(self) -> Any:
        return self.model.get_base_model() if hasattr(self.model, "peft_config") else self.model

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Write our own card, with the Hub id in its example."""
        if self.is_world_process_zero():
            write_card(self.model.config, str(self.args.output_dir), self.hub_model_id)


class _EpochSetter(TrainerCallback):
    """Tells the sampler its epoch. Accelerate does not when several processes resume in mid-epoch."""

    sampler: TokenBatchSampler | None = None

    def on_epoch_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if self.sampler is not None:
            self.sampler.epoch = int(state.epoch or 0)


class _GateBounds(TrainerCallback):
    """Puts a gate back to its bound after each step. Left to drift past it, a gate would take as long to return."""

    def __init__(self, gates: list[FutureGate]) -> None:
        self._gates = [gate for gate in gates if gate.bounded]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        for gate in self._gates:
            gate.gates.data.clamp_(0, 1)


class DivergenceCheck(TrainerCallback):
    """Stops a run whose numbers have left all bounds, before it saves them.

    It looks only where the run logs, saves or ends, since each look makes a GPU wait.
    """

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        is_due = control.should_log or control.should_save or control.should_evaluate or control.should_training_stop
        if is_due and first_not_finite(item for item in model.named_parameters() if item[1].requires_grad):
            raise _diverged(state, "its weights are no longer numbers")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        # In fp16 a few overflows are usual, and those steps are skipped.
        if (loss := logs.get("translation_loss", 0)) > _LARGEST_LOSS and not args.fp16:
            raise _diverged(state, f"its loss is {loss:.3g}")


def _loss_terms(output: Any) -> dict[str, Tensor]:
    return {name: output[name] for name in LOSS_NAMES if name in output} | output.get("other_losses", {})


def _diverged(state: Any, sign: str) -> Exception:
    return InputError(f"the run has diverged by step {state.global_step}: {sign}. Try a lower --learning-rate")


def _validate(
    translator: Translator, settings: Settings, pairs: Dataset, batch_size: int, accelerator: Accelerator
) -> tuple[dict[str, Any], list[str]]:
    """The losses, BLEU, chrF and lags, and the translations. Each pair counts once, on one process."""
    size, rank = accelerator.num_processes, accelerator.process_index
    share = pairs[len(pairs) * rank // size : len(pairs) * (rank + 1) // size]
    lines = translate_lines(translator.runtime, share["source"], settings, MODEL_ALONE)
    bar = tqdm(lines, "Validating", len(share["source"]), leave=False, disable=None if rank == 0 else True)
    done = [(line.translation, sum(len(part.sentence.target.tokens) for part in line.parts)) for line in bar]
    translations, lengths = zip(*gather_object(done), strict=True)
    scores = headline_scores(translations, pairs[:]["target"], translator) | {"gen_len": fmean(lengths)}
    sums: Counter[str] = Counter()
    for part in gather_object([_loss_sums(translator, share, batch_size)]):
        sums.update(part)
    tokens = sums.pop("tokens", 0)
    metrics = {name.lower(): value for name, value in scores.items()}
    return {name: total / tokens for name, total in sums.items()} | metrics, [item.text for item in translations]


@torch.no_grad()
def _loss_sums(translator: Translator, pairs: dict[str, list[str]], batch_size: int) -> Counter[str]:
    model = translator.model
    encoded = encode_pairs(translator.tokenizer, pairs, model.config)
    sides = sorted(zip(encoded["input_ids"], encoded["labels"], strict=True), key=lambda pair: len(pair[0]))
    examples = [{"input_ids": source, "labels": target} for source, target in sides]
    collate = Collator(model.config.pad_token_id)
    # A bidirectional encoder would need a pass for each word, so its loss is that of whole sentences.
    wait_k = None if model.config.encoder == "causal" else model.config.max_source_length
    sums = Counter(tokens=sum(len(target) for _, target in sides))
    for start in range(0, len(examples), batch_size):
        batch = send_to_device(collate(examples[start : start + batch_size]), model.device)
        output = model(**batch, wait_k=wait_k, num_items_in_batch=1, return_logits=False)
        sums.update({name: term.item() for name, term in ({"loss": output.loss} | _loss_terms(output)).items()})
    return sums
