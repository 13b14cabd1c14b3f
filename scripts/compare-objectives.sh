#!/usr/bin/env bash
# Draws GRPO, DAPO and CISPO at 1, 4 and 16 mini-batches, over three seeds of toygpt's
# built-in task, into FOLDER/curves.png. Run it again to finish what was interrupted.
#
#	scripts/compare-objectives.sh FOLDER [more flags for toygpt]
#
# TOYGPT names a binary to use, and JOBS the number of runs at a time.
set -euo pipefail
out=${1:?want a folder for the runs}
shift
if [ -z "${TOYGPT:-}" ]; then
	mkdir -p "$out"
	TOYGPT=$(cd "$out" && pwd)/toygpt
	go build -C "$(dirname "$0")/.." -o "$TOYGPT" ./examples/toygpt
fi

for seed in 1 2 3; do
	for parts in 1 4 16; do
		for objective in grpo dapo cispo; do
			printf '%s\0' -objective $objective -mini-batches $parts -seed $seed \
				-out "$out/$(printf %02d $parts)-$objective-$seed"
		done
	done
done | GOMAXPROCS=1 xargs -0 -n 8 -P "${JOBS:-$(getconf _NPROCESSORS_ONLN)}" \
	"$TOYGPT" -prompts 128 -updates 1 -steps 60 -eval-every 10 -resume "$@"
"$TOYGPT" plot -out "$out/curves.png" "$out"
