"""Stock objects, adapters and Transformers' keywords, and each part of the product on a model that is not ours."""

import asyncio
import copy
import json
import pickle
import shutil

import peft
import pytest
import torch
from helpers import originals, stock, toy
from helpers.originals import ALONE
from helpers.serving import ask, said, served
from transformers import AutoModelForCausalLM, pipeline

from laf_hf import AsyncTranslator, LafForSimultaneousTranslation, Translator
from laf_hf.evaluation import evaluate

SOURCE = "one two three four"
PAIR = {"source_lang": "en", "target_lang": "de"}


@pytest.fixture(scope="module")
def llm_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "llama"
    for part in stock.llm("llama"):
        part.save_pretrained(folder)
    return folder


def with_lora(model, modules):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, lora_alpha=16, target_modules=modules, init_lora_weights=False)
    return peft.get_peft_model(model, config).eval()


def test_a_stock_translator_is_converted_and_left_as_it_was(pretrained):
    model, tokenizer = originals.load(pretrained("t5"))
    weights = copy.deepcopy(model.state_dict())
    translator = Translator(model, tokenizer, **PAIR)
    assert isinstance(translator.model, LafForSimultaneousTranslation)
    assert translator.translate(SOURCE, **ALONE) == originals.converted(pretrained("t5")).translate(SOURCE, **ALONE)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["t5", "converted", "ours", "llm"])
def test_an_adapter_counts_as_an_object_and_as_a_folder(pretrained, llm_folder, tmp_path, kind):
    base = {"ours": toy.FORMAT_1, "llm": llm_folder}.get(kind) or pretrained("t5")
    pair = {} if kind == "ours" else PAIR
    plain = Translator.from_pretrained(base, **pair)
    model = originals.load(base)[0] if kind == "t5" else copy.deepcopy(plain.model)
    model.name_or_path = str(base)
    adapted = with_lora(model, {"t5": ["q", "v"], "llm": ["q_proj", "v_proj"]}.get(kind, ["key_value"]))
    adapted.save_pretrained(tmp_path / "adapter")
    expected = Translator(copy.deepcopy(adapted).merge_and_unload(), plain.tokenizer, **pair).translate(
        SOURCE, wait_k=2, **ALONE
    )
    assert expected != plain.translate(SOURCE, wait_k=2, **ALONE)
    assert Translator(adapted, plain.tokenizer, **pair).translate(SOURCE, wait_k=2, **ALONE) == expected
    assert any("lora_A" in name for name in adapted.state_dict())
    assert Translator.from_pretrained(tmp_path / "adapter", **pair).translate(SOURCE, wait_k=2, **ALONE) == expected


@pytest.mark.parametrize(
    ("kind", "module"),
    [("ours", "embed_tokens"), ("converted", "embed_tokens"), ("t5", "lm_head"), ("t5", "embed_tokens")]
    + [("marian", "lm_head"), ("marian", "embed_tokens"), ("llm", "embed_tokens"), ("llm", "lm_head")],
)
def test_an_adapter_on_one_side_of_a_tied_matrix_stays_there(pretrained, tmp_path, kind, module):
    base = toy.FORMAT_1 if kind == "ours" else tmp_path / "base"
    if kind == "llm":
        for part in stock.llm("llama", tie_word_embeddings=True):
            part.save_pretrained(base)
    elif kind != "ours":
        base = pretrained("marian" if kind == "marian" else "t5")
    pair = {} if kind == "ours" else PAIR
    plain = Translator.from_pretrained(base, **pair)
    model = originals.load(base)[0] if kind in ("t5", "marian") else copy.deepcopy(plain.model)
    if kind == "converted":
        plain.save_pretrained(base := tmp_path / "base")
    model.name_or_path = str(base)
    adapted = with_lora(model, [module])
    adapted.save_pretrained(tmp_path / "adapter")
    batch = plain.tokenizer([originals.TASKS.get(kind, "") + "eins zwei"], return_tensors="pt")
    batch["labels"] = batch["input_ids"]
    expected = adapted(**batch).logits
    for number, given in enumerate(
        (Translator(adapted, plain.tokenizer, **pair), Translator.from_pretrained(tmp_path / "adapter", **pair))
    ):
        given.save_pretrained(tmp_path / str(number))
        for found in (given, Translator.from_pretrained(tmp_path / str(number))):
            torch.testing.assert_close(found.model(**batch).logits, expected, atol=1e-3, rtol=1e-3)


