import json
import shutil
import socket

import pytest
import torch
from helpers import toy
from safetensors.torch import load_file

from laf_hf import Translator
from laf_hf.nn.losses import LOSS_NAMES
from laf_hf.train.arguments import parse_arguments

TRAIN = ["train", *toy.TRAIN_FLAGS]
# Plain SGD without clipping, so that weights differ exactly as gradients do.
SGD = ["--optim=sgd", "--max-grad-norm=0", "--learning-rate=0.1", "--warmup-steps=0", "--logging-steps=1"]
QUIET_MMA = ["--policy=mma-il", "--stop-noise=0", "--variance-weight=0.1", "--latency-warmup-steps=1.5"]
TOGETHER = {
    "multipath": ["--policy=multipath", "--max-steps=8", "--save-steps=1", "--save-total-limit=9"],
    "mma-il": [*QUIET_MMA, "--max-steps=3", "--gradient-checkpointing"],
    "mma-h": [*QUIET_MMA, "--max-steps=3", "--policy=mma-h", "--length-loss-weight=0"],
}
TRAIN_EACH = """
import json, sys, torch
from laf_hf.train.arguments import parse_arguments
from laf_hf.train.run import train
for flags in json.loads(sys.argv[1]):
    train(parse_arguments(flags))
torch.distributed.destroy_process_group()
"""


@pytest.fixture(scope="module")
def by_two_processes(corpus, tmp_path_factory):
    """The flags and the folder of each run. They share one launch, which takes longer than they do."""
    root = tmp_path_factory.mktemp("two")
    common = [*toy.TRAIN_FLAGS, *corpus, *SGD, "--batch-tokens=130", "--dropout=0"]
    runs = {name: [*common, *flags] for name, flags in TOGETHER.items()}
    runs["multipath"] += [*toy.write_corpus(root, toy.pairs(5, seed=3), "valid"), "--gradient-checkpointing"]
    (root / "each.py").write_text(TRAIN_EACH)
    toy.launch(root / "each.py", json.dumps([[*flags, f"--output-dir={root / name}"] for name, flags in runs.items()]))
    return {name: (flags, root / name) for name, flags in runs.items()}


def weights(folder):
    return load_file(folder / "model.safetensors")


def logged(folder, name):
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return [entry[name] for entry in history if name in entry]


def test_a_tiny_model_learns_the_toy_task_with_no_network(laf, tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments) or 1 / 0)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **_: attempts.append(arguments) or 1 / 0)
    valid = toy.write_corpus(tmp_path, [*toy.pairs(40, seed=1), ("eins zwei", "one " * 60)], "valid")
    train = toy.write_corpus(tmp_path, toy.pairs(2000))
    model = tmp_path / "model"
    flags = ["--policy=multipath", "--max-steps=300", "--batch-tokens=400", "--learning-rate=0.01", "--dropout=0"]
    laf(*TRAIN, *train, *valid, *flags, "--vocab-size=400", "--output-dir", model)
    for k in (1, 3):
        results = Translator.from_pretrained(model).translate([s for s, _ in toy.pairs(50, seed=2)], wait_k=k)
        assert sum(result.text == t for result, (_, t) in zip(results, toy.pairs(50, seed=2), strict=True)) >= 45

    total, translation, length = (logged(model, name) for name in ("loss", "translation_loss", "length_loss"))
    assert total == pytest.approx([a + b for a, b in zip(translation, length, strict=True)], abs=1e-3)
    assert length[-1] < length[0] and translation[-1] < translation[0]

    laf("evaluate", "--model", model, "--source", valid[1], "--reference", valid[3], "--output-dir", tmp_path)
    [standalone] = json.loads((tmp_path / "scores.json").read_text())
    validation = json.loads((model / "eval_results.json").read_text())
    for name in ("BLEU", "chrF", "AL", "LAAL", "AP", "DAL"):
        assert validation[f"eval_{name.lower()}"] == standalone[name]
    assert attempts == []


