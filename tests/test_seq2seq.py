"""Sequence-to-sequence models that have no converter. The oracles are stock `generate`, and our conversion of T5."""

import json
import string

import originals
import pytest
import stock
import torch
import toy
import transformers
from transformers import AutoModelForSeq2SeqLM

from laf_hf import Translator
from laf_hf.backends.base import Prompt
from laf_hf.runtime.stock import Seq2SeqRuntime

pytestmark = pytest.mark.usefixtures("model_alone")
SOURCES = ["one two three four five six.", "nine, eight"]
_T5 = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 3, "decoder_start_token_id": 0}
_BART = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
_BART |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "forced_eos_token_id": None}


def unconverted(name, pretrained, folder):
    """A model, its tokenizer, the task text that it should get, and what stock `generate` must be told."""
    task, options = "", {}
    if name in ("mt5", "byt5"):
        tokenizer = transformers.ByT5Tokenizer() if name == "byt5" else originals.load(pretrained("t5"))[1]
        kind = transformers.T5Config if name == "byt5" else transformers.MT5Config
        config, task = kind(vocab_size=len(tokenizer), **_T5), "translate English to German: "
    elif name == "bart":
        tokenizer = stock.sentence_pieces(template=None)
        ids = {"eos_token_id": 0, "bos_token_id": 1, "decoder_start_token_id": 0, "pad_token_id": 2}
        config = transformers.BartConfig(vocab_size=len(tokenizer), **ids, **_BART)
    elif name == "nllb-moe":
        tokenizer = originals.load(pretrained("nllb"))[1]
        config = transformers.NllbMoeConfig(vocab_size=len(tokenizer), num_experts=2, **_BART)
        options = {"forced_bos_token_id": tokenizer.convert_tokens_to_ids("deu_Latn")}
    else:
        letters = string.ascii_lowercase + ",."
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *letters, *(f"{letter}</w>" for letter in letters)]
        (folder / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
        (folder / "merges.txt").write_text("")
        files = [str(folder / name) for name in ("vocab.json", "vocab.json", "merges.txt")]
        tokenizer = transformers.FSMTTokenizer(["en", "de"], *files)
        config = transformers.FSMTConfig(src_vocab_size=len(pieces), tgt_vocab_size=len(pieces), **_BART)
    torch.manual_seed(0)
    model = stock.shaken(AutoModelForSeq2SeqLM.from_config(config))
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))], skip_special_tokens=True)
    silent = {token for token, text in enumerate(texts) if not (text and text.isascii() and text.isprintable())}
    model.generation_config.suppress_tokens = sorted(silent - {tokenizer.eos_token_id, 1, *options.values()})
    if name == "bart":
        model.generation_config.forced_bos_token_id = 1
    return model, tokenizer, task, options


@pytest.mark.parametrize("name", ["mt5", "byt5", "bart", "nllb-moe", "fsmt"])
def test_full_equals_stock_generate_and_a_stream_equals_translate(pretrained, tmp_path, name):
    model, tokenizer, task, options = unconverted(name, pretrained, tmp_path)
    translator = Translator(model, tokenizer, source_lang="en", target_lang="de")
    translator.config.max_length_ratio, translator.config.max_length_margin = 0, 10
    assert translator.model is model
    limit = 10 + (name in ("bart", "nllb-moe"))  # and the tag
    for source, result in zip(SOURCES, translator.translate(SOURCES, policy="full"), strict=True):
        batch = tokenizer(task + source, return_tensors="pt", return_token_type_ids=False)
        ids = model.generate(**batch, max_new_tokens=limit, num_beams=1, **options)[0]
        assert result.text.split() == tokenizer.decode(ids, skip_special_tokens=True).split() != []
    for options in ({"wait_k": 2}, {}):
        words = toy.feed(translator.stream(**options, segmentation="manual"), SOURCES[0])
        assert [word.text for word in words] == translator.translate(SOURCES[0], **options)[0].words


def through_stock_class(folder):
    translator = Translator.from_pretrained(folder, source_lang="en", target_lang="de")
    translator.runtime = Seq2SeqRuntime(*originals.load(folder), Prompt("en", "de"))
    return translator


@pytest.mark.parametrize(
    "options",
    [
        {"wait_k": 2},
        {"policy": "confidence", "threshold": 0.1},
        {"policy": "local-agreement", "threshold": 1},
        {"policy": "align-att", "threshold": 1},
        {"policy": "stability", "threshold": 0.5},
        {"wait_k": 3, "num_beams": 3},
    ],
    ids=str,
)
def test_the_stock_class_equals_converted_t5(pretrained, options):
    ours, theirs = originals.converted(pretrained("flan")), through_stock_class(pretrained("flan"))
    for translator in (ours, theirs):
        translator.config.max_length_ratio, translator.config.max_length_margin = 1, 2
    results = ours.translate(SOURCES, **options)
    assert theirs.translate(SOURCES, **options) == results and results[0].words


@pytest.mark.download
def test_the_stock_class_equals_the_real_t5_under_the_default_policy(t5_small):
    source = "We have never seen the old bridge, Mr. Smith."
    [ours], [theirs] = (load(t5_small).translate(source) for load in (originals.converted, through_stock_class))
    assert theirs == ours and ours.delays[0] < ours.delays[-1]
