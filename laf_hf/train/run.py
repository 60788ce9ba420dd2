"""A training run from start to saved model."""

import logging
import os
from pathlib import Path

import datasets
from datasets import Dataset
from transformers import IntervalStrategy, set_seed

from laf_hf.loading.checkpoints import Checkpoint
from laf_hf.text.vocabulary import stored_vocabulary
from laf_hf.text.words import native_codec
from laf_hf.train import checkpoints
from laf_hf.train.arguments import Arguments
from laf_hf.train.corpus import is_quick_to_prepare, load_corpora
from laf_hf.train.examples import training_examples, with_recogniser_copies
from laf_hf.train.fine_tuning import RunBaseWriter, with_lora
from laf_hf.train.record import measured_curve, run_facts
from laf_hf.train.starting_point import (
    check_monotonic_flags,
    config_settings,
    given_model,
    new_model,
    resumed_model,
    warn_of_heavy_length_loss,
)
from laf_hf.train.trainer import LafTrainer

logger = logging.getLogger(__name__)


def train(arguments: Arguments) -> None:
    training = arguments.training
    output_dir = Path(str(training.output_dir))
    if output_dir.is_file():
        raise ValueError(f"--output-dir {output_dir} is a file")
    if training.hub_token is not None:
        # Trainer saves its arguments beside the model, and would push the token with them.
        os.environ["HF_TOKEN"], training.hub_token = training.hub_token, None
    settings = config_settings(arguments)
    resume = checkpoints.resume_point(output_dir, training.resume_from_checkpoint)
    resumes_in_place = resume is not None and resume.resolve().parent == output_dir.resolve()
    if not resumes_in_place and not arguments.run.overwrite_output_dir:
        checkpoints.refuse_overwrite(output_dir)
    if not training.should_log:
        logging.getLogger("laf_hf").setLevel(logging.WARNING)
    if training.disable_tqdm or is_quick_to_prepare(arguments.data):
        datasets.disable_progress_bars()

    with training.main_process_first(desc="data"):
        pairs, valid = load_corpora(arguments.data)
        pairs = with_recogniser_copies(pairs, arguments.data.recogniser_share)
        set_seed(training.seed)
        rank = arguments.model.lora_rank
        if resume is not None and rank is None:  # with LoRA, Trainer loads the adapters onto the given model
            model, tokenizer = resumed_model(resume, settings)
        elif arguments.model.model is not None:
            model, tokenizer = given_model(arguments.model.model, arguments, settings)
        else:
            model, tokenizer = new_model(arguments, settings, pairs)
        check_monotonic_flags(arguments, model.config)
        warn_of_heavy_length_loss(model.config)
        _prepare_validation(arguments, valid, (model, tokenizer))
        examples = training_examples(pairs, tokenizer, model.config, stored_vocabulary(model))
    model.config.card = run_facts(arguments, model.config.card)

    try:
        trainer = LafTrainer(
            model if rank is None else with_lora(model, rank),
            training,
            batch_tokens=arguments.run.batch_tokens,
            latency_warmup=arguments.run.latency_warmup_steps,
            train_dataset=examples,
            eval_dataset=valid,
            callbacks=[] if rank is None else [RunBaseWriter(str(arguments.model.model))],
            processing_class=tokenizer,
        )
    except RuntimeError as error:  # how Trainer says that a flag needs a package, as --report-to may
        raise ValueError(str(error)) from error
    # Only now, so that a run refused for its input has cost nothing.
    if not resumes_in_place and training.should_save:
        checkpoints.remove_earlier_run(output_dir)
    trainer.train(resume_from_checkpoint=str(resume) if resume else None)
    _finish(trainer, arguments, output_dir)


def _prepare_validation(arguments: Arguments, valid: Dataset | None, start: Checkpoint) -> None:
    """Find out now, and not in mid-run, if validation cannot be done."""
    training = arguments.training
    if valid is None:
        asked = "eval_strategy" in arguments.given and training.eval_strategy != IntervalStrategy.NO
        if asked or "eval_steps" in arguments.given or training.eval_on_start or training.load_best_model_at_end:
            raise ValueError("validation needs data: give --valid-source and --valid-target, or --valid-file")
        training.eval_strategy = IntervalStrategy.NO
        return
    codec = native_codec(start[1], start[0].config)
    for number, source in enumerate(valid["source"], start=1):
        try:
            codec.read(source)
        except ValueError as error:
            raise ValueError(f"validation pair {number}: {error}") from None


def _finish(trainer: LafTrainer, arguments: Arguments, output_dir: Path) -> None:
    trainer.accelerator.wait_for_everyone()
    if arguments.run.average_last > 1:
        saved = checkpoints.checkpoint_folders(output_dir, up_to_step=trainer.state.global_step)
        saved = list(filter(checkpoints.is_complete, saved))[-arguments.run.average_last :]
        logger.info("Averaging %s", ", ".join(path.name for path in saved))
        checkpoints.load_average(trainer.model, saved)
    if arguments.model.lora_rank is not None:
        trainer.model = trainer.model_wrapped = trainer.model.merge_and_unload()
    card = trainer.model.config.card
    card["steps"] = trainer.state.global_step
    if trainer.is_world_process_zero():
        trainer.translator().save_pretrained(output_dir)  # now, since scoring may take minutes
    trainer.save_state()
    if (valid := trainer.eval_dataset) is not None:
        trainer.save_metrics("eval", trainer.evaluate(), combined=False)
        if trainer.is_world_process_zero():
            card |= measured_curve(trainer.translator(), valid, arguments)
    trainer.save_model()  # this pushes too, if asked
    logger.info("Saved the model in %s", output_dir)
