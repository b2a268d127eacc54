#!/usr/bin/env bash
# Installs a wheel in a fresh environment, and uses it from outside the checkout.
set -euo pipefail
python=$1
wheel=$2
examples=$(cd "$(dirname "$0")/../../examples" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH

"$python" -m venv --without-pip fresh
"$python" -m pip --python fresh/bin/python install --quiet --no-index "$wheel"
cp "$examples/transformer/graph.json" model.json
cp "$examples/transformer/tp.json" spec.json

fresh/bin/spmd plan model.json --spec spec.json --train --validate --json >answer.json
fresh/bin/python - <<'PYTHON'
import json, pathlib, spmd

answer = json.loads(pathlib.Path("answer.json").read_text())
assert answer["ok"] and answer["bytes"] > 0, answer
assert spmd.plan("model.json", "spec.json", train=True).bytes == answer["bytes"]
package = pathlib.Path(spmd.__file__).parent
assert (package / "_core.pyi").exists()
# Abseil comes with the wheel, even though this machine has it too.
mapped = pathlib.Path("/proc/self/maps").read_text().splitlines()
assert all(str(package) in line for line in mapped if "libabsl" in line)
PYTHON
echo "ok: ${wheel##*/}"
