"""Feed German to the bundled model at speaking pace, and show each English word when it is committed."""

import time

from laf_hf import Translator

SENTENCES = [
    "Ein kleiner Junge in einem roten Hemd spielt mit seinem Hund im Park.",
    "Ich weiß nicht, warum der Zug heute so spät ist.",
    "zwei frauen sitzen auf einer bank und lesen ein buch",
]
SECONDS_PER_WORD = 0.3


def main() -> None:
    stream = Translator.from_pretrained().stream(wait_k=3)
    print(f"{'heard':<12} committed (wait-3)")
    for sentence in SENTENCES:
        print()
        words = sentence.split()
        for count, word in enumerate(words, start=1):
            time.sleep(SECONDS_PER_WORD)
            committed = stream.push(word, final=count == len(words))
            print(f"{word:<12}", *(item.text for item in committed), flush=True)


if __name__ == "__main__":
    main()
