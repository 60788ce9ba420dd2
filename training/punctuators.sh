#!/usr/bin/env bash
# Trains a bundled punctuator: training/punctuators.sh DATA en|de. model_cards/punctuators.md names the data.
set -euo pipefail
data=$1 language=$2 text=$(mktemp -d)
trap 'rm -r "$text"' EXIT

detokenise() { sed -E "s/&apos;/'/g; s/&quot;/\"/g; s/_/ /g; s/ (n't|'s|'re|'ve|'ll|'d|'m|'t)\b/\1/g; s/ ([.,?!:;])/\1/g"; }
detokenise < "$data/iwslt14/valid.$language" > "$text/talks"
# Talks are the only speech here, so they are given several times.
sources=("$text/talks" "$text/talks" "$text/talks" "$data/wmt-news/train.$language" "$data/europarl/train.$language")

if [ "$language" = en ]; then
    detokenise < "$data/evbnews/train.en" > "$text/news"
    sources+=("$text/news" "$text/talks" "$data"/iwslt15-en-vi/raw_tst2012.en{,,,})
    shape=(--base sentence-transformers/all-MiniLM-L6-v2 --layers 6 --vocab-size 14000 --max-steps 3500)
else
    awk 'NF > 5' "$data/tatoeba/train.de" | shuf -n 30000 --random-source "$text/talks" > "$text/everyday"
    sources+=("$text/everyday")
    shape=(--layers 3 --vocab-size 8000 --max-steps 3000)
fi
laf train-punctuator --source "${sources[@]}" --source-lang "$language" "${shape[@]}" \
    --output-dir "laf_hf/bundled/punctuators/$language" --overwrite "${@:3}"
