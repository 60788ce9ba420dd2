"""A vocabulary that marks the *end* of each word, so a finished word is known without a look at the next."""

from collections.abc import Iterable
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from laf_hf.text.scripts import UNSPACED

PAD, START, EOS = "<pad>", "<s>", "</s>"
_UNKNOWN_WORD = "<unk>Ġ"  # an ordinary word, so that it is written, and counts against BLEU and for lag
MIN_VOCAB_SIZE = 256 + 3
_WHITESPACE = r"[\s\x1c-\x1f]+"  # what str.split() splits on
# Punctuation stays apart from letters, or "dog," and "dog." would each take a place in the vocabulary.
_PIECE = r"\t|[\p{L}\p{M}]+ ?|\p{N} ?|[^\p{L}\p{M}\p{N} ]+ ?"
# Each character of an unspaced script ends a word. A real space beside one is a tab at the start of the next word.
_BESIDE_UNSPACED = f"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])"
_BETWEEN_CHARACTERS = rf"(?:(?<=[^ \t])(?=[{UNSPACED}])|(?<=[{UNSPACED}])(?=[^ ]))(?!\p{{M}})"


def train_tokenizer(
    texts: Iterable[str], vocab_size: int, show_progress: bool = False, min_word_count: int | None = None
) -> PreTrainedTokenizerBase:
    """Learn at most `vocab_size` tokens for both languages: byte-level BPE, or words seen `min_word_count` times."""
    tokenizer = Tokenizer(models.WordLevel() if min_word_count else models.BPE())
    split = [] if min_word_count else [(_BESIDE_UNSPACED, " \t"), (_BETWEEN_CHARACTERS, " ")]
    rejoin = [] if min_word_count else [(_BESIDE_UNSPACED, ""), (" ?\t", " ")]
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Replace(Regex(_WHITESPACE), " "),
            normalizers.Strip(),
            *(normalizers.Replace(Regex(old), new) for old, new in split),
            normalizers.Replace(Regex(r"(?<=[^ ])\z"), " "),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex("[^ ]+ " if min_word_count else _PIECE), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.ByteLevel(), *(decoders.Replace(Regex(old), new) for old, new in [*rejoin, (r" \z", "")])]
    )
    options: dict[str, Any] = {"special_tokens": [PAD, START, EOS], "show_progress": show_progress}
    if min_word_count:
        by_word = trainers.WordLevelTrainer(vocab_size=vocab_size - 1, min_frequency=min_word_count, **options)
        tokenizer.train_from_iterator(texts, by_word)
        vocabulary = tokenizer.get_vocab()
        vocabulary.setdefault(_UNKNOWN_WORD, len(vocabulary))
        tokenizer.model = models.WordLevel(vocabulary, _UNKNOWN_WORD)
    else:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        by_pair = trainers.BpeTrainer(vocab_size=vocab_size, min_frequency=2, initial_alphabet=alphabet, **options)
        tokenizer.train_from_iterator(texts, by_pair)
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"$A {EOS}", special_tokens=[(EOS, tokenizer.token_to_id(EOS))]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=PAD,
        bos_token=START,
        eos_token=EOS,
        split_special_tokens=True,
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
    )