@pytest.mark.parametrize(
    "flags",
    [
        ["--policy=wait-k", "--wait-k=2", "--unit=token", "--detach-length-head=false"],
        ["--policy=full", "--length-aware", "false"],
        ["--policy=multipath", "--bf16=true"],
        ["--policy=mma-il", "--bf16=true"],
        ["--policy=mma-h", "--unit=token"],
    ],
)
def test_each_schedule_trains_and_decodes(laf, corpus, tmp_path, flags):
    laf(*TRAIN, *corpus, *flags, "--max-steps=5", "--logging-steps=1", "--output-dir", tmp_path)
    translator = Translator.from_pretrained(tmp_path)
    assert f"--policy={translator.model.config.schedule}" in flags
    assert translator.model.config.length_aware == bool(logged(tmp_path, "length_loss")) == ("false" not in flags)
    assert logged(tmp_path, "translation_loss")[-1] < logged(tmp_path, "translation_loss")[0]
    batch = toy.batch(["eins zwei drei vier"], using=translator.tokenizer)
    out = translator.model.generate(**batch, return_dict_in_generate=True)
    replay = translator.model(**batch, decoder_input_ids=out.sequences[:, :-1], delays=out.delays)
    assert torch.equal(replay.logits[..., 2:].argmax(-1) + 2, out.sequences[:, 1:])


@pytest.mark.parametrize("policy", [["--policy=multipath"], QUIET_MMA])
def test_accumulation_gives_the_gradient_of_one_batch(laf, tmp_path, policy):
    corpus = toy.write_corpus(tmp_path, toy.pairs(8, longest=12))
    for size in (8, 2):
        split = [f"--per-device-train-batch-size={size}", f"--gradient-accumulation-steps={8 // size}"]
        flags = ["--dropout=0", *policy, "--label-smoothing-factor=0.2", "--max-steps=2", "--save-steps=1"]
        laf(*TRAIN, *corpus, *SGD, *split, *flags, "--output-dir", tmp_path / str(size))
    whole, parts = tmp_path / "8", tmp_path / "2"
    torch.testing.assert_close(weights(whole), weights(parts), atol=1e-6, rtol=0)
    assert bool(logged(whole, "variance_loss")) == (policy is QUIET_MMA)
    for name in LOSS_NAMES:
        assert logged(whole, name) == pytest.approx(logged(parts, name), rel=1e-5)
    head = "model.length_head.output.weight"
    assert not torch.equal(weights(whole)[head], weights(whole / "checkpoint-1")[head])
    assert json.loads((whole / "config.json").read_text())["label_smoothing"] == 0.2


def test_two_processes_equal_one_and_resume_exactly(laf, by_two_processes, tmp_path):
    common, two = by_two_processes["multipath"]
    one, resumed = tmp_path / "one", tmp_path / "resumed"
    laf("train", *common, "--gradient-accumulation-steps=2", "--output-dir", one)
    assert (two / "checkpoint-8" / "rng_state_1.pth").is_file(), "there was no second process"
    torch.testing.assert_close(weights(one), weights(two), atol=1e-5, rtol=0)
    for name in ("loss", "translation_loss", "length_loss", "eval_loss", "eval_chrf", "eval_dal"):
        assert logged(two, name) and logged(one, name) == pytest.approx(logged(two, name), rel=1e-4)

    step = next(step for step, epoch in enumerate(logged(two, "epoch"), start=1) if epoch > 1)
    assert step < 8 and logged(two, "epoch")[step - 1] < 2
    start = ["--resume-from-checkpoint", two / f"checkpoint-{step}"]
    toy.launch("training/run_translation.py", *common, *start, "--output-dir", resumed)
    torch.testing.assert_close(weights(two), weights(resumed), atol=0, rtol=0)


@pytest.mark.parametrize("policy", ["mma-il", "mma-h"])
def test_two_processes_equal_one_with_monotonic_heads(laf, by_two_processes, tmp_path, policy):
    common, two = by_two_processes[policy]
    one = tmp_path / "one"
    laf("train", *common, "--gradient-accumulation-steps=2", "--output-dir", one)
    torch.testing.assert_close(weights(one), weights(two), atol=1e-5, rtol=0)
    for name in LOSS_NAMES:
        assert logged(two, name) and logged(one, name) == pytest.approx(logged(two, name), rel=1e-4)


