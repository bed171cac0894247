#!/usr/bin/env bash
# Installs llama-server and SmolLM2-135M-Instruct for the `model` tests and benchmarks/recovery.py.
# They take 1.1 GB in $MODEL_DIR. Whatever is there already is kept.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
folder=${MODEL_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/loopbreak-tests/model}
mkdir -p "$folder"

if [ ! -x "$folder/llama/bin/llama-server" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "llama.cpp is installed with micromamba, which is not on PATH." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$folder/llama" --override-channels --channel conda-forge \
        'llama.cpp=9222=cpu*'
fi

if [ ! -f "$folder/smollm2-135m.gguf" ]; then
    tools=$(mktemp -d)
    trap 'rm -rf "$tools"' EXIT
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet \
        gguf==0.19.0 huggingface-hub==2.8.0 ml-dtypes==0.7.0 numpy==2.4.6 safetensors==0.8.0
    "$tools/bin/python" "$here/convert.py" HuggingFaceTB/SmolLM2-135M-Instruct "$folder/smollm2-135m.gguf"
fi

echo "llama-server and the model are in $folder"
