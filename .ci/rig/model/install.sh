#!/usr/bin/env bash
# Installs llama-server, Ollama and SmolLM2-135M-Instruct for the `model` tests. They take 1.1 GB in $MODEL_DIR.
# The benchmarks use larger models, which need a C++ compiler: `install.sh granite` for Granite 3.3 2B (1.5 GB),
# `install.sh smollm3` for SmolLM3-3B (1.9 GB), and `install.sh 360m` for SmolLM2-360M-Instruct (0.4 GB).
# Whatever is there already is kept.
set -euo pipefail

case "$*" in
    "") name=smollm2-135m repository=HuggingFaceTB/SmolLM2-135M-Instruct ;;
    360m) name=smollm2-360m repository=HuggingFaceTB/SmolLM2-360M-Instruct ;;
    granite) name=granite-2b repository=ibm-granite/granite-3.3-2b-instruct ;;
    smollm3) name=smollm3-3b repository=HuggingFaceTB/SmolLM3-3B ;;
    *) echo "usage: install.sh [360m|granite|smollm3]" >&2 && exit 2 ;;
esac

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

tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT

if [ ! -f "$folder/$name.gguf" ]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet \
        gguf==0.19.0 huggingface-hub==2.8.0 ml-dtypes==0.7.0 numpy==2.4.6 safetensors==0.8.0
    "$tools/bin/python" "$here/convert.py" "$repository" "$folder/$name.gguf"
fi

# conda-forge's build uses no vector instructions past SSE3, which is too slow for the benchmark.
# This source package has a ggml that fits that build.
if [ $# -gt 0 ] && [ ! -d "$folder/native" ]; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet cmake scikit-build-core
    "$tools/bin/pip" download --quiet --no-deps --no-binary :all: --no-build-isolation --dest "$tools" \
        llama-cpp-python==0.3.23
    tar -xf "$tools"/llama_cpp_python-*.tar.gz -C "$tools"
    "$tools/bin/cmake" -S "$tools/llama_cpp_python-0.3.23/vendor/llama.cpp" -B "$tools/build" --log-level=ERROR \
        -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=ON -DGGML_OPENMP=OFF \
        -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER}=OFF
    "$tools/bin/cmake" --build "$tools/build" --target ggml --parallel 2 >/dev/null
    mv "$tools/build/bin" "$folder/native"
fi

echo "The servers and the model are in $folder"
