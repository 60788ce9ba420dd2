"""Training, against Marian of the same shape in `Seq2SeqTrainer`, on the same batches."""

from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from racing import Race, counted
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import (
    MarianConfig,
    MarianMTModel,
    PreTrainedTokenizerBase,
    PrinterCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

from laf_hf import LafConfig, LafForSimultaneousTranslation
from laf_hf.text.files import read_parallel
from laf_hf.text.tokenizer import train_tokenizer
from laf_hf.train.arguments import SIZE_DEFAULTS
from laf_hf.train.examples import Collator, TokenBatchSampler, encode_pairs
from laf_hf.train.trainer import LafTrainer

Batch = dict[str, Tensor]


def first_batches(source: Path, target: Path, size: str, count: int) -> tuple[PreTrainedTokenizerBase, list[Batch]]:
    """The tokenizer that `laf train` makes at this size, and batches as it draws them."""
    defaults = SIZE_DEFAULTS[size]
    sources, targets = map(list, zip(*read_parallel(source, target), strict=True))
    tokenizer = train_tokenizer(sources + targets, defaults["vocab_size"])
    pairs = encode_pairs(tokenizer, {"source": sources, "target": targets}, LafConfig())
    sampler = TokenBatchSampler(np.array(pairs["length"]), defaults["batch_tokens"], 1, seed=0)
    collate = Collator(0)
    return tokenizer, [
        collate([{name: values[row] for name, values in pairs.items()} for row in rows])
        for rows in islice(sampler, count)
    ]


def training_race(source: Path, target: Path, size: str, steps: int) -> Race:
    tokenizer, batches = first_batches(source, target, size, steps)
    config = LafConfig.from_size(size, vocab_size=len(tokenizer))
    ours = LafForSimultaneousTranslation(config)
    ours.mark_words(tokenizer)
    # A new length head guesses up to 256 tokens. It soon keeps to the data's range, which is the pace to measure.
    ours.model.length_head.output.weight.data[max(batch["input_ids"].shape[1] for batch in batches) :] = 0
    shared = ("vocab_size", "d_model", "dropout", "pad_token_id", "eos_token_id", "decoder_start_token_id")
    stacks = {
        f"{stack}_{name}": getattr(config, f"{stack}_layers" if name == "layers" else name)
        for stack in ("encoder", "decoder")
        for name in ("layers", "ffn_dim", "attention_heads")
    }
    theirs = MarianMTModel(
        MarianConfig(**{name: getattr(config, name) for name in shared}, **stacks, activation_function="relu")
    )
    sides = partial(_train, LafTrainer, ours), partial(_train, Seq2SeqTrainer, theirs)
    return Race(f"Training, `{size}`", "Marian", "tokens", [batches], *sides, counted)


def _train(trainer_class: Any, model: Any, batches: list[Batch]) -> list[int]:
    """Returns each batch's target tokens. Only our side smooths its labels, which would slow Marian's."""
    with TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True}
        trainer = trainer_class(model, Seq2SeqTrainingArguments(folder, max_steps=len(batches), use_cpu=True, **quiet))
        trainer.get_train_dataloader = lambda: DataLoader(batches, batch_size=None)
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return [int((batch["labels"] >= 0).sum()) for batch in batches]
