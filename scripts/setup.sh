#!/usr/bin/env bash
# Sourced by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# The longest silence of an install. A script that someone waits for sets a shorter one.
quiet_seconds=30

# `set_up EXTRAS [CHECK...]` installs the checkout into .venv and activates it. If there is anything
# to install, the command CHECK runs first, with only the base package, and may end the script.
set_up() {
  local extras=$1
  shift
  enter_venv
  is_installed "$extras" && return
  if [ $# -gt 0 ]; then
    is_installed base || install_checkout base "$extras"
    "$@"
  fi
  install_checkout "$extras" "$extras"
}

enter_venv() {
  venv=${THINKSPLIT_VENV:-$root/.venv}
  # `activate` is written last, so a venv whose making was cut short has none.
  if ! [ -x "$venv/bin/python" ] || ! [ -f "$venv/bin/activate" ]; then
    echo "Making a virtual environment in $venv" >&2
    "${PYTHON:-python3}" -m venv "$venv" | report_progress "still making it"
  fi
  if has_module "${PYTHON:-python3}" tensorrt_llm && ! has_module "$venv/bin/python" tensorrt_llm; then
    share_packages "${PYTHON:-python3}" "$venv/bin/python"
  fi
  # shellcheck disable=SC1091
  . "$venv/bin/activate"
}

is_installed() {
  local extra
  for extra in ${1//,/ }; do
    cmp -s "$root/pyproject.toml" "$venv/.installed-$extra" || return 1
  done
}

# `install_checkout EXTRAS GOAL` installs these extras, or `base` for none, on the way to GOAL's.
install_checkout() {
  local extras=$1 goal=$2 suffix="[$1]" started=$SECONDS extra
  [ "$extras" != base ] || suffix=
  echo "Installing thinksplit$suffix into $venv" >&2
  local pip=(python -m pip install) packages=(--editable "$root$suffix")
  [[ ! $goal =~ image ]] || pip=("$root/deploy/install.sh")
  # The release that the tests run on, unless the environment has its own.
  if [[ $extras =~ transformers|test ]] && ! has_module python torch; then
    packages+=("torch==2.13.0")
  fi
  "${pip[@]}" --progress-bar off "${packages[@]}" | report_progress "starting pip" pip
  for extra in base ${extras//,/ }; do cp "$root/pyproject.toml" "$venv/.installed-$extra"; done
  echo "Installed in $((SECONDS - started)) s" >&2
}

# `report_progress DOING [pip]` reads a command's output to its end, and says now and then what is
# going on. Of pip's output it shows only the latest step, since pip's errors take another way.
report_progress() {
  local doing=$1 source=${2:-} started=$SECONDS said=$SECONDS line status
  while true; do
    status=0
    read -r -t 0.5 line || status=$?
    [ "$status" = 0 ] || [ "$status" -gt 128 ] || return 0
    case $source:$line in
      :?*) echo "$line" >&2 ;;
      "pip:Collecting "*) line=${line#Collecting } && doing="fetching ${line%%[ <>=!~;]*}" ;;
      "pip:Downloading "*)
        line=${line#Downloading } && line=${line##*/}
        doing="downloading ${line%%-[0-9]*} (${line##*(}"
        ;;
      "pip:Installing collected packages: "*)
        line=${line//[^,]/} && doing="unpacking and compiling $((${#line} + 1)) packages"
        ;;
    esac
    if [ $((SECONDS - said)) -ge "$quiet_seconds" ]; then
      said=$SECONDS
      echo "  $((said - started)) s: $doing" >&2
    fi
  done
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
