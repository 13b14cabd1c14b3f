#!/usr/bin/env bash
# Makes a tokenizer and a model from nothing, teaches the model to chat about sums, and talks to it.
#
#	scripts/text-to-chat.sh FOLDER [TEXT...]
#
# TEXT is files or folders to pretrain on, beside some generated sentences. Run it again to finish
# what was interrupted. TOYGPT names a binary to use, SIZE is that of the vocabulary, and
# PRETRAIN, SFT and RL hold more flags for those stages.
set -euo pipefail
out=${1:?want a folder for the results}
shift
mkdir -p "$out"
if [ -z "${TOYGPT:-}" ]; then
	TOYGPT=$(cd "$out" && pwd)/toygpt
	go build -C "$(dirname "$0")/.." -o "$TOYGPT" ./examples/toygpt
fi

# sums prints a format for each pair of numbers up to 20 whose place in a fixed order is in a range.
sums() {
	for ((i = $1; i < $2; i++)); do
		local pair=$((i * 101 % 441))
		local a=$((pair / 21)) b=$((pair % 21))
		local line=${3//@a/$a}
		line=${line//@b/$b}
		printf '%s\n' "${line//@c/$((a + b))}"
	done
}

# generate writes a file only if there is none, so that nothing of the user's is lost.
generate() {
	[ -e "$out/$1" ] && return
	local draft
	draft=$(mktemp "$out/draft.XXXXXX")
	sums "${@:2}" >"$draft"
	mv "$draft" "$out/$1"
}

# No stage sees the first 40 sums, which are the test.
question='{"role": "user", "content": "What is @a plus @b?"}'
generate test.jsonl 0 40 "{\"messages\": [$question], \"answer\": @c}"
generate tasks.jsonl 40 441 "{\"messages\": [$question], \"answer\": @c}"
generate chats.jsonl 40 441 "{\"messages\": [$question, {\"role\": \"assistant\", \"content\": \"@a plus @b is @c.\"}]}"
generate stories.jsonl 40 441 \
	'{"text": "A farmer has @a sheep and buys @b more. What does she have now? @a plus @b is @c."}'

if [ ! -e "$out/tokenizer/tokenizer.json" ]; then
	"$TOYGPT" vocabulary -size "${SIZE:-$(($# ? 1024 : 300))}" -out "$out/tokenizer" "$@" "$out/stories.jsonl"
fi
read -ra pretrain <<<"${PRETRAIN:-}"
read -ra sft <<<"${SFT:-}"
read -ra rl <<<"${RL:-}"
"$TOYGPT" pretrain -resume -out "$out/base" -tokenizer "$out/tokenizer" -family nanochat \
	-layers 2 -steps 600 "${pretrain[@]}" "$@" "$out/stories.jsonl"
# sft is short, so that reinforcement learning has something left to teach.
judged=(-reward final-answer -max-tokens 16 -eval "$out/test.jsonl")
"$TOYGPT" sft -resume -out "$out/taught" -model "$out/base" "${judged[@]}" -steps 60 -batch 16 \
	"${sft[@]}" "$out/chats.jsonl"
"$TOYGPT" rl -resume -out "$out/chat" -model "$out/taught" "${judged[@]}" -steps 150 "${rl[@]}" "$out/tasks.jsonl"

echo "What is 4 plus 17?" | "$TOYGPT" chat -model "$out/chat" -temperature 0
echo "To go on talking: $TOYGPT chat -model $out/chat" >&2
