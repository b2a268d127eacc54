# What the tests of the command line share. They are given the program as $1.
set -u
spmd=$1
failed=0

fail() {
  echo "FAILED: $*"
  failed=1
}

# expect STATUS TEXT ARGS...: the program exits with STATUS, and has printed TEXT.
expect() {
  local printed status
  printed=$("$spmd" "${@:3}" 2>&1 </dev/null)
  status=$?
  [[ $status == "$1" && $printed == *"$2"* ]] || fail "spmd ${*:3} exited with $status: $printed"
}
