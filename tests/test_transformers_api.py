"""What works on Marian: the checks of Transformers' common model tests that apply, and PEFT."""

import copy
import inspect
import pickle

import pytest
import torch
from helpers import originals, toy
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForSeq2SeqLM, DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments

from laf_hf import LafConfig, LafForSimultaneousTranslation, Translator

SOURCES = ["eins zwei drei vier fünf", "acht neun"]
TARGETS = ["one two three four five", "eight nine"]
KINDS = {
    "causal": {"gated_future": True},
    "bidirectional": {"encoder": "bidirectional"},
    "mma": {"schedule": "mma-il"},
}


@pytest.fixture(params=KINDS)
def model(request):
    return toy.model(**KINDS[request.param])


@pytest.fixture
def batch():
    return toy.batch(SOURCES, TARGETS)


def test_embeddings_stand_for_their_ids_and_get_the_gradient(model, batch):
    expected = model(**batch)
    embed = model.get_input_embeddings()
    source = embed(batch["input_ids"]).detach().requires_grad_()
    target = embed(model.prepare_decoder_input_ids_from_labels(batch["labels"])).detach().requires_grad_()
    found = model(**batch | {"input_ids": None}, inputs_embeds=source, decoder_inputs_embeds=target)
    assert torch.equal(found.logits, expected.logits) and torch.equal(found.delays, expected.delays)
    found.loss.backward()
    assert torch.equal(source.grad.any(-1), batch["attention_mask"].bool()) and target.grad[0].any(-1).all()


