#!/usr/bin/env bash
# Seeds a fuzz target from examples/ and runs it. Its corpus and its findings stay in BUILD/fuzz.
# usage: run.sh BUILD TARGET SECONDS [LIBFUZZER_OPTIONS...]
set -euo pipefail
shopt -s nullglob
build=$1 target=$2 seconds=$3
corpus=$build/fuzz/$target

add_files() { for file; do cp "$file" "$corpus/seed-$((++seeds))"; done; }
add_lines() { while IFS= read -r line; do printf '%s' "$line" >"$corpus/seed-$((++seeds))"; done; }

seed_layout() {
  local mesh=dp=2,tp=4,pp=2,ep=2,x=2,y=2
  add_lines < <(grep -rhoE '\w*\[[^][" ]*@[^][" ]*\](\+\w+\([a-z,]*\))?' examples docs | sort -u |
    sed "s/^/$mesh /")
}
seed_requests() {
  add_files examples/cross_entropy.json
  add_lines < <(cat examples/*.jsonl && sed -n '1~15p' bench/reshards.jsonl)
}
seed_rules() { add_files examples/{my_ops,wrong_claim}.json rule_specs/{products,scans,sorts}.json; }
seed_graph() { add_files examples/*/graph.json; }
seed_spec() { add_files $(ls examples/*/*.json | grep -v graph.json); }
seed_plan() {
  "$build/bin/spmd" plan examples/loop/graph.json --spec examples/loop/dp_tp.json \
    --save "$corpus/seed-loop" >/dev/null
  "$build/bin/spmd" plan examples/written/graph.json --spec examples/written/tp.json --train \
    --save "$corpus/seed-written" >/dev/null
}
seed_archive() { add_files $(find examples tests -name '*.pt2' -size -64k); }

if ! declare -F "seed_$target" >/dev/null; then
  echo "there is no fuzz target $target; docs/testing.md lists them" >&2
  exit 2
fi
mkdir -p "$corpus"
seeds=0
(cd "$(dirname "$0")/../.." && "seed_$target")
SPMD_FUZZ_TARGET=$target exec "$build/bin/spmd-fuzz" "$corpus" -max_total_time="$seconds" \
  -timeout=20 -artifact_prefix="$corpus-" -print_final_stats=1 "${@:4}"
