#!/usr/bin/env bash
# Sets up what is missing, then runs the tests. Arguments go to pytest.
# With --quick first, it runs a subset that starts no Triton and loads no weights.
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"

set_up test
cd "$root"
if [ "${1:-}" = --quick ]; then
  shift
  options=(--dist loadgroup -m "not slow" tests/core tests/chat tests/serving)
else
  options=(--dist worksteal --durations 20)
fi
exec pytest --numprocesses 2 "${options[@]}" "$@"