def test_generate_uses_given_embeddings_as_forward_does(model):
    batch = toy.batch(SOURCES)
    vectors = model.get_input_embeddings()(batch["input_ids"]).detach()
    options = {"wait_k": 1, "max_new_tokens": 8, "return_dict_in_generate": True, "output_scores": True}
    plain = model.generate(**batch, **options)
    assert torch.equal(model.generate(inputs_embeds=vectors, **options).sequences, plain.sequences)
    vectors = vectors + 0.1 * torch.randn_like(vectors)
    out = model.generate(**batch, inputs_embeds=vectors, **options)
    replay = model(**batch, inputs_embeds=vectors, decoder_input_ids=out.sequences[:, :-1], delays=out.delays)
    assert not torch.allclose(out.scores[0], plain.scores[0], atol=1e-2)
    torch.testing.assert_close(torch.stack(out.scores, 1)[..., 2:], replay.logits[..., 2:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["marian", "marian-multi", "t5", "mbart"])
def test_hidden_states_the_encoder_and_the_decoder_are_those_of_the_original(pretrained, name):
    original, tokenizer = originals.load(pretrained(name))
    model = originals.converted(pretrained(name)).model
    batch = tokenizer([originals.TASKS.get(name, "") + text for text in TARGETS], padding=True, return_tensors="pt")
    real = batch["attention_mask"].bool()
    target = torch.tensor([[model.config.decoder_start_token_id, 5, 9]] * 2)
    ours, theirs = (item(**batch, decoder_input_ids=target, output_hidden_states=True) for item in (model, original))
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(ours.decoder_hidden_states, theirs.decoder_hidden_states, **close)
    encoded = model.get_encoder()(**batch, output_hidden_states=True)
    for found in (ours.encoder_hidden_states, encoded.hidden_states):
        torch.testing.assert_close(*([item[real] for item in side] for side in (found, theirs.encoder_hidden_states)))
    torch.testing.assert_close(ours.encoder_last_hidden_state[real], theirs.encoder_last_hidden_state[real])
    again = model(encoder_outputs=encoded, attention_mask=batch["attention_mask"], decoder_input_ids=target)
    torch.testing.assert_close(again.logits, theirs.logits, **close)
    decoded = model.get_decoder()(target, encoder_hidden_states=encoded[0], encoder_attention_mask=real)
    torch.testing.assert_close(decoded.last_hidden_state, theirs.decoder_hidden_states[-1], **close)
    torch.testing.assert_close(model.get_output_embeddings().weight, original.get_output_embeddings().weight)


def test_hidden_states_have_their_shapes_change_nothing_and_keep_their_gradient(model, batch):
    plain = model(**batch)
    model.config.output_hidden_states = True
    output = model(**batch)
    assert plain.decoder_hidden_states is None and torch.equal(plain.logits, output.logits)
    assert [item.shape for item in output.encoder_hidden_states] == [(*batch["input_ids"].shape, 32)] * 3
    assert [item.shape for item in output.decoder_hidden_states] == [(*batch["labels"].shape, 32)] * 3
    torch.testing.assert_close(model.get_output_embeddings()(output.decoder_hidden_states[-1]), output.logits)
    if model.config.encoder == "causal":  # the other kind has a pass for each prefix, of which these are a choice
        firsts = output.encoder_hidden_states[0], output.decoder_hidden_states[0]
        assert all(gradient.any() for gradient in torch.autograd.grad(output.loss, firsts))


def test_encoder_states_follow_left_padding_and_never_leak(model, batch, tokenizer):
    left = tokenizer(SOURCES, padding=True, padding_side="left", return_tensors="pt")
    encoded = model.get_encoder()(**left)
    alone = model.get_encoder()(**toy.batch(SOURCES[1:])).last_hidden_state[0]
    torch.testing.assert_close(encoded.last_hidden_state[1, -len(alone) :], alone, atol=1e-5, rtol=0)
    inputs = {"encoder_outputs": encoded, "attention_mask": left["attention_mask"], "labels": batch["labels"]}
    if model.config.encoder == "causal":
        torch.testing.assert_close(model(**inputs, wait_k=1).logits, model(**batch, wait_k=1).logits)
    else:
        with pytest.raises(ValueError, match="have seen the whole source"):
            model(**inputs, wait_k=1)


def test_freezing_the_encoder_leaves_the_decoder_to_train():
    model = toy.model()
    names = set(model.state_dict())
    model.get_encoder().requires_grad_(False)
    frozen = {name.split(".")[1] for name, weight in model.named_parameters() if not weight.requires_grad}
    assert frozen == {"embed_tokens", "encoder", "encoder_norm"} and set(model.state_dict()) == names


@pytest.mark.parametrize("multiple", [None, 64])
@pytest.mark.parametrize("name", ["own", "marian", "marian-separate", "flan"])
def test_a_resized_model_keeps_its_scores_trains_saves_and_translates(pretrained, tmp_path, name, multiple):
    start = toy.translator() if name == "own" else originals.converted(pretrained(name))
    model, tokenizer = start.model, copy.deepcopy(start.tokenizer)
    batch = tokenizer(["one two"], text_target=["eins zwei"], return_tensors="pt")
    before = model(**batch).logits
    tokenizer.add_tokens([f"neu{letter}" for letter in "abcdefgh"])
    size = max(len(tokenizer), model.config.vocab_size + 1)
    embeddings = model.resize_token_embeddings(size, pad_to_multiple_of=multiple)
    assert len(embeddings.weight) == model.config.vocab_size == size + -size % (multiple or 1)
    output = model(**batch)
    assert output.logits.shape[-1] == (before.shape[-1] if name == "marian-separate" else model.config.vocab_size)
    torch.testing.assert_close(output.logits[..., : before.shape[-1]], before, atol=1e-4, rtol=0)
    output.loss.backward()
    favour_the_last = [lambda _, scores: scores + torch.arange(scores.shape[1]) * 99]
    assert model.generate(**batch, logits_processor=favour_the_last, max_new_tokens=3).max() < max(
        size, before.shape[-1]
    )
    translator = Translator(model, tokenizer)
    translator.save_pretrained(tmp_path)
    options = {"wait_k": 1, **originals.ALONE}
    assert Translator.from_pretrained(tmp_path).translate("one neua", **options) == translator.translate(
        "one neua", **options
    )


def test_a_vocabulary_shrinks_but_keeps_its_special_tokens():
    model = toy.model()
    rows = model.get_input_embeddings().weight.clone()
    assert model.resize_token_embeddings() is model.get_input_embeddings()
    assert torch.equal(model.resize_token_embeddings(100).weight, rows[:100]) and len(model.word_ends) == 100
    with pytest.raises(ValueError, match="special token"):
        model.resize_token_embeddings(2)


def test_output_embeddings_are_tied_until_others_are_set(batch, tmp_path):
    model = toy.model()
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    untied = toy.model(tie_word_embeddings=False)
    assert untied.get_output_embeddings().weight is not untied.get_input_embeddings().weight
    head = torch.nn.Linear(32, model.config.vocab_size, bias=False)
    model.set_output_embeddings(head)
    model.save_pretrained(tmp_path)
    output = AutoModelForSeq2SeqLM.from_pretrained(tmp_path)(**batch, output_hidden_states=True)
    torch.testing.assert_close(output.logits, head(output.decoder_hidden_states[-1]))
    model.set_input_embeddings(table := torch.nn.Embedding(model.config.vocab_size, 32))
    assert model.get_input_embeddings() is table and not torch.allclose(model(**batch).logits, output.logits)


def test_tuples_copies_and_pickles_give_the_same(model, batch):
    options = batch | {"output_hidden_states": True, "output_attentions": True}
    output = model(**options, use_cache=False, decoder_attention_mask=batch["labels"] != -100)
    torch.testing.assert_close(model(**options, return_dict=False), output.to_tuple(), atol=0, rtol=0)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(**batch).logits, output.logits)
    assert next(iter(inspect.signature(model.forward).parameters)) == model.main_input_name
    assert (model.config.hidden_size, model.config.num_hidden_layers, model.config.num_attention_heads) == (32, 2, 2)
    with pytest.raises(ValueError, match="on the right"):
        model(**batch, decoder_attention_mask=(batch["labels"] != -100).flip(1))


