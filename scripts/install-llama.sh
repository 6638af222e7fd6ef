#!/usr/bin/env bash
# Installs llama.cpp's server and a small real model into .tools/, or $SLACKWATER_TOOLS, for the tests.
# The model is SmolLM2-135M-Instruct by Hugging Face (Apache 2.0). A second run returns at once.
set -euo pipefail

LLAMA_PACKAGE='llama.cpp=*=cpu*'
MODEL=HuggingFaceTB/SmolLM2-135M-Instruct
CONVERTER_PACKAGES=(gguf==0.19.0 huggingface_hub numpy)

fail() {
  echo "install-llama: $*" >&2
  exit 1
}

install_llama() {
  command -v micromamba >/dev/null ||
    fail "micromamba is not on PATH. Install it (see the Mamba project's manual), then run this again."
  rm -rf llama
  micromamba create --yes --quiet --prefix "$PWD/llama" -c conda-forge "$LLAMA_PACKAGE"
  ln -sfn ../llama/bin/llama-server bin/llama-server
}

# The converter's packages live in an environment that is thrown away, so the project's lock does not hold them.
install_models() {
  rm -rf models converter
  mkdir models
  python3 -m venv converter || fail "python3 cannot make a virtual environment. On Debian, install python3-venv."
  converter/bin/pip install --quiet --disable-pip-version-check --no-compile "${CONVERTER_PACKAGES[@]}"
  HF_HUB_DISABLE_PROGRESS_BARS=1 converter/bin/python "$scripts/convert-llama.py" "$MODEL" converter/f16.gguf ||
    fail "could not download and convert $MODEL."
  llama/bin/llama-quantize converter/f16.gguf models/smollm2-135m-instruct-q8.gguf Q8_0 1 >converter/log 2>&1 ||
    fail "llama-quantize failed: $(tail -n 5 converter/log)"
  rm -rf converter
}

# Runs install_NAME unless it last finished in this folder (conda's paths are absolute) with the same inputs.
once() {
  local name=$1 wanted="$PWD ${*:2}"
  [[ -d $name && -f $name.done && $(<"$name.done") == "$wanted" ]] && return
  echo "Installing $name into $PWD"
  rm -f "$name.done"
  "install_$name"
  echo "$wanted" >"$name.done"
}

scripts=$(cd -P "$(dirname "${BASH_SOURCE[0]}")" && pwd)
tools=${SLACKWATER_TOOLS:-$scripts/../.tools}
umask 022
mkdir -p "$tools"
cd -P "$tools"
[[ -e .slackwater-tools || -z $(ls -A) ]] || fail "$PWD holds other files. Name an empty or new folder."
exec 9>.slackwater-tools
flock 9
mkdir -p bin
once llama "$LLAMA_PACKAGE"
once models "$MODEL" "${CONVERTER_PACKAGES[@]}" "$(cksum <"$scripts/convert-llama.py")"
