#!/usr/bin/env bash
# Sets up what is missing, then runs the tests. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"

set_up test
cd "$root"
exec pytest --numprocesses 2 --dist worksteal "$@"