def test_every_weight_trains_and_is_initialised_when_a_checkpoint_lacks_it(model, batch):
    model.train()(**batch).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []
    empty = LafForSimultaneousTranslation.from_pretrained(None, config=model.config, state_dict={})
    assert all(weight.isfinite().all() and weight.abs().max() <= 2 for weight in empty.parameters())


def test_a_model_without_marks_refuses_to_count_words(tokenizer):
    model = LafForSimultaneousTranslation(LafConfig(vocab_size=len(tokenizer), **toy.SHAPE))
    with pytest.warns(UserWarning, match="mark_words"):
        model(**toy.batch(SOURCES, TARGETS))
    batch = toy.batch(SOURCES) | {"max_new_tokens": 2}
    with pytest.raises(ValueError, match="mark_words"):
        model.eval().generate(**batch)
    assert model.generate(**batch, policy="full").shape == (2, 3)  # which counts nothing


def test_peft_trains_generates_and_loads_as_a_sequence_to_sequence_model(tmp_path, tokenizer):
    base = toy.model()
    model = get_peft_model(copy.deepcopy(base), LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules="all-linear"))
    examples = [tokenizer(source, text_target=target) for source, target in toy.pairs(8)]
    settings = {"use_cpu": True, "max_steps": 2, "learning_rate": 0.05, "gradient_checkpointing": True}
    arguments = Seq2SeqTrainingArguments(tmp_path, predict_with_generate=True, generation_max_length=6, **settings)
    trainer = Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(tokenizer, model), train_dataset=examples)
    trainer.train()
    batch = toy.batch(SOURCES, TARGETS)
    logits = model.eval()(**batch).logits
    assert not torch.allclose(logits, base(**batch).logits, atol=1e-2)
    torch.testing.assert_close(PeftModel.from_pretrained(base, tmp_path / "checkpoint-2")(**batch).logits, logits)
    trainer.compute_metrics = lambda _: {}
    expected = model.generate(input_ids=torch.tensor([examples[0]["input_ids"]]), max_length=6)[0].tolist()
    assert trainer.predict(examples).predictions[0].tolist()[: len(expected)] == expected


def test_peft_trains_the_output_matrix_as_the_embedding_and_not_as_a_layer(batch):
    for settings in ({"target_modules": ["output_layer"]}, {"modules_to_save": ["output_layer"]}):
        with pytest.raises(ValueError, match="would have no effect"):
            get_peft_model(toy.model(), LoraConfig(**{"target_modules": ["query"]} | settings))(**batch)
    model = get_peft_model(toy.model(), LoraConfig(target_modules=["query"], modules_to_save=["embed_tokens"]))
    model(**batch).loss.backward()
    assert model.get_input_embeddings().weight.grad.any(dim=1).all()  # also the rows of ids that the batch lacks


def test_an_added_token_counts_as_a_word(bundled):
    model, tokenizer = copy.deepcopy(bundled.model), copy.deepcopy(bundled.tokenizer)
    tokenizer.add_tokens(["Kubernetes", "Zörblax"])
    model.resize_token_embeddings(len(tokenizer))
    model.mark_words(tokenizer)
    source = "Ein Zörblax und Kubernetes laufen heute mit dem Hund über die Wiese."
    assert len(tokenizer) - 1 in tokenizer(source)["input_ids"]
    assert Translator(model, tokenizer).translate(source, wait_k=3, **originals.ALONE)[0].delays[:3] == [3, 4, 5]
