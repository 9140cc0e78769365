#!/usr/bin/env bash
# Sets up what is missing, then serves: scripts/serve.sh MODEL [flags of `thinksplit serve`]
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"
quiet_seconds=4

if [ $# -eq 0 ]; then
  echo "usage: $0 MODEL [flags], for example: $0 HuggingFaceTB/SmolLM3-3B" >&2
  exit 2
fi

check_arguments() {
  echo "Checking the model and the flags" >&2
  python -m thinksplit.cli.preflight "$@"
}

if has_module "${PYTHON:-python3}" tensorrt_llm && [[ " $* " != *[\ =]transformers\ * ]]; then
  if command -v tritonserver > /dev/null || [ -x /opt/tritonserver/bin/tritonserver ]; then
    extras=image
  else
    extras=image,serve
  fi
elif [[ " $* " == *" --replay"* ]]; then
  extras=serve
else
  extras=serve,transformers
fi

if [[ " $* " == *" --help "* || " $* " == *" -h "* ]]; then
  enter_venv
  is_installed base || is_installed "$extras" || install_checkout base "$extras"
else
  set_up "$extras" check_arguments "$@"
fi
exec thinksplit serve "$@"
