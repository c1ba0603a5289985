#!/usr/bin/env bash
# Splits a GPU 30/70, in memory and in time, between two copies of busy.cu. `make demo` builds what it needs.
# Usage: examples/split.sh [DEVICE [BUILD]]    (DEVICE is a GPU's number, 0 by default, or sim)
set -euo pipefail
device=${1:-0}
build=${2:-$(dirname "$0")/../build}
gpumux=$build/bin/gpumux
busy=("$build/examples/busy")
[[ -x $gpumux && -x ${busy[0]} ]] || { echo "$build lacks gpumux or the examples; run \`make demo\`" >&2 && exit 1; }
if [[ $device == sim* ]]; then
  echo "The device is simulated, so these are not a GPU's speeds."
  echo "It computes on the CPU, whose other work blurs the split."
  busy+=(50)
fi

folder=$(mktemp -d)
export GPUMUX_SERVER=unix:$folder/socket
"$gpumux" serve --listen "$GPUMUX_SERVER" --device "$device" --budget 4GiB 2>"$folder/log" &
server=$!
trap 'kill -INT $server 2>/dev/null || true; wait; rm -rf "$folder"' EXIT
until grep -qs "listening on" "$folder/log"; do
  if ! kill -0 $server 2>/dev/null || ((SECONDS > 60)); then
    cat "$folder/log" >&2
    echo "The server did not start. Without a GPU, try: $0 sim" >&2
    exit 1
  fi
  sleep 0.05
done

alone=$("$gpumux" run -- "${busy[@]}")
echo "Alone:                   $alone"

"$gpumux" run --memory 30% --share 30 -- "${busy[@]}" >"$folder/30" &
small=$!
"$gpumux" run --memory 70% --share 70 -- "${busy[@]}" >"$folder/70"
wait $small

read -r _ _ _ _ whole _ <<<"$alone"
for part in 30 70; do
  read -r _ _ _ _ speed _ <"$folder/$part"
  echo "--memory $part% --share $part: $(<"$folder/$part"), $(((100 * speed + whole / 2) / whole))% of its speed alone"
done
