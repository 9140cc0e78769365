#!/usr/bin/env bash
# Rehearses a first start on NVIDIA's image, without a GPU. Arguments go to pytest.
# It builds an environment like the image's, with a stand-in for TensorRT-LLM, and runs
# tests/rehearsal against it. It needs Python 3.12, and Open MPI or the right to install it.
set -euo pipefail
# shellcheck source=scripts/setup.sh
. "$(dirname "$0")/setup.sh"

# Where python3.12 is pyenv's shim, the variable makes it answer.
if ! REHEARSAL_PYTHON=$(PYENV_VERSION=3.12 python3.12 -c "import sys; print(sys.executable)"); then
  echo "The rehearsal needs python3.12 on PATH, with its shared library." >&2
  exit 1
fi
export REHEARSAL_PYTHON
if ! command -v ompi_info > /dev/null; then
  if [ "$(id -u)" != 0 ]; then
    echo "The rehearsal needs Open MPI: sudo apt-get install openmpi-bin" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends openmpi-bin > /dev/null
fi

set_up test
cd "$root"
# Its tests go through one image in order, so they run in one process.
exec pytest --verbose tests/rehearsal "$@"