def test_the_latency_losses_take_over_from_the_guide(laf, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("laf_hf.modeling_laf.guide_loss", lambda energies, real, sizes: 100 * real.sum())
    flags = ["--policy=mma-il", "--latency-weight=2", "--variance-weight=3", "--latency-warmup-steps=0.8"]
    laf(*TRAIN, *corpus, *flags, "--max-steps=5", "--logging-steps=1", "--output-dir", tmp_path)
    steps = zip([0, 0, 0, 0.5, 1], *(logged(tmp_path, name) for name in ("loss", *LOSS_NAMES)), strict=True)
    for scale, total, words, length, lag, spread in steps:
        assert total == pytest.approx(words + length + scale * (2 * lag + 3 * spread) + (1 - scale) * 100, abs=1e-3)


@pytest.mark.parametrize("policy", [["--policy=multipath"], ["--policy=mma-il", "--latency-warmup-steps=6"]])
def test_resume_is_exact_within_an_epoch_and_at_its_end(laf, corpus, tmp_path, policy):
    common = [*TRAIN, *corpus, *policy, "--batch-tokens=260", "--max-steps=8", "--logging-steps=1"]
    common += ["--save-steps=1", "--save-total-limit=9"]
    whole = tmp_path / "whole"
    laf(*common, "--output-dir", whole)
    epoch_end = logged(whole, "epoch").index(1.0) + 1
    assert 1 < epoch_end < 7
    for step in (1, epoch_end, epoch_end + 1):
        folder = tmp_path / str(step)
        shutil.copytree(whole / f"checkpoint-{step}", folder / f"checkpoint-{step}")
        (folder / f"checkpoint-{step + 1}").mkdir()  # cut short while it was being saved
        laf(*common, "--output-dir", folder, "--resume-from-checkpoint", "true")
        torch.testing.assert_close(weights(whole), weights(folder), atol=0, rtol=0)
        assert logged(whole, "translation_loss") == logged(folder, "translation_loss")


def test_the_final_model_is_the_mean_of_the_last_checkpoints(laf, corpus, tmp_path):
    laf(*TRAIN, *corpus, "--max-steps=11", "--save-steps=3", "--average-last=3", "--output-dir", tmp_path)
    last = [weights(tmp_path / f"checkpoint-{step}") for step in (6, 9, 11)]
    for name, tensor in weights(tmp_path).items():
        torch.testing.assert_close(tensor.float(), sum(saved[name].float() for saved in last) / 3)


def test_training_never_overwrites_unasked(laf, refused, corpus, tmp_path):
    command = [*TRAIN, *corpus, "--output-dir", tmp_path]
    laf(*command, "--max-steps=3")
    (tmp_path / "notes.txt").write_text("mine")
    before = (tmp_path / "model.safetensors").read_bytes()
    assert "already holds a model" in refused(*command, "--max-steps=2")
    assert "--wait-k is 5" in refused(*command, "--wait-k=5", "--resume-from-checkpoint=true")
    assert "gone.de" in refused(*command, "--overwrite-output-dir", "--train-source", "gone.de")
    assert (tmp_path / "model.safetensors").read_bytes() == before and (tmp_path / "checkpoint-3").is_dir()
    laf(*command, "--max-steps=2", "--overwrite-output-dir")
    assert (tmp_path / "model.safetensors").read_bytes() != before
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_starting_from_a_model_or_a_tokenizer(laf, refused, corpus, learned, tmp_path):
    command = ["train", *corpus, "--max-steps=1", "--use-cpu"]
    laf(*command, "--model", toy.FORMAT_1, "--wait-k=2", "--output-dir", tmp_path / "tuned")
    [result] = Translator.from_pretrained(tmp_path / "tuned").translate(["eins zwei drei"])
    assert (result.text, result.delays) == ("one two three", [2, 3, 3])
    laf(*command, "--tokenizer", toy.FORMAT_1, "--output-dir", tmp_path / "fresh")
    assert Translator.from_pretrained(tmp_path / "fresh").tokenizer.get_vocab() == learned.tokenizer.get_vocab()
    assert "--d-model is 64" in refused(*command, "--model", toy.FORMAT_1, "--d-model=64", "--output-dir", tmp_path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--max-step=3"], "--max-step"),
        (["--wait-k=0"], "--wait-k"),
        (["--latency-weight=0.2"], "needs --policy mma-il or mma-h"),
        (["--policy=mma-il", "--latency-weight=-1"], "latency_weight"),
        (["--policy=mma-il", "--encoder=bidirectional"], "causal encoder"),
        (["--size=huge"], "tiny"),
        (["--dropout=2"], "dropout"),
        (["--length-aware=maybe"], "--length-aware"),
        (["--train-target", "a", "b"], "names 1 files but"),
        (["--valid-file=none.tsv"], "none.tsv"),
        (["--report-to=wandb"], "wandb"),
        (["--output-dir", __file__], "is a file"),
        (["--eval-steps=5"], "validation needs data"),
        (["--resume-from-checkpoint=true"], "no checkpoint"),
        (["--average-last=3", "--save-total-limit=2"], "--average-last"),
        (["--batch-tokens=9", "--per-device-train-batch-size=2"], "--batch-tokens"),
        (["--max-source-length=2", "--vocab-size=259"], "no training pair is left"),
    ],
)
def test_a_mistake_gets_one_line(refused, corpus, tmp_path, flags, cause):
    assert cause in refused(*TRAIN, *corpus, "--output-dir", tmp_path, *flags)


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("lerning_rate: 1", "did you mean 'learning_rate'"),
        ("max_steps: many", "'many'"),
        ("a: [", "not valid YAML"),
        ("- wait_k", "name: value"),
        ("wait_k: 2\nwait-k: 3", "twice"),
    ],
)
def test_a_bad_recipe_gets_one_line(refused, tmp_path, recipe, cause):
    (tmp_path / "r.yaml").write_text(recipe)
    line = refused("train", tmp_path / "r.yaml")
    assert cause in line and "r.yaml" in line


