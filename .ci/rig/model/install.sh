#!/usr/bin/env bash
# Installs llama-server, Ollama and SmolLM2-135M-Instruct for the `model` tests and benchmarks/recovery.
# They take 1.1 GB in $MODEL_DIR. Whatever is there already is kept.
# `install.sh 360m` installs SmolLM2-360M-Instruct (0.4 GB), which only the benchmark uses.
set -euo pipefail

size=${1:-135m}
if [ $# -gt 1 ] || [[ $size != 135m && $size != 360m ]]; then
    echo "usage: install.sh [135m|360m]" >&2
    exit 2
fi

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
folder=${MODEL_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/loopbreak-tests/model}
mkdir -p "$folder"

install_server() {
    [ -x "$folder/$1/bin/$2" ] && return
    if ! command -v micromamba >/dev/null; then
        echo "$2 is installed with micromamba, which is not on PATH." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$folder/$1" --override-channels --channel conda-forge "$3"
}
install_server llama llama-server 'llama.cpp=9222=cpu*'
install_server ollama ollama 'ollama=0.24.0=cpu*'

if [ ! -f "$folder/smollm2-$size.gguf" ]; then
    tools=$(mktemp -d)
    trap 'rm -rf "$tools"' EXIT
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet \
        gguf==0.19.0 huggingface-hub==2.8.0 ml-dtypes==0.7.0 numpy==2.4.6 safetensors==0.8.0
    "$tools/bin/python" "$here/convert.py" "HuggingFaceTB/SmolLM2-${size%m}M-Instruct" "$folder/smollm2-$size.gguf"
fi

echo "The servers and the model are in $folder"
