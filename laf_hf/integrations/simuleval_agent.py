"""A text-to-text agent for SimulEval 1.1, for any model and policy."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from simuleval.agents import TextToTextAgent
from simuleval.agents.actions import Action, ReadAction, WriteAction
from simuleval.utils import entrypoint

from laf_hf.policies.selection import named_policy, select_policy
from laf_hf.text.words import join_words
from laf_hf.translator import Translator


@entrypoint
class LafAgent(TextToTextAgent):
    """Run it with `simuleval --agent-class laf_hf.integrations.simuleval_agent.LafAgent`."""

    def __init__(self, args: Namespace) -> None:
        # Before the base constructor, which calls `reset`.
        policy = None if args.policy is None else named_policy(args.policy)
        pair = {"source_lang": args.source_lang, "target_lang": args.target_lang}
        self._serving = {name: getattr(args, name, None) for name in ("base_url", "served_model")}
        self._load = partial(Translator.from_pretrained, args.model, **pair, prompt=args.prompt, **self._serving)
        self.translator = self._load()
        self._policy = select_policy(self.translator.config, policy, args.wait_k, args.threshold)
        self._options: dict[str, Any] = {"repair": args.repair, "guards": args.guards, "num_beams": args.num_beams}
        self._options["glossary"] = self.translator.runtime.glossary(args.glossary)
        super().__init__(args)

    @staticmethod
    def add_args(parser: ArgumentParser) -> None:
        parser.add_argument("--model", help="a folder or a Hub id (default: the bundled German-English model)")
        parser.add_argument("--source-lang")
        parser.add_argument("--target-lang")
        parser.add_argument("--prompt")
        parser.add_argument("--base-url", help="a server that runs the model")
        parser.add_argument("--served-model")
        parser.add_argument("--policy", help="one of our names, or your own as module:Class")
        parser.add_argument("--wait-k", type=int)
        parser.add_argument("--threshold", type=float)
        parser.add_argument("--num-beams", type=int, default=1)
        parser.add_argument("--glossary")
        parser.add_argument("--no-repair", dest="repair", action="store_false")
        parser.add_argument("--no-guards", dest="guards", action="store_false")

    def to(self, device: str, *_: Any, fp16: bool = False, **__: Any) -> None:
        if self._serving["base_url"] is not None:
            return
        if fp16:  # a cast would not know which layers must stay in float32
            self.translator = self._load(dtype="float16")
        self.translator.model.to(device)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._stream = self.translator.stream(policy=self._policy, segmentation="manual", **self._options)
        self._pushed = 0

    def policy(self) -> Action:
        """SimulEval sends the next word after each action, so one WRITE must hold all that is ready."""
        source, finished = self.states.source, self.states.source_finished
        words = self._stream.push("".join(f" {word}" for word in source[self._pushed :]), final=finished)
        self._pushed = len(source)
        return WriteAction(join_words(words), finished) if words or finished else ReadAction()
