#!/usr/bin/env bash
# Sets up what is missing, then serves: scripts/serve.sh MODEL [flags of `thinksplit serve`]
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"

if [ $# -eq 0 ]; then
  echo "usage: $0 MODEL [flags], for example: $0 HuggingFaceTB/SmolLM3-3B" >&2
  exit 2
fi
if has_module "${PYTHON:-python3}" tensorrt_llm && [[ " $* " != *[\ =]transformers\ * ]]; then
  if command -v tritonserver > /dev/null || [ -x /opt/tritonserver/bin/tritonserver ]; then
    set_up image
  else
    set_up image,serve
  fi
elif [[ " $* " == *" --replay"* ]]; then
  set_up serve
else
  set_up serve,transformers
fi
exec thinksplit serve "$@"