def test_an_adapter_that_does_not_fit_is_refused(llm_folder, tmp_path):
    deeper = stock.llm("llama", num_hidden_layers=5)[0]
    deeper.name_or_path = str(llm_folder)
    with_lora(deeper, ["q_proj"]).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="does not fit its base model: .*layers.4"):
        Translator.from_pretrained(tmp_path, **PAIR)
    config = tmp_path / "adapter_config.json"
    config.write_text(config.read_text().replace(str(llm_folder), str(tmp_path / "gone")))
    with pytest.raises(FileNotFoundError, match="an adapter for '.*gone'"):
        Translator.from_pretrained(tmp_path, **PAIR)
    model, tokenizer = stock.llm("llama")
    tuned = peft.get_peft_model(model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(ValueError, match="PROMPT_TUNING adapters are not supported"):
        Translator(tuned, tokenizer, **PAIR)


@pytest.mark.parametrize("kind", ["ours", "marian", "t5", "llm"])
@pytest.mark.parametrize("dtype", ["bfloat16", torch.float16], ids=str)
def test_dtype(pretrained, llm_folder, kind, dtype):
    folder = {"ours": toy.FORMAT_1, "llm": llm_folder}.get(kind) or pretrained(kind)
    translator = Translator.from_pretrained(folder, dtype=dtype, **{} if kind == "ours" else PAIR)
    assert str(translator.model.dtype).endswith(str(dtype)) and translator.translate("eins zwei")[0].text


def test_an_llm_in_half_precision_runs_in_float32_on_a_cpu(llm_folder, tmp_path):
    shutil.copytree(llm_folder, tmp_path / "outer" / "inner")
    AutoModelForCausalLM.from_pretrained(llm_folder, dtype="bfloat16").save_pretrained(tmp_path / "outer" / "inner")
    assert Translator.from_pretrained(tmp_path / "outer", subfolder="inner", **PAIR).model.dtype == torch.float32


def test_a_saved_llm_keeps_its_pair_its_prompt_and_its_policy(llm_folder, tmp_path):
    translator = Translator.from_pretrained(llm_folder, prompt="To {target_language}: {source}", **PAIR)
    translator.config.policy = "confidence"
    translator.config.threshold = 0.1
    translator.save_pretrained(tmp_path)
    again = Translator.from_pretrained(tmp_path)
    assert again.config == translator.config and again.translate(SOURCE, **ALONE) == translator.translate(
        SOURCE, **ALONE
    )
    assert Translator.from_pretrained(tmp_path, target_lang="fr").translate(SOURCE, **ALONE) != again.translate(
        SOURCE, **ALONE
    )
    assert "confidence-0.1" in (tmp_path / "README.md").read_text()


def test_format_1_of_a_stock_models_settings_opens_and_a_later_one_is_refused(llm_folder, tmp_path):
    """The text is never regenerated."""
    stored = """{"format_version": 1, "source_lang": "en", "target_lang": "pt-BR", "prompt": "X: {source}",
        "policy": "wait-k", "threshold": null, "wait_k": 2, "max_length_ratio": 1.5, "max_length_margin": 5,
        "card": {"base_model": "me/base"}}"""
    path = shutil.copytree(llm_folder, tmp_path / "model") / "laf_config.json"
    path.write_text(stored)
    newest = {"format_version": 2, "risk_head": False, "pace": 1.0}
    assert json.loads(Translator.from_pretrained(path.parent).config.to_json_string()) == json.loads(stored) | newest
    for old, new, cause in (
        ('": 1,', '": 3,', "format 3 .* upgrade"),
        ("}}", "", "damaged"),
        ("1.5", '"x"', "damaged"),
    ):
        path.write_text(stored.replace(old, new))
        with pytest.raises(ValueError, match=cause):
            Translator.from_pretrained(path.parent)


def test_commands_the_server_and_the_pipeline_take_an_llm(laf, llm_folder, tmp_path):
    translator = Translator.from_pretrained(llm_folder, prompt=stock.PROMPT)
    [expected] = translator.translate(SOURCE, wait_k=3)
    source = tmp_path / "source"
    source.write_text(SOURCE + "\n")
    flags = "--model", llm_folder, "--prompt", stock.PROMPT, "--wait-k", 3
    assert laf("translate", source, *flags) == expected.text + "\n"
    runs = set()
    for more in ([], ["--stream"], ["--speaking-rate", 2], ["--prompt", "{source}"]):
        laf("evaluate", *flags, "--source", source, "--reference", source, "--output-dir", tmp_path, *more)
        line = json.loads((tmp_path / "wait-3" / "instances.log").read_text())
        assert (line["prediction"] == expected.text) == ("--prompt" not in more)
        runs.add(line.get("run"))
    assert len(runs) == 4
    with served(translator) as server, server.stream(wait_k=3) as client:
        assert said(ask(client, text=SOURCE, final=True)) == expected.text
    piped = pipeline("simultaneous-translation", translator.model, tokenizer=translator.tokenizer, prompt=stock.PROMPT)
    assert piped(SOURCE, wait_k=3)["translation_text"] == expected.text

    async def speak():
        async with AsyncTranslator(translator) as shared:
            return await asyncio.gather(*(shared.stream(wait_k=3).push(SOURCE, final=True) for _ in range(2)))

    assert [[word.text for word in words] for words in asyncio.run(speak())] == [expected.words] * 2


def test_what_needs_our_network_refuses_an_llm_in_one_line(refused, llm_folder, corpus, tmp_path):
    flags = ("--model", llm_folder, "--target-lang", "de")
    files = ("--source", corpus[1], "--reference", corpus[3])
    assert "quantize='int8' needs" in refused("translate", *flags, corpus[1], "--quantize", "int8")
    assert "laf convert needs" in refused("convert", *flags, "--output-dir", tmp_path)
    assert "training needs" in refused("train", *flags, *corpus, "--output-dir", tmp_path)
    assert "stock class" in refused("analyze", *flags, *files, "--output-dir", tmp_path)
    assert "dtype must be" in refused("translate", *flags, corpus[1], "--dtype", "int4")
    assert "mma needs" in refused("translate", *flags, corpus[1], "--policy", "mma")


@pytest.mark.parametrize("kind", ["t5", "llm"])
def test_the_adapter_that_is_active_is_the_one_that_is_run_scored_and_saved(pretrained, tmp_path, kind):
    model, tokenizer = stock.llm("llama") if kind == "llm" else originals.load(pretrained("t5"))
    plain = Translator(model, tokenizer, **PAIR).translate(SOURCE, policy="full")[0].text
    adapted = with_lora(copy.deepcopy(model), ["q_proj", "v_proj"] if kind == "llm" else ["q", "v"])
    adapted.add_adapter("other", adapted.peft_config["default"])

    def scored():
        evaluate(Translator(adapted, tokenizer, **PAIR), [SOURCE], [SOURCE], policy="full", output_dir=tmp_path)
        return json.loads((tmp_path / "full" / "instances.log").read_text())["prediction"]

    first = scored()
    with adapted.disable_adapter():
        assert scored() == plain != first
    adapted.set_adapter("other")
    Translator(adapted, tokenizer, **PAIR).save_pretrained(tmp_path / "saved")
    assert Translator.from_pretrained(tmp_path / "saved").translate(SOURCE, policy="full")[0].text == scored() != first


@pytest.mark.parametrize("kind", ["t5", "llm"])
def test_an_adapter_that_transformers_has_loaded_counts(pretrained, tmp_path, kind):
    model, tokenizer = stock.llm("llama") if kind == "llm" else originals.load(pretrained("t5"))
    adapted = with_lora(copy.deepcopy(model), ["q_proj", "v_proj"] if kind == "llm" else ["q", "v"])
    adapted.save_pretrained(tmp_path)
    model.load_adapter(str(tmp_path))
    results = [Translator(each, tokenizer, **PAIR).translate(SOURCE, wait_k=2, **ALONE) for each in (model, adapted)]
    assert results[0] == results[1]


def test_an_adapter_may_bring_more_tokens_and_finds_the_pair_of_its_base(tmp_path):
    Translator(*stock.llm("llama"), **PAIR).save_pretrained(tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(400)
    adapted = with_lora(model, ["q_proj"])
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    loaded = pickle.loads(pickle.dumps(Translator.from_pretrained(tmp_path / "adapter")))
    assert loaded.translate(SOURCE, **ALONE) == Translator(adapted, loaded.tokenizer, **PAIR).translate(SOURCE, **ALONE)


def test_a_tokenizer_that_is_none_or_anothers_is_refused():
    model, tokenizer = stock.llm("llama", vocab_size=50)
    with pytest.raises(ValueError, match="and the model 50"):
        Translator(model, tokenizer, **PAIR)
    with pytest.raises(TypeError, match="expected a Transformers tokenizer"):
        Translator(model, "gpt2", **PAIR)
