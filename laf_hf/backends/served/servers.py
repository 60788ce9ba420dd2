"""How each kind of server is asked to continue a prompt greedily, and how to tell which kind one is."""

import json
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from laf_hf.backends.served.client import Client, Outcome, Refused
from laf_hf.errors import InputError

_MOST_LISTED = 10


class Request(NamedTuple):
    """A prompt, as ids if the server takes those.

    Args:
        end_ids, stop_texts: The tokens and the texts that end the answer. The first text matters most.
        not_first: Tokens with which the answer should not begin. Only some servers can be told.
    """

    prompt: list[int] | str
    max_tokens: int
    end_ids: Sequence[int] = ()
    stop_texts: Sequence[str] = ()
    with_probabilities: bool = False
    not_first: Collection[int] = ()


class Piece(NamedTuple):
    """A token's id or its text, its log-probability, and the likeliest tokens for its place with theirs."""

    token: int | str
    log_probability: float = 0.0
    likeliest: Sequence[tuple[int | str, float]] = ()


class Reply(NamedTuple):
    """`pieces` are the answer's tokens, as far as the server tells them. With `has_ended` False, it was cut off."""

    text: str
    pieces: list[Piece]
    has_ended: bool
    has_probabilities: bool
    prompt_tokens: int | None


class Server:
    """Any that has OpenAI's completions route, and applies no template there.

    Attributes:
        model: The server's name for the model.
        is_guess: That is not the name that the caller gave, but the server has no other model.
        positions: The most tokens in a prompt and its answer, if the server says.
        parallel: How many lines of a file are worth having in flight.
        takes_not_first: It follows `Request.not_first`.
        decodes_answer_alone: So a SentencePiece tokenizer drops the answer's first space.
    """

    name = "an OpenAI-compatible server"
    route = "/v1/completions"
    takes_ids = takes_not_first = decodes_answer_alone = False
    parallel = 16
    likeliest = 5

    def __init__(self, client: Client, card: dict[str, Any], is_guess: bool = False) -> None:
        self.is_guess = is_guess
        self.client = client
        self.model: str = card["id"]
        self.positions: int | None = card.get("max_model_len") or (card.get("meta") or {}).get("n_ctx")

    def send(self, request: Request) -> Future[Outcome[Reply]]:
        return self.client.send(self.route, self.body(request), self.reply)

    def fetch(self, request: Request) -> Reply:
        return self.client.fetch(self.route, self.body(request), self.reply)

    def body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "prompt": request.prompt, "max_tokens": request.max_tokens}
        body |= {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0}
        body |= {"stop": request.stop_texts[:4]} if request.stop_texts else {}
        return body | ({"logprobs": self.likeliest} if request.with_probabilities else {})

    @staticmethod
    def reply(found: Any) -> Reply:
        choice = found["choices"][0]
        if choice["finish_reason"] in (None, "abort", "error") or not isinstance(choice["text"], str):
            raise ConnectionAbortedError("the server gave the request up")
        scores = choice.get("logprobs") or {}
        chosen = scores.get("token_logprobs") or []
        tokens = choice.get("token_ids") or [_id_or_text(token) for token in scores.get("tokens") or ()]
        likeliest = [
            [(_id_or_text(token), float(value)) for token, value in (place or {}).items()]
            for place in scores.get("top_logprobs") or [None] * len(chosen)
        ]
        pieces = list(map(Piece, tokens, map(float, chosen), likeliest) if chosen else map(Piece, tokens))
        prompt_tokens = (found.get("usage") or {}).get("prompt_tokens")
        return Reply(choice["text"], pieces, choice["finish_reason"] != "length", bool(chosen), prompt_tokens)


class SGLang(Server):
    name = "SGLang"
    takes_ids = True
    parallel = 64
    likeliest = 20

    def body(self, request: Request) -> dict[str, Any]:
        # It takes what the request leaves out from the model's generation config.
        options = {"repetition_penalty": 1, "stop_token_ids": request.end_ids, "return_token_ids": True}
        return super().body(request) | options


class VLLM(SGLang):
    name = "vLLM"

    def body(self, request: Request) -> dict[str, Any]:
        return super().body(request) | {"return_tokens_as_token_ids": True}


