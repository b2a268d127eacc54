#!/usr/bin/env bash
# Tries `spmd plan` with the program that $1 names, from the project's root. With a back end as $2,
# it only validates the examples there.
source "$(dirname "$0")/expect.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
backend=${2:-cpu}
[[ $backend == cpu || -x $spmd-worker-$backend ]] || exit 77

for spec in examples/{transformer,moe,loop,written}/*.json; do
  graph=$(dirname "$spec")/graph.json
  [[ $spec != "$graph" ]] || continue
  train=(--train)
  [[ $spec != */loop/* ]] || train=()
  expect 0 '"ok":true,"backend":"'"$backend" plan "$graph" --spec "$spec" "${train[@]}" --validate \
    --backend "$backend" --json
done
[[ $backend == cpu ]] || exit $failed

moe=(plan examples/moe/graph.json --spec examples/moe/ep.json --train)
expect 0 'layers.*.mlp.up' plan examples/transformer/graph.json
expect 0 'all_to_all over ep' "${moe[@]}" --save "$scratch/plan.json"
expect 0 'ok: run whole on 4 cpu devices' validate "$scratch/plan.json"
expect 0 'piece by piece' validate "$scratch/plan.json" --piecewise
expect 1 MISMATCH validate <(sed 's/"all_reduce"/"slice"/' "$scratch/plan.json")
expect 2 'not valid JSON' validate <(head -c 2000 "$scratch/plan.json")
expect 2 'conflict' "${moe[@]}" --strict
expect 2 '--spec: is missing' plan examples/moe/graph.json --train
expect 2 'requires --validate' "${moe[@]}" --backend mpi
expect 2 'are for a saved plan' validate examples/mlp.jsonl --whole
expect 2 'add --auto' "${moe[@]}" --time-limit 1
expect 2 'this is not a graph' plan examples/moe/ep.json
expect 2 'cannot read examples' plan examples
expect 2 'cannot write' "${moe[@]}" --report "$scratch/missing/plan.html"
expect 2 'named twice' "${moe[@]}" --save "$scratch/a" --report "$scratch/a"

# A search shows its runners-up, and the spec that it saves gives the same costs.
search=(plan examples/moe/graph.json --train)
expect 0 'Meshes that fit' "${search[@]}" --devices 4 --node-size 2 --save-spec "$scratch/found.json"
costs=$("$spmd" "${search[@]}" --devices 4 --node-size 2 | grep -A2 '^Traffic  ')
expect 0 "${costs:?}" "${search[@]}" --spec "$scratch/found.json"
expect 0 '"lower_bound_seconds":' "${moe[@]}" --auto --time-limit 5 --json

# With weights of 0, the output is the bias, and a step of SGD takes 0.001 * 2 * 2 / 32 from it.
echo '{"up": 0, "bias": 2}' >"$scratch/inputs.json"
expect 0 'ok: ' plan examples/written/graph.json --spec examples/written/tp.json --train --validate \
  --inputs "$scratch/inputs.json" --outputs "$scratch/outputs.json"
for text in '"loss":.*\[4\]' '"bias.grad":.*\[0.125,0.125,' '"bias.next":.*\[1.99987'; do
  grep -q "$text" "$scratch/outputs.json" || fail "the outputs lack $text"
done

# A file that cannot be written whole leaves the earlier one, and nothing beside it.
mkdir "$scratch/full"
echo earlier >"$scratch/full/plan.json"
(
  ulimit -f 1
  expect 2 'cannot write' "${moe[@]}" --save "$scratch/full/plan.json"
  exit $failed
) || failed=1
[[ $(cat "$scratch"/full/*) == earlier ]] || fail "a failed write harmed the earlier file"

# Standard output is written to as it is, even where it goes to a file.
echo earlier >"$scratch/log"
"$spmd" "${moe[@]}" --save /dev/stdout >>"$scratch/log"
[[ $(<"$scratch/log") == earlier*spmd_plan*Traffic* ]] || fail "saving to standard output lost text"

exit $failed
