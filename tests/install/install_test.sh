#!/usr/bin/env bash
# Installs a finished build, and uses it from a project outside the checkout.
# usage: install_test.sh CHECKOUT BUILD
set -euo pipefail
checkout=$1 build=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$checkout/tests/install/consumer" .

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

# The package must work wherever it is moved.
cmake --install "$build" --prefix staged >/dev/null
mv staged prefix
! grep -rqF -e "$checkout/" -e "$build/" --include='*.cmake' prefix || fail "the package names the checkout"
prefix/bin/spmd infer relu 'f32[8@x]' --mesh x=2 | grep -F 'f32[8@x]' >/dev/null || fail "spmd does not run"

without() { printf -- '-DCMAKE_DISABLE_FIND_PACKAGE_%s=ON\n' "$@"; }
mapfile -t bare < <(without CLI11 Eigen3 cereal GTest rapidcheck benchmark MPI)

cmake -S consumer -B found --no-warn-unused-cli -DCMAKE_PREFIX_PATH="$work/prefix" "${bare[@]}" \
  $(without nlohmann_json ZLIB) >/dev/null
cmake --build found
[[ $(found/consumer) == 'f32[64,48]+sum(tp) all_reduce' ]] || fail "the consumer's answer is wrong"
cmake found -DMORE_COMPONENTS=frontend -DCMAKE_DISABLE_FIND_PACKAGE_ZLIB=OFF >/dev/null
! cmake found -DMORE_COMPONENTS=nothing &>refusal || fail "an unknown component is found"
grep -q 'spmd::nothing' refusal || fail "an unknown component is not named"

# Building the libraries a second time would take minutes, so this only configures.
cmake -S consumer -B nested --no-warn-unused-cli -DSPMD_CHECKOUT="$checkout" "${bare[@]}" >/dev/null
ctest --test-dir nested --show-only | grep 'Total Tests: 0' >/dev/null || fail "add_subdirectory adds tests"
