#!/usr/bin/env bash
# Sourced by the other scripts. `set_up EXTRAS` installs the checkout into .venv and activates it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

set_up() {
  local extras=$1 venv=${THINKSPLIT_VENV:-$root/.venv}
  [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
  if has_module "${PYTHON:-python3}" tensorrt_llm && ! has_module "$venv/bin/python" tensorrt_llm; then
    share_packages "${PYTHON:-python3}" "$venv/bin/python"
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
  if [[ $extras =~ image ]]; then
    "$root/deploy/install.sh" --quiet "${packages[@]}"
  else
    python -m pip install --quiet "${packages[@]}"
  fi
  for extra in ${extras//,/ }; do cp "$root/pyproject.toml" "$venv/.installed-$extra"; done
}

# Lets the second Python see the packages of the first, behind its own. `--system-site-packages`
# would not do, since NVIDIA's image keeps TensorRT-LLM in a virtual environment itself.
share_packages() {
  local packages
  packages=$("$2" -c "import sysconfig; print(sysconfig.get_path('purelib'))")
  "$1" > "$packages/shared-packages.pth" << 'END'
import importlib.util, pathlib, site
holder = pathlib.Path(importlib.util.find_spec("tensorrt_llm").origin).parents[1]
for folder in dict.fromkeys([str(holder), *site.getsitepackages()]):
    print(f"import site; site.addsitedir({folder!a})")
END
}

has_module() {
  "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))"
}
