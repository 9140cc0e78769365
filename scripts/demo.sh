#!/usr/bin/env bash
# Sets up what is missing, then plays recorded replies: scripts/demo.sh [flags of `thinksplit demo`]
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
quiet_seconds=4

set_up serve
exec thinksplit demo "$@"
