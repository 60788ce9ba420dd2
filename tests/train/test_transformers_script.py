"""The flags of Transformers' own run_translation.py, and saved and streamed data sets."""

import json

import pytest
from datasets import Dataset, DatasetDict
from helpers import originals, toy

from laf_hf import Translator
from laf_hf.train.arguments import DataArguments, parse_arguments
from laf_hf.train.corpus import Demand, load_corpora
from laf_hf.train.examples import encode_pairs

LANGUAGES = {"source_lang": "de", "target_lang": "en"}
SPLITS = {
    "train": toy.pairs(20),
    "validation": toy.pairs(3, seed=1, longest=3),
    "test": toy.pairs(4, seed=2, longest=3),
}
CARD = "---\nconfigs:\n- config_name: de-en\n  data_files:\n"


def rows(pairs):
    return [{"translation": {"de": source, "en": target}} for source, target in pairs]


def results(folder, name):
    return json.loads((folder / f"{name}_results.json").read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for split, pairs in SPLITS.items():
        (folder / f"{split}.json").write_text("".join(json.dumps(row) + "\n" for row in rows(pairs)))
    files = "".join(f"  - {{split: {split}, path: {split}.json}}\n" for split in SPLITS)
    (folder / "README.md").write_text(f"{CARD}{files}---\n")
    return folder


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("marian", ["--source_lang", "en", "--target_lang", "de"]),
        ("t5", ["--source_lang", "en", "--target_lang", "de", "--source_prefix", "French: "]),
        ("mbart", ["--source_lang", "en_XX", "--target_lang", "de_DE", "--forced_bos_token", "fr_XX"]),
    ],
)
def test_the_documented_command_runs(laf, pretrained, data, tmp_path, name, flags):
    laf(
        "train", "--model_name_or_path", pretrained(name), "--do_train", "--do_eval", *flags,
        "--dataset_name", data, "--dataset_config_name", "de-en", "--output_dir", tmp_path,
        "--per_device_train_batch_size=4", "--per_device_eval_batch_size=4", "--overwrite_output_dir",
        "--predict_with_generate", "--max_steps=1", "--max_train_samples=9", "--max_eval_samples=1",
        "--max_source_length=1024", "--max_target_length=6", "--sortish_sampler",
    )  # fmt: skip
    found = results(tmp_path, "all")
    assert (found["train_samples"], found["eval_samples"]) == (9, 1) and found["eval_gen_len"] <= 5
    tuned = Translator.from_pretrained(tmp_path)
    prefix, tag = map(tuned.tokenizer.decode, (tuned.config.source_prefix_ids, tuned.config.target_prefix_ids))
    assert (prefix, tag) == {"marian": ("", ""), "t5": ("French:", ""), "mbart": ("en_XX", "fr_XX")}[name]


def test_without_do_train_the_model_is_only_scored(laf, data, learned, tmp_path):
    settings = {"model_name_or_path": str(toy.FORMAT_1), "output_dir": str(tmp_path / "out"), **LANGUAGES}
    settings |= {"validation_file": str(data / "validation.json"), "test_file": str(data / "test.json")}
    (tmp_path / "args.json").write_text(json.dumps(settings | {"do_train": False, "do_eval": True, "do_predict": True}))
    laf("train", tmp_path / "args.json", "--num_beams=2", "--wait-k=1")
    out = tmp_path / "out"
    assert {path.name for path in out.iterdir()} == {
        "generated_predictions.txt",
        *(f"{name}_results.json" for name in ("eval", "predict", "all")),
    }
    expected = learned.translate([source for source, _ in SPLITS["test"]], wait_k=1, num_beams=2, **originals.ALONE)
    assert (out / "generated_predictions.txt").read_text().splitlines() == [item.text for item in expected]
    found = results(out, "predict")
    assert found["predict_setting"] == "wait-1, num_beams 2, without repair and guards"
    assert (found["predict_samples"], found["predict_laal"]) == (4, pytest.approx(1))
    laf("train", tmp_path / "args.json", "--policy=full")
    assert results(out, "predict")["predict_setting"].startswith("full,")


def test_a_json_recipe_may_have_tabs_and_empty_lists(tmp_path):
    settings = {"output_dir": "a\tb", "train_file": ["t.json"], "report_to": []}
    (tmp_path / "args.JSON").write_text(json.dumps(settings, indent="\t"))
    arguments = parse_arguments([str(tmp_path / "args.JSON")])
    assert (arguments.training.output_dir, arguments.data.train_file) == ("a\tb", ["t.json"])
    assert arguments.training.report_to == []


