"""The recipes and studies under training/, on small files where they expect their corpora."""

import re
from pathlib import Path

import pytest
from helpers import toy

from laf_hf import Translator
from laf_hf.train.study.plan import read_study

TRAINING = toy.ROOT / "training"
SHAPE = [f"--{name}={value}" for name, value in toy.SHAPE.items()]
BRIEFLY = ["--max-steps=2", "--batch-tokens=100", "--use-cpu"]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "training").symlink_to(TRAINING)
    sides = ["\n".join(side) + "\n" for side in zip(*toy.pairs(40), strict=True)]
    for file in TRAINING.glob("*/*.yaml"):
        for name in re.findall(r"data/[\w./-]+|runs/[\w-]+-split/[\w.-]+", file.read_text()):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(sides[name.endswith(".en")], encoding="utf-8")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("path", sorted(TRAINING.glob("studies/*.yaml")), ids=lambda path: path.stem)
def test_a_study_compares_systems_of_equal_size_data_and_steps(checkout, path):
    systems = read_study(path, None, {}).systems
    method = {"policy", "wait_k", "latency_weight", "seed", "length_aware", "detach_length_head"}
    method |= {"train_on_predicted_length", "laf_form", "length_loss_weight", "encoder"}
    shared = [
        {name: value for name, value in run.settings.items() if name not in method}
        for system in systems
        for run in system.all_runs
    ]
    assert len(shared) > 1 and all(settings == shared[0] for settings in shared)
    for system in systems:
        if system.name == "Full-sentence":  # as in the paper, whose baseline is the standard Transformer
            assert {run.settings["encoder"] for run in system.all_runs} == {"bidirectional"}


@pytest.mark.parametrize("name", ["iwslt15-small", "wmt15-base", "wmt15-big"])
def test_a_recipe_of_the_paper_trains_laf_with_a_detached_head(checkout, laf, name):
    laf("train", f"training/recipes/{name}.yaml", *SHAPE, *BRIEFLY)
    config = Translator.from_pretrained(f"runs/{name}").config
    assert (config.length_aware, config.detach_length_head, config.unit, config.dropout) == (True, True, "token", 0.3)


def test_the_recipe_for_two_cores_trains_one_model_for_every_lag(checkout, laf):
    laf("train", "training/recipes/iwslt15-cpu.yaml", *SHAPE, *BRIEFLY)
    config = Translator.from_pretrained("runs/iwslt15-cpu").config
    assert (config.schedule, config.unit, config.length_aware) == ("multipath", "word", False)


@pytest.mark.parametrize(
    ("flags", "warns"),
    [
        (["--laf-form=paper"], True),
        (["--laf-form=paper", "--length-aware=false"], False),
        ([], False),
        (["--laf-form=per-sentence"], False),
    ],
)
def test_the_papers_form_gets_a_warning(laf, corpus, caplog, tmp_path, flags, warns):
    laf("train", *corpus, *toy.TRAIN_FLAGS, "--max-steps=1", "--output-dir", tmp_path, *flags)
    assert ("The length loss trains the encoder" in caplog.text) == warns


def test_the_bundled_models_recipes_give_its_shape(checkout, laf, bundled):
    laf("train", "training/recipes/bundled-de-en.yaml", *BRIEFLY)
    distilled = laf("translate", "data/multi30k/train.de", "--model=runs/bundled-de-en", "--policy=full")
    Path("runs/multi30k-distilled.en").write_text(distilled, encoding="utf-8")
    laf("train", "training/recipes/bundled-de-en-distil.yaml", *BRIEFLY)
    config = Translator.from_pretrained("runs/bundled-de-en-distil").config
    for name in ("d_model", "ffn_dim", "encoder_layers", "decoder_layers", "schedule", "length_aware", "gated_future"):
        assert getattr(config, name) == getattr(bundled.config, name), name
