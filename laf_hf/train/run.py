"""A training run from start to saved model and its card."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import datasets
import torch
from datasets import Dataset
from transformers import IntervalStrategy, set_seed

from laf_hf.configuration_laf import LafConfig
from laf_hf.errors import InputError
from laf_hf.loading.checkpoints import named_model_class
from laf_hf.loading.sidecars import load_scorers
from laf_hf.outputs import write_failure, writing_to
from laf_hf.policies import Full, WaitK
from laf_hf.text.vocabulary import stored_vocabulary
from laf_hf.train import checkpoints
from laf_hf.train.arguments import Arguments
from laf_hf.train.corpus import Demand, is_quick_to_prepare, load_corpora
from laf_hf.train.examples import training_examples, with_recogniser_copies
from laf_hf.train.scoring import check_held_out, decoding_options, measured_curve, save_scores
from laf_hf.train.starting_point import (
    check_monotonic_flags,
    config_settings,
    given_model,
    located,
    model_as_given,
    new_model,
    resumed_model,
    with_lora,
)
from laf_hf.train.trainer import LafTrainer

logger = logging.getLogger(__name__)

_LIGHT_LENGTH_LOSS = 0.1


def train(arguments: Arguments) -> None:
    training = arguments.training
    output_dir = Path(str(training.output_dir))
    if training.hub_token is not None:
        # Trainer saves its arguments beside the model, and would push the token with them.
        os.environ["HF_TOKEN"] = training.hub_token
        training.hub_token = None
    with writing_to(output_dir) if training.process_index == 0 else nullcontext():
        if not training.should_log:
            logging.getLogger("laf_hf").setLevel(logging.WARNING)
        if training.disable_tqdm or not training.do_train or is_quick_to_prepare(arguments.data):
            datasets.disable_progress_bars()
        if training.do_train:
            _train(arguments, output_dir)
        else:
            _score_only(arguments)


def _corpora(arguments: Arguments) -> list[Any]:
    """The training, validation and test pairs. Those of a stage that is not asked for are None."""
    training = arguments.training
    stages = {"train": training.do_train, "valid": training.do_eval, "test": training.do_predict}
    splits = [split for split, is_asked in stages.items() if is_asked]
    demand = None
    if training.max_steps > 0:
        batches = training.max_steps * training.gradient_accumulation_steps * training.world_size
        tokens = arguments.run.batch_tokens  # a word has at least one
        demand = Demand(words=batches * tokens) if tokens else Demand(pairs=batches * training.train_batch_size)
    found = dict(zip(splits, load_corpora(arguments.data, splits, demand), strict=True))
    if found.get("valid") is None and "eval_strategy" not in arguments.given:
        training.eval_strategy = IntervalStrategy.NO
    return list(map(found.get, stages))


def _score_only(arguments: Arguments) -> None:
    """The model stays as it is, so of the flags of training only those that name a policy have an effect."""
    options = arguments.model
    with arguments.training.main_process_first(desc="data"):
        _, valid, test = _corpora(arguments)
        model, tokenizer = model_as_given(str(options.model), arguments)
    if (kind := named_model_class(options.model_class)) not in (None, type(model)):
        raise InputError(f"{options.model} was not saved by {kind and kind.__name__}: score that with laf evaluate")
    if options.wait_k is not None:
        model.config.update({"policy": WaitK.name, "wait_k": options.wait_k})
    if options.policy in (Full.name, WaitK.name):
        model.config.update({"policy": options.policy, "threshold": None})
    check_held_out(arguments, valid, test, (model, tokenizer))
    decoding = decoding_options(arguments, model.config)
    trainer = LafTrainer(model, arguments.training, decoding=decoding, eval_dataset=valid, processing_class=tokenizer)
    save_scores(trainer, valid, test)


def _train(arguments: Arguments, output_dir: Path) -> None:
    training = arguments.training
    settings = config_settings(arguments)
    resume = checkpoints.resume_point(output_dir, training.resume_from_checkpoint)
    resumes_in_place = resume is not None and resume.resolve().parent == output_dir.resolve()
    if not resumes_in_place and not arguments.run.overwrite_output_dir:
        checkpoints.refuse_overwrite(output_dir)

    with training.main_process_first(desc="data"):
        pairs, valid, test = _corpora(arguments)
        keeper = checkpoints.CheckpointKeeper(arguments, pairs, resume, resumes_in_place)
        pairs = with_recogniser_copies(pairs, arguments.data.recogniser_share)
        set_seed(training.seed)
        rank = arguments.model.lora_rank
        if resume is not None and rank is None:  # with LoRA, Trainer loads the adapters onto the given model
            model, tokenizer = resumed_model(resume, arguments, settings)
        elif arguments.model.model is not None:
            model, tokenizer = given_model(arguments.model.model, arguments, settings)
        else:
            model, tokenizer = new_model(arguments, settings, pairs)
        check_monotonic_flags(arguments, model.config)
        _warn_of_heavy_length_loss(model.config)
        check_held_out(arguments, valid, test, (model, tokenizer))
        decoding = decoding_options(arguments, model.config)
        workers = arguments.data.preprocessing_num_workers
        examples = training_examples(pairs, tokenizer, model.config, stored_vocabulary(model), arguments.cuts, workers)
        # A segmenter or a punctuator comes with the given model, or has been added to the run's own folder.
        origins = [*[output_dir] * resumes_in_place, arguments.model.model]
        sidecars = load_scorers([located(arguments, name) for name in origins if name])
    facts = _card_facts(arguments, model.config.card)
    if resume is not None and rank is None:
        checkpoints.check_unrecorded(resume, arguments, model.config.card, facts["data"], len(tokenizer))
    model.config.card = facts

    try:
        trainer = LafTrainer(
            model if rank is None else with_lora(model, rank),
            training,
            batch_tokens=arguments.run.batch_tokens,
            muon=keeper.muon,
            latency_warmup=arguments.run.latency_warmup_steps,
            sidecars=sidecars,
            decoding=decoding,
            train_dataset=examples,
            eval_dataset=valid,
            callbacks=[keeper],
            processing_class=tokenizer,
        )
    except RuntimeError as error:  # how Trainer says that a flag needs a package, as --report-to may
        raise InputError(str(error)) from error
    metrics = None
    try:
        metrics = trainer.train(str(resume) if resume else None).metrics | {"train_samples": len(pairs)}
    except checkpoints.Finished:
        is_saved = resumes_in_place and checkpoints.saved_step(output_dir) == trainer.state.global_step
        if is_saved and test is None:
            logger.info("Nothing to do: the run in %s has finished its %d steps", output_dir, trainer.state.global_step)
            return
        if not resumes_in_place and training.should_save:
            checkpoints.remove_after(output_dir, -1)
        if training.load_best_model_at_end and rank is None and (best := trainer.state.best_model_checkpoint):
            checkpoints.load_average(model, [Path(best)])
    except Exception as error:
        if failure := write_failure(error, output_dir / f"checkpoint-{trainer.state.global_step}"):
            raise failure from error
        raise
    _finish(trainer, arguments, output_dir, metrics, test)


def _warn_of_heavy_length_loss(config: LafConfig) -> None:
    is_heavy = config.length_loss_weight > _LIGHT_LENGTH_LOSS and not config.length_loss_per_sentence
    if config.length_aware and not config.detach_length_head and is_heavy:
        logger.warning(
            "The length loss trains the encoder at a weight of %g, and its gradient is then many times the "
            "translation's. Every such run that we know of lost BLEU, and small models fail to train. "
            "Use --laf-form gated or detached, unless you mean to repeat the paper. "
            "See docs/method.md#why-the-length-head-is-detached.",
            config.length_loss_weight,
        )


def _finish(
    trainer: LafTrainer, arguments: Arguments, output_dir: Path, metrics: dict[str, float] | None, test: Dataset | None
) -> None:
    trainer.accelerator.wait_for_everyone()
    saved = checkpoints.checkpoint_folders(output_dir, up_to_step=trainer.state.global_step)
    saved = [path for path in saved if not checkpoints.damage(path, to_resume=False)][-arguments.run.average_last :]
    if len(saved) > 1:
        logger.info("Averaging %s", ", ".join(path.name for path in saved))
        checkpoints.load_average(trainer.model, saved)
    if arguments.model.lora_rank is not None:
        trainer.model = trainer.model_wrapped = trainer.model.merge_and_unload()
    card = trainer.model.config.card
    card["steps"] = trainer.state.global_step
    if trainer.is_world_process_zero():
        trainer.translator().save_pretrained(output_dir)  # now, since scoring may take minutes
    if metrics is not None:
        trainer.save_metrics("train", metrics)
    valid: Any = trainer.eval_dataset
    save_scores(trainer, valid, test)
    if valid is not None and trainer.is_world_process_zero():
        data = arguments.data
        names = _names(data.valid_source, data.valid_file) or _names(dataset=data.dataset_name)
        card |= measured_curve(trainer.translator(), valid, names, bool(arguments.training.disable_tqdm))
        trainer.translator().save_pretrained(output_dir)
    trainer.save_state()
    if arguments.training.push_to_hub or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        trainer.save_model()  # it pushes, and gathers sharded weights, but it writes over the saved ones in place
    elif trainer.is_world_process_zero():
        torch.save(arguments.training, output_dir / "training_args.bin")
    logger.info("Saved the model in %s", output_dir)


def _card_facts(arguments: Arguments, inherited: dict[str, Any]) -> dict[str, Any]:
    """The card of a run that starts from a model with the card `inherited`. Its scores no longer hold."""
    data = arguments.data
    options = arguments.model
    card = {name: value for name, value in inherited.items() if name in ("base_model", "license")}
    card["data"] = _names(data.train_source, data.train_target, data.train_file, dataset=data.dataset_name)
    return card | ({"license": options.license} if options.license else {})


def _names(*groups: list[str] | None, dataset: str | None = None) -> list[str]:
    """File names without their folders, which are no business of the card's readers."""
    names = [Path(path).name for paths in groups for path in paths or []]
    if dataset:
        names.append(Path(dataset).resolve().name if Path(dataset).exists() else dataset)
    return list(dict.fromkeys(names))