class TransformersServe(Server):
    """It refuses a field that it does not know, and gives no log-probabilities."""

    name = "transformers serve"
    takes_not_first = decodes_answer_alone = True

    def body(self, request: Request) -> dict[str, Any]:
        # What is not set here comes from the model's generation config.
        settings: dict[str, Any] = {"num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        settings |= {"eos_token_id": request.end_ids} if request.end_ids else {}
        settings |= {"begin_suppress_tokens": list(request.not_first)} if request.not_first else {}
        # It would search the whole vocabulary for each set of stop texts, so line breaks come as `end_ids`.
        body = {"model": self.model, "prompt": request.prompt, "max_tokens": request.max_tokens, "temperature": 0}
        return body | {"generation_config": json.dumps(settings, separators=(",", ":"))}


class LlamaCpp(Server):
    name = "llama.cpp"
    route = "/completion"
    takes_ids = True
    parallel = 4  # its default number of slots. More lines would push each other out of the cache
    likeliest = 20
    _FIELDS = ("content", "tokens", "stop_type", "completion_probabilities", "tokens_evaluated")

    def body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.model, "prompt": request.prompt, "n_predict": request.max_tokens}
        body |= {"samplers": ["top_k"], "top_k": 1, "temperature": 0, "mirostat": 0, "ignore_eos": False}
        body |= {"n_probs": self.likeliest * request.with_probabilities, "post_sampling_probs": False}
        return body | {
            "stop": request.stop_texts,
            "cache_prompt": True,
            "return_tokens": True,
            "response_fields": self._FIELDS,
        }

    @staticmethod
    def reply(found: Any) -> Reply:
        # A token that ends inside a character has no probabilities.
        scored: list[Any] = list(reversed(found.get("completion_probabilities") or ()))
        has_probabilities = bool(scored)
        pieces = []
        for token in found["tokens"]:
            if scored and scored[-1]["id"] == token:
                place = scored.pop()
                likeliest = [(other["id"], float(other["logprob"])) for other in place["top_logprobs"]]
                pieces.append(Piece(token, float(place["logprob"]), likeliest))
            else:
                pieces.append(Piece(token))
        has_ended = found["stop_type"] != "limit"
        return Reply(found["content"], pieces, has_ended, has_probabilities, found.get("tokens_evaluated"))


class Ollama(Server):
    """Its `/v1/completions` would put the prompt into the chat template a second time."""

    name = "Ollama"
    route = "/api/generate"
    parallel = 2  # by default it takes one request at a time
    likeliest = 20

    def body(self, request: Request) -> dict[str, Any]:
        options = {"num_predict": request.max_tokens, "stop": request.stop_texts, "temperature": 0, "top_k": 1}
        options |= {"repeat_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0}
        body = {"model": self.model, "prompt": request.prompt, "raw": True, "stream": False, "options": options}
        return body | ({"logprobs": True, "top_logprobs": self.likeliest} if request.with_probabilities else {})

    @staticmethod
    def reply(found: Any) -> Reply:
        pieces = [
            Piece(
                place["token"],
                float(place["logprob"]),
                [(other["token"], float(other["logprob"])) for other in place.get("top_logprobs") or ()],
            )
            for place in found.get("logprobs") or ()
        ]
        # It breaks off an answer that repeats one token, and gives no reason.
        if not (reason := found.get("done_reason")) and not found["response"]:
            raise ConnectionAbortedError("the server gave the request up")
        return Reply(found["response"], pieces, reason == "stop", bool(pieces), found.get("prompt_eval_count"))


_BY_OWNER = {"vllm": VLLM, "sglang": SGLang, "llamacpp": LlamaCpp, "library": Ollama}


def find_server(client: Client, name: str, served_model: str | None) -> Server:
    """The server at the client's address, for the model that it calls `served_model`, or else `name`."""
    try:
        cards = client.fetch("/v1/models", None, lambda found: {card["id"]: card for card in found["data"] or ()})
    except Refused as refusal:
        if refusal.status in (401, 403):
            raise InputError(str(refusal)) from None
        raise
    owners = {card.get("owned_by") for card in cards.values()}
    kind = next((_BY_OWNER[owner] for owner in owners if owner in _BY_OWNER), None) or _by_routes(client)
    wanted = served_model or name
    same = [key for key in cards if key.lower().removesuffix(":latest") == wanted.lower().removesuffix(":latest")]
    if same:
        return kind(client, cards.get(wanted) or cards[same[0]])
    if kind is TransformersServe:  # unless it was started with one model, it loads any that is asked for
        with suppress(Refused):
            (server := kind(client, {"id": wanted})).fetch(Request("a", 1))
            return server
    if served_model is None and len(cards) == 1:
        return kind(client, next(iter(cards.values())), is_guess=True)
    listed = ", ".join(list(cards)[:_MOST_LISTED]) or "none"
    raise InputError(f"the server at {client.root} has no model {wanted!r}: set served_model. Its models: {listed}")


def _by_routes(client: Client) -> type[Server]:
    """These two name a model's publisher as its owner, so a route of their own must show them."""
    with suppress(Refused):
        client.fetch("/api/tags", None, lambda found: found["models"])
        return Ollama
    try:
        client.fetch("/load_model", None, dict)
    except Refused as refusal:
        if refusal.status == 405:  # the route is there, and takes only POST
            return TransformersServe
    return Server


def _id_or_text(token: str) -> int | str:
    return int(token.removeprefix("token_id:")) if token.startswith("token_id:") else token
