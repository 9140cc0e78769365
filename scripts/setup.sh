#!/usr/bin/env bash
# Sourced by the other scripts. `set_up EXTRAS` installs the checkout into .venv and activates it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

set_up() {
  local extras=$1 venv=${THINKSPLIT_VENV:-$root/.venv}
  if [ ! -x "$venv/bin/python" ]; then
    # Where TensorRT-LLM is installed, as in NVIDIA's image, the environment has to see it.
    local shared=()
    if has_module "${PYTHON:-python3}" tensorrt_llm; then shared=(--system-site-packages); fi
    "${PYTHON:-python3}" -m venv ${shared[@]+"${shared[@]}"} "$venv"
  fi
  # shellcheck disable=SC1091
  . "$venv/bin/activate"

  local extra is_current=true
  for extra in ${extras//,/ }; do
    cmp -s "$root/pyproject.toml" "$venv/.installed-$extra" || is_current=false
  done
  $is_current && return
  echo "Installing thinksplit[$extras] into $venv" >&2
  local packages=(--editable "${root}[$extras]")
  # The release that the tests run on, unless the environment has its own.
  if [[ $extras =~ transformers|test ]] && ! has_module python torch; then
    packages+=("torch==2.13.0")
  fi
  python -m pip install --quiet "${packages[@]}"
  for extra in ${extras//,/ }; do cp "$root/pyproject.toml" "$venv/.installed-$extra"; done
}

has_module() {
  "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))"
}