@pytest.mark.parametrize(
    ("flags", "stages"),
    [([], "train eval"), (["--do_train"], "train"), (["--do_eval"], "eval"), (["--do_predict"], "predict")],
)
def test_naming_a_stage_leaves_out_the_others(flags, stages):
    training = parse_arguments(["--model=m", "--valid-file=v", "--output-dir=o", *flags]).training
    assert [name for name in ("train", "eval", "predict") if getattr(training, f"do_{name}")] == stages.split()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--do_eval"], "a --model to score"),
        (["--do_train", "--do_eval"], "validation needs data"),
        (["--do_train", "--do_predict"], "--do-predict needs data"),
        (["--do_train=false", "--do_eval=false"], "nothing to do"),
        (["--ignore_pad_token_for_loss=false"], "must be true"),
        (["--streaming"], "needs --dataset-name"),
        (["--model", toy.FORMAT_1, "--forced_bos_token=xx"], "neither a token nor a language"),
    ],
)
def test_a_stage_that_cannot_run_is_refused_before_training(refused, corpus, tmp_path, flags, cause):
    assert cause in refused("train", *corpus, "--output-dir", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_another_tokenizer_and_config_replace_the_models_own(laf, corpus, tmp_path):
    other = Translator.from_pretrained(toy.FORMAT_1)
    other.tokenizer.add_tokens(["zehn"])
    other.tokenizer.save_pretrained(tmp_path / "other")
    other.config.dropout = 0.25
    other.config.save_pretrained(tmp_path / "other")
    parts = "--tokenizer_name", tmp_path / "other", "--config_name", tmp_path / "other"
    laf("train", "--model", toy.FORMAT_1, *parts, *corpus, "--max_steps=1", "--output_dir", tmp_path / "out")
    config = Translator.from_pretrained(tmp_path / "out").config
    assert (config.vocab_size, config.dropout) == (len(other.tokenizer), 0.25)


def test_sides_are_cut_as_the_tokenizer_cuts_them(pretrained):
    translator = originals.converted(pretrained("mbart"))
    tokenizer = translator.tokenizer
    found = encode_pairs(
        tokenizer, {"source": ["one two six " * 3], "target": ["eins " * 9]}, translator.config, (5, 4)
    )
    source = tokenizer("one two six " * 3, max_length=5, truncation=True)["input_ids"]
    assert translator.config.source_prefix_ids + found["input_ids"][0] == source
    assert found["labels"] == [tokenizer(text_target="eins " * 9, max_length=4, truncation=True)["input_ids"]]


def test_the_card_and_the_validation_give_one_figure(laf, corpus, tmp_path):
    valid = toy.write_corpus(tmp_path, toy.pairs(4, seed=1), "valid")
    laf("train", *toy.TRAIN_FLAGS, *corpus, *valid, "--max-steps=1", "--output-dir", tmp_path / "out")  # it loops
    card = Translator.from_pretrained(tmp_path / "out").config.card
    [row] = [row for row in card["curve"] if row["setting"] == "wait-3"]
    found = results(tmp_path / "out", "eval")
    assert (row["chrF"], row["LAAL"]) == (round(found["eval_chrf"], 2), round(found["eval_laal"], 2))
    assert card["curve_data"].endswith("without repair and guards")


@pytest.mark.parametrize("is_single", [False, True])
def test_a_saved_data_set_is_what_load_from_disk_gives(tmp_path, is_single):
    saved = DatasetDict({split: Dataset.from_list(rows(pairs)) for split, pairs in SPLITS.items()})
    saved = saved["train"] if is_single else saved
    saved.save_to_disk(tmp_path)
    type(saved).load_from_disk(tmp_path).map(lambda row: row)
    files = sorted(tmp_path.rglob("*"))
    assert any(path.name.startswith("cache-") for path in files)
    train, valid = load_corpora(DataArguments(dataset_name=str(tmp_path), **LANGUAGES))
    assert list(zip(train["source"], train["target"], strict=True)) == SPLITS["train"]
    assert (valid is None if is_single else len(valid) == 3) and sorted(tmp_path.rglob("*")) == files


def test_a_stream_is_read_only_as_far_as_the_run_can_use(laf, tmp_path):
    (tmp_path / "data").mkdir()
    for number, line in enumerate(["".join(json.dumps(row) + "\n" for row in rows(SPLITS["train"])), "{damaged"]):
        (tmp_path / "data" / f"train-{number}.jsonl").write_text(line)
    data = DataArguments(dataset_name=str(tmp_path / "data"), streaming=True, **LANGUAGES)
    [train] = load_corpora(data, ["train"], Demand(words=30))
    words = [len(source.split()) for source in train["source"]]
    assert sum(words[:-1]) < 30 <= sum(words)
    flags = "--streaming", "--source_lang=de", "--target_lang=en", "--max_steps=3", "--per_device_train_batch_size=4"
    laf("train", *toy.TRAIN_FLAGS, "--dataset_name", data.dataset_name, *flags, "--output_dir", tmp_path / "out")
    assert results(tmp_path / "out", "train")["train_samples"] == 12
