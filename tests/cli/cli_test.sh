#!/usr/bin/env bash
# Tries the program that $1 names, from the project's root.
source "$(dirname "$0")/expect.sh"

expect 0 'f32[64@dp,48@tp]' infer matmul 'f32[64@dp,32]' '[32,48@tp]' --mesh dp=2,tp=4
expect 0 'f32[8]+sum(0)' infer sum '[8,4@0]' 'axis=[-1]' --mesh 2
expect 0 'ok: ' validate add '[8@0,4]' '[4]' to '[8@0,4]' --grad --mesh 2
expect 0 'ok: ' validate examples/cross_entropy.json
expect 0 '"ok":true' validate examples/mlp.jsonl --json
expect 0 'ok: ' validate '[4,4@0]+min(1,2)' '[4,4@2]+min(0,1)' --mesh 2x2x2
expect 0 'signature' ops matmul
expect 0 'f32[8@tp,6]' strategies row_dot --rules examples/my_ops.json
expect 0 'wrong 0, missed 0' check row_dot --rules examples/my_ops.json
expect 1 'row_dot: WRONG' check row_dot --rules <(sed 's/"sum"/"max"/' examples/my_ops.json)
expect 2 'ops.row_dot.factors.k: unknown role' ops --rules <(sed 's/"sum"/"total"/' examples/my_ops.json)
expect 1 'MISMATCH' validate examples/wrong_claim.json
expect 1 'MISMATCH' validate mean '[3@x,4]' to '[]+avg(x)' --mesh x=2 --claim
expect 2 'Subcommands'
expect 2 'no request' infer -
expect 2 'cannot open' infer examples/missing.json
expect 2 'cannot be read' infer examples
expect 2 'needs a mesh' infer relu '[8]'
expect 2 '--fast' infer - --fast
expect 2 'backend' validate examples/mlp.jsonl --backend tpu

# Each line is answered while the input is still open.
coproc "$spmd" infer - --json
for size in 8 16; do
  echo '{"op": "relu", "mesh": "2", "inputs": ["['$size'@0]"]}' >&"${COPROC[1]}"
  read -r -t 30 answer <&"${COPROC[0]}"
  [[ $answer == *"[$size]"* ]] || fail "no answer to a line while the input is open"
done

if [[ -e /dev/full ]] && "$spmd" --help >/dev/full 2>/dev/null; then fail "lost help passed"; fi
expect 0 '+max(a)' infer relu '[4]+kRedMax(a)' --mesh a=2
if [[ -e /dev/full ]] && "$spmd" ops >/dev/full 2>/dev/null; then fail "a full disk passed"; fi

exit $failed
