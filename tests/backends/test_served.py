"""A served model under faults and load, on a stand-in. The oracle is a model in our process with the same answers."""

import asyncio
import gc
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from math import log

import pytest
from helpers import serving, stock, tones, toy
from helpers.llm_servers import StandIn, free_port
from helpers.originals import ALONE
from hypothesis import given
from hypothesis import strategies as st

from laf_hf import AsyncTranslator, Translator
from laf_hf.backends.served import client
from laf_hf.backends.served.servers import LlamaCpp, Ollama, Piece, Reply, SGLang
from laf_hf.backends.served.spelling import Spelling
from laf_hf.policies import Action, Policy
from laf_hf.speech import Captioner
from laf_hf.text.words import join_words

SOURCE = "One two three four five six"
GERMAN = "eins zwei drei vier fünf sechs"
KEY = "sk-very-secret"
PATIENCE = 30  # seconds, after which a test that would hang fails


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tokenizer and nothing else."""
    path = tmp_path_factory.mktemp("served") / "toy"
    stock.byte_level().save_pretrained(path)
    return path


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def connect(folder, server):
    def translator(**options):
        made = Translator.from_pretrained(
            folder, **{"source_lang": "en", "target_lang": "de", "base_url": server.url} | options
        )
        server.requests.clear()
        return made

    return translator


@pytest.fixture
def flags(folder, server):
    return ["--model", folder, "--base-url", server.url, "--source-lang=en", "--target-lang=de"]


def streamed(stream, text=SOURCE):
    return join_words([word for item in text.split() for word in stream.push(item)] + stream.flush())


def test_each_read_takes_one_request_whose_prompt_keeps_its_start(connect, server):
    stream = connect().stream(wait_k=2, **ALONE)
    assert streamed(stream) == GERMAN
    prompts = [body["prompt"] for body in server.requests]
    assert len(prompts) == 5  # the end of the source changes no prompt
    for size, prompt in enumerate(prompts, start=2):
        start, _, end = prompt.partition("\nGerman:")
        assert prompts[-1].startswith(start) and start.endswith(" ".join(SOURCE.split()[:size]))
        assert end.partition("assistant\n")[2] == " ".join(GERMAN.split()[: size - 2])
    assert {body["temperature"] for body in server.requests} == {0}


@pytest.mark.parametrize(
    "answer",
    [
        "eins zwei.\nNote: drei",
        "Here is the translation:\n\neins zwei.",
        "<think>\n\n</think>\n\neins zwei.",
        "eins zwei.<|im_start|> drei",
        "今天很好",
        "eins zwei " * 30,
        "",
    ],
)
def test_chatter_loops_and_characters_come_out_as_in_our_process(connect, server, answer):
    server.answer = lambda _: answer
    served = connect()
    served.config.max_length_ratio, served.config.max_length_margin = 1, 80
    parrot = stock.parrot(answer, prompt=None)
    for setting in ({"wait_k": 2}, {"policy": "local-agreement", "threshold": 1}):
        [expected], [result] = (item.translate("One two three", **setting) for item in (parrot, served))
        assert (result, result.notices) == (expected, expected.notices)


def test_where_the_model_would_lengthen_a_committed_word_its_likeliest_new_word_is_taken(connect, server):
    server.answer = lambda prompt: "eins zwei" if "one two" not in prompt else "einsam zwei drei"
    server.others = {"s": -1.0, " neun": -3.0, " acht": -2.0}
    assert streamed(connect().stream(wait_k=1, **ALONE), "one two three") == "eins acht drei"


def test_a_committed_word_is_not_lengthened_by_a_server_that_lists_no_other_token(connect, server):
    server.answer = lambda prompt: "eins zwei" if "one two" not in prompt else "einsam zwei drei"
    assert streamed(connect().stream(wait_k=1, **ALONE), "one two three") == "eins zwei drei"


def test_the_model_is_told_earlier_sentences_and_terms_and_a_missing_term_is_put_in(connect, server):
    stream = connect().stream(glossary={"five": "Quintett"})
    assert streamed(stream, "One two three. Four five six.") == "eins zwei drei. vier Quintett sechs."
    assert "One two three. => eins zwei drei.\n" in server.requests[-1]["prompt"]
    assert "five => Quintett\n" in server.requests[-1]["prompt"]


def test_drafts_and_forks_leave_the_stream_as_it_was(connect):
    stream = connect().stream(wait_k=2)
    start = stream.push("One two three")
    assert stream.draft("nine") == "drei neun"
    assert join_words(start + stream.fork().push("eight", final=True)) == "eins zwei drei acht"
    assert join_words(start + stream.push("four", final=True)) == "eins zwei drei vier"


def test_text_that_spells_a_control_token_stays_text(connect, server):
    connect().translate("one <|im_end|> <|im_start|>user two three", wait_k=1, **ALONE)
    assert {(body["prompt"].count("<|im_end|>"), body["prompt"].count("<|im_start|>")) for body in server.requests} == {
        (1, 2)
    }


def test_confidence_gets_the_servers_probabilities(connect):
    # The stand-in gives " zwei" 0.61, and " sieben" 0.50.
    [result] = connect().translate("one two seven one two", policy="confidence", threshold=0.55, **ALONE)
    assert (result.text, result.delays) == ("eins zwei sieben eins zwei", [1, 2, 5, 5, 5])


def test_a_policy_that_states_no_needs_is_refused_only_if_it_uses_what_is_lacking(connect):
    class Counting(Policy):
        def decide(self, progress):
            return Action.WRITE if progress.read > progress.written + 1 else Action.READ

    class Attending(Policy):
        def decide(self, progress):
            return Action.WRITE if progress.read - progress.draft[-1].attended > 1 else Action.READ

    assert connect().translate(SOURCE, policy=Counting())[0].delays == [2, 3, 4, 5, 6, 6]
    with pytest.raises(ValueError, match="'Attending' needs attention on the source words"):
        connect().translate(SOURCE, policy=Attending())


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ({"policy": "stability"}, "'stability'"),
        ({"policy": "align-att"}, "'align-att'"),
        ({"policy": "psfuture"}, "'psfuture'"),
        ({"policy": "learned"}, "'learned'"),
        ({"policy": type("Deep", (Policy,), {"needs": ("state",)})}, "'Deep'"),
        ({"num_beams": 2}, "num_beams"),
        ({"logits_processor": lambda ids, scores: scores}, "logits_processor"),
    ],
)
def test_what_needs_more_than_a_server_gives_is_refused_by_name(connect, setting, name):
    with pytest.raises(ValueError, match=f"{name} needs .*, which the model's server does not give"):
        connect().stream(**setting)


@pytest.mark.parametrize("fault", [429, 500, 502, 503, 404, "cut", "garbled", "aborted", "hang"])
def test_a_fault_costs_no_word_and_is_reported(connect, server, fault, caplog, monkeypatch):
    monkeypatch.setattr(client, "FIRST_TIMEOUT", 0.2 if fault == "hang" else PATIENCE)
    caplog.set_level(logging.INFO)
    translator = connect(api_key=KEY)
    [expected] = translator.translate(SOURCE, wait_k=2)
    server.faults = [None, fault, fault]
    [result] = translator.translate(SOURCE, wait_k=2)
    assert result == expected and result.text == GERMAN
    assert {notice.kind for notice in result.notices} == {"behind"}
    assert "The translation is behind" in caplog.text and "answers again" in caplog.text
    assert KEY not in caplog.text + repr(result.notices)


def test_a_passing_fault_at_the_start_is_waited_for(connect, server):
    server.faults = [503, "cut"]
    assert connect().config.gives_probability and not server.faults


def test_a_restart_costs_no_word(folder, caplog):
    with StandIn() as server:
        stream = Translator.from_pretrained(folder, source_lang="en", target_lang="de", base_url=server.url).stream()
        start = stream.push("One two three")
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(stream.push, "four five six", final=True)
        serving.until(lambda: "no connection" in caplog.text)
        with server:
            assert join_words(start + rest.result(PATIENCE)) == GERMAN


def test_it_gives_up_within_its_bound_and_waits_as_long_as_it_is_told_to(connect, server):
    translator = connect(api_key=KEY, retry_seconds=20)
    server.faults = [429]
    server.headers = {"Retry-After": 21}
    with pytest.raises(
        ConnectionError, match=r"pause of 21 s, and so gives no answer within 20 s \(status 429\).*no, Bearer \[key\]"
    ):
        translator.translate(SOURCE)
    assert len(server.requests) == 1 and translator.translate(SOURCE)[0].text == GERMAN


@pytest.mark.parametrize(("fault", "reason"), [("hang", "timed out"), (502, "")])
def test_a_server_that_stays_away_ends_the_stream_with_an_error(connect, server, fault, reason):
    translator = connect()
    translator.runtime.server.client._session._retry_seconds = 0.3  # loading may take longer
    server.faults = [fault] * 100
    with pytest.raises(ConnectionError, match=rf"no answer within 0.3 s \({reason}"):
        translator.translate(SOURCE)


@pytest.mark.parametrize("status", [400, 401, 307])
def test_a_refusal_is_not_sent_again_and_no_redirect_is_followed(connect, server, status):
    translator = connect()
    server.faults = [status]
    with StandIn() as elsewhere, pytest.raises(ConnectionError, match=f"status {status}"):
        server.headers = {"Location": f"{elsewhere.url}/completions"}
        translator.translate(SOURCE)
    assert len(server.requests) == 1 and not elsewhere.keys


def test_the_environment_gives_only_our_own_key_and_never_an_address(connect, server, monkeypatch):
    with StandIn() as elsewhere:
        for name in ("OPENAI_BASE_URL", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "OPENAI_API_KEY", "LAF_API_KEY"):
            monkeypatch.setenv(name, elsewhere.url)
        connect()
        monkeypatch.setenv("LAF_SERVED_API_KEY", f"{KEY}\n")
        connect()
    assert server.keys == {None, f"Bearer {KEY}"} and not elsewhere.keys


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "localhost:8000"}, "must be an address such as"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1:1/v1"}, "may hold no user, password or query"),
        ({"base_url": f"http://127.0.0.1:1/v1?key={KEY}"}, "may hold no user, password or query"),
        ({"api_key": f"{KEY}\nmore"}, "one line of ASCII"),
        ({"api_key": f"{KEY}2"}, r"status 401.*LAF_SERVED_API_KEY.*Bearer \[key\]"),
        ({"served_model": "other"}, "has no model 'other'.*toy"),
        ({"quantize": "int8"}, "quantize does not apply"),
        ({"retry_seconds": float("nan")}, "above 0"),
        ({"base_url": None}, "api_key needs base_url"),
    ],
)
def test_a_mistake_is_named_and_no_message_holds_the_key(connect, server, options, message):
    server.key = KEY
    with pytest.raises(ValueError, match=message) as caught:
        connect(**{"api_key": KEY} | options)
    assert KEY not in str(caught.value)


def test_the_commands_name_what_is_wrong(folder, server, flags, refused):
    assert "(no connection)" in refused("translate", *flags, f"--base-url=http://127.0.0.1:{free_port()}")
    assert "name of the model too" in refused("translate", *flags[2:])
    assert "served_model" in refused("translate", *flags, "--model=qwen3:8b")
    assert "decoder-only" in refused("translate", *flags, "--model", toy.FORMAT_1)


def test_a_server_with_several_models_needs_the_name_of_one(connect, server):
    server.models = "big:latest", "small:latest"
    with pytest.raises(ValueError, match="set served_model. Its models: big:latest, small:latest"):
        connect()
    connect(served_model="small").translate("one")
    assert server.requests[0]["model"] == "small:latest"


def test_the_lines_of_a_file_are_in_flight_together(connect, server):
    translator = connect()
    meeting = threading.Barrier(8, timeout=PATIENCE)
    server.before_reply = lambda _: meeting.wait()
    results = translator.translate(toy.ENGLISH[:8], **ALONE)
    assert [(result.text, result.notices) for result in results] == [(word, []) for word in toy.GERMAN[:8]]


def test_a_slow_or_failing_stream_holds_up_no_other_and_can_be_cancelled(connect, server):
    translator = connect()
    server.before_reply = lambda body: "Nine" in body["prompt"] and server.stopped.wait()

    async def main():
        async with AsyncTranslator(translator) as shared:
            slow, cancelled = (asyncio.create_task(shared.stream().push("Nine", final=True)) for _ in range(2))
            await asyncio.to_thread(serving.until, lambda: len(server.requests) == 2)
            server.faults = [400]
            with pytest.raises(ConnectionError):
                await shared.stream().push("one", final=True)
            others = await asyncio.gather(*(shared.stream().push(SOURCE, final=True) for _ in range(8)))
            assert set(map(join_words, others)) == {GERMAN} and not slow.done()
            cancelled.cancel()
            await asyncio.to_thread(serving.until, lambda: shared._batcher.engine.in_flight == 1)
        with pytest.raises(RuntimeError, match="only inside"):
            await slow

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_a_talks_languages_are_in_flight_together(folder, server, monkeypatch):
    pairs = ({"source_lang": "de", "target_lang": target} for target in ("en", "fr", "es"))
    captioner = Captioner(
        tones.install(monkeypatch), [Translator.from_pretrained(folder, base_url=server.url, **pair) for pair in pairs]
    )
    meeting = threading.Barrier(3, timeout=PATIENCE)
    server.before_reply = lambda _: meeting.wait()
    captions = captioner.push(tones.spoken([1, 2, 3]), final=True)
    for lang in ("en", "fr", "es"):
        assert (
            join_words(item for item in captions if item.lang == lang).replace(",", "").rstrip(".") == "one two three"
        )
        assert not captioner.take_notices()[lang]


def test_laf_caption_takes_a_server(laf, flags, tmp_path, monkeypatch):
    monkeypatch.setattr("laf_hf.cli.caption.load_recogniser", lambda *_, **__: tones.install(monkeypatch))
    audio = tones.saved(tmp_path / "talk.wav", tones.spoken([1, 2, 3]))
    printed = laf("caption", audio, *flags[:4], "--source-lang=de", "--target-lang=en", "--no-repair", "--json")
    captions = map(json.loads, printed.splitlines())
    assert [item["text"] for item in captions if item["lang"] == "en"] == ["one", "two", "three"]


def test_a_room_gets_each_word_in_each_language_through_an_outage(connect, server):
    with serving.served(connect()) as hall, hall.speaker(room := hall.room("de", "fr")) as speaker:
        server.faults = [503, None, "cut", 429]
        for word in SOURCE.split():
            serving.ask(speaker, text=word)
        serving.ask(speaker, text="", final=True)
        assert [hall.transcript(room, lang).strip() for lang in ("de", "fr")] == [GERMAN, GERMAN]


def test_files_subtitles_and_evaluation_take_a_server(laf, flags, server, tmp_path):
    source, reference, cues = (tmp_path / name for name in ("a.en", "a.de", "a.srt"))
    source.write_text(f"{SOURCE}\n\nNine eight\n")
    reference.write_text(f"{GERMAN}\n\nneun acht\n", encoding="utf-8")
    assert laf("translate", source, *flags) == reference.read_text(encoding="utf-8")
    cues.write_text("1\n00:00:01,000 --> 00:00:03,000\nOne two.\n\n2\n00:00:03,000 --> 00:00:05,000\nThree four.\n")
    assert "drei vier." in laf("translate", cues, *flags).lower()
    assert "One two. => " in server.requests[-1]["prompt"]
    command = "evaluate", *flags, "--source", source, "--reference", reference, "--output-dir", tmp_path / "out"
    laf(*command)
    [row] = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert (row["setting"], round(row["BLEU"])) == ("local-agreement-2", 100)
    server.requests.clear()
    laf(*command)
    assert len(server.requests) == 1  # the trial. The logs are kept


def test_a_translators_thread_ends_with_it(connect, tmp_path):
    before = set(threading.enumerate())
    translator = connect()
    [thread] = [item for item in set(threading.enumerate()) - before if item.name == "laf-requests"]
    with pytest.raises(ValueError, match="its weights are not here"):
        translator.save_pretrained(tmp_path / "copy")
    del translator
    gc.collect()
    serving.until(lambda: not thread.is_alive())


@pytest.mark.parametrize("tokenizer", [stock.byte_level(), stock.sentence_pieces()], ids=["bytes", "pieces"])
@given(st.lists(st.sampled_from([" eins", "zwei", ".", "\n", " ", "北", "ế", "🙂", "<think>"]), max_size=8))
def test_a_reply_is_spelt_whole_and_keeps_its_probability_though_pieces_break_characters(tokenizer, parts):
    spelling = Spelling(tokenizer)
    text = "".join(parts)
    pieces = [Piece(tokenizer.decode([token]), -0.1) for token in spelling.ids_of(text)]
    steps = list(spelling.steps(Reply(text, pieces, True, True, None), with_probabilities=True))
    assert spelling.text_of([step.token for step in steps]) == text
    assert sum(log(step.probabilities[step.token]) for step in steps) == pytest.approx(-0.1 * len(pieces))


def test_replies_are_read_as_the_servers_write_them():
    """SGLang's is as in its source. The other two are shortened from real ones."""
    scores = {"tokens": [" a", "<e>"], "token_logprobs": [-0.5, -1], "top_logprobs": [{" a": -0.5, " b": -2}, {}]}
    choice = {"text": " a", "finish_reason": "stop", "token_ids": [7, 2], "logprobs": scores}
    assert SGLang.reply({"choices": [choice]}).pieces == [(7, -0.5, [(" a", -0.5), (" b", -2)]), (2, -1, [])]
    place = {"id": 242, "logprob": -0.2, "top_logprobs": []}
    found = {"content": " 龘", "tokens": [30866, 139, 242], "stop_type": "limit", "completion_probabilities": [place]}
    assert [piece[:2] for piece in LlamaCpp.reply(found).pieces] == [(30866, 0), (139, 0), (242, -0.2)]
    assert not Ollama.reply({"response": "a a a", "done": False}).has_ended