def test_flags_beat_the_recipe_which_beats_the_size(tmp_path):
    recipe = "\ufeffsize: base\r\nlearning-rate: 1e-3\r\nmax_steps: 7\r\nlength_aware: no\r\nsource_lang: no\r\n"
    (tmp_path / "r.yaml").write_bytes(recipe.encode())
    arguments = parse_arguments([str(tmp_path / "r.yaml"), "--max_steps", "9", "--output-dir", str(tmp_path)])
    assert (arguments.training.max_steps, arguments.training.learning_rate) == (9, 1e-3)
    assert (arguments.model.vocab_size, arguments.model.length_aware, arguments.data.source_lang) == (
        32000,
        False,
        "no",
    )


@pytest.mark.parametrize(
    ("flags", "gated_detached_predicted"),
    [
        ([], (True, True, True)),
        (["--laf-form=paper"], (False, False, False)),
        (["--laf-form=detached"], (False, True, False)),
        (["--laf-form=gated", "--train-on-predicted-length=false"], (True, True, False)),
        # Without a form, these two keep the meaning that stored recipes rely on.
        (["--detach-length-head=false"], (False, False, False)),
        (["--train-on-predicted-length=true"], (False, True, True)),
    ],
)
def test_the_forms_of_laf(laf, corpus, tmp_path, flags, gated_detached_predicted):
    laf(*TRAIN, *corpus, *flags, "--max-steps=1", "--output-dir", tmp_path)
    config = Translator.from_pretrained(tmp_path).config
    assert (
        config.gated_future,
        config.detach_length_head,
        config.train_on_predicted_length,
    ) == gated_detached_predicted
    assert ("model.future_gate.gates" in weights(tmp_path)) == config.gated_future


@pytest.mark.parametrize(("schedule", "closes"), [("full", True), ("wait-k", False)])
def test_a_bidirectional_encoder_gets_prefixes_in_the_form_that_it_learnt(laf, corpus, tmp_path, schedule, closes):
    laf(*TRAIN, *corpus, "--encoder=bidirectional", f"--policy={schedule}", "--max-steps=1", "--output-dir", tmp_path)
    translator = Translator.from_pretrained(tmp_path)
    assert translator.model.model.framed([7, 8]) == [7, 8, *[translator.tokenizer.eos_token_id] * closes]


def test_a_run_without_a_gate_resumes_without_one(laf, refused, corpus, tmp_path):
    run = [*TRAIN, *corpus, "--output-dir", tmp_path]
    laf(*run, "--laf-form=detached", "--max-steps=1")
    assert "has no gate" in refused(*run, "--max-steps=2", "--resume-from-checkpoint=true", "--laf-form=gated")
    laf(*run, "--max-steps=2", "--resume-from-checkpoint=true")
    assert not Translator.from_pretrained(tmp_path).config.gated_future


def test_a_gate_added_to_a_length_aware_model_leaves_its_output(laf, learned, corpus, tmp_path):
    flags = ["--laf-form=gated", "--learning-rate=0", "--max-steps=1", "--use-cpu"]
    laf("train", "--model", toy.FORMAT_1, *corpus, *flags, "--output-dir", tmp_path)
    tuned = Translator.from_pretrained(tmp_path).model
    batch = learned.tokenizer(["eins zwei drei vier"], text_target=["one two three four"], return_tensors="pt")
    assert tuned.config.gated_future and not learned.config.gated_future
    torch.testing.assert_close(tuned(**batch, wait_k=1).logits, learned.model(**batch, wait_k=1).logits)


def test_training_keeps_the_gates_within_their_bounds(laf, corpus, tmp_path):
    laf(*TRAIN, *corpus, "--max-steps=2", "--warmup-steps=0", "--batch-tokens=100", "--output-dir", tmp_path)
    gates = weights(tmp_path)["model.future_gate.gates"]
    assert gates.min() == 0 < gates.max()
