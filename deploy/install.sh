#!/usr/bin/env bash
# Installs thinksplit beside the TensorRT-LLM that `python3` has. Arguments go to pip in place of
# the usual ones. The Dockerfile, scripts/serve.sh and the rehearsal all install through this.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
[ $# -gt 0 ] || set -- "${root}[image]"

# With these held, a conflict fails the install instead of changing what TensorRT-LLM runs on.
# protobuf cannot be among them, since no tritonclient takes its version 7.
held=${HELD:-tensorrt.*|torch.*|transformers|tokenizers|llguidance|huggingface.hub|numpy|pydantic|starlette}
constraints=$(mktemp)
trap 'rm -f "$constraints"' EXIT
python3 -m pip list --format=freeze | { grep -iE "^($held)==" || true; } > "$constraints"

# TensorRT-LLM's workers import this name, which the `openai` of NVIDIA's Triton images lacks.
needed="from openai.types.responses.response_content_part_added_event import PartReasoningText"
python3 -c "$needed" 2> /dev/null || echo "openai==2.32.0" >> "$constraints"

python3 -m pip install --constraint "$constraints" "$@"
# scripts/serve.sh first installs the base package alone, which cannot serve yet.
[ "${*: -1}" = "$root" ] || python3 -c "$needed; import thinksplit.launch.serve"
