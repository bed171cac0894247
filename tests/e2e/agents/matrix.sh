#!/bin/sh
# Installs the real agents, then runs them through the proxy against a scripted model.
#
#   tests/e2e/agents/matrix.sh [--python] [PYTEST ARGUMENTS]
#
# --python takes only the Python agents. They are installed once, in $AGENTS_DIR.
# Run it with the project's environment active.
set -eu

PYTHON_AGENTS="openai-agents==0.28.0 mini-swe-agent==2.4.6 smolagents==1.26.0"
FRAMEWORKS="langchain==1.7.1 langchain-openai==1.8.11 pydantic-ai-slim[openai,anthropic]==2.85.0"
AIDER="aider-chat==0.86.2"
NODE_AGENTS="@openai/codex@0.177.3 @anthropic-ai/claude-code@2.1.358 opencode-ai@1.19.5 @earendil-works/pi-coding-agent@1.10.0 @google/gemini-cli@0.72.0"

mkdir -p "${AGENTS_DIR:=${XDG_CACHE_HOME:-$HOME/.cache}/loopbreak-agents}"
AGENTS_DIR=$(cd "$AGENTS_DIR" && pwd)
export AGENTS_DIR
cd "$(dirname "$0")/../../.."

installed() { [ "$(cat "$AGENTS_DIR/$1/pins" 2>/dev/null)" = "$2" ]; }

node_is_recent() {
    node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 100 + +b < 2219 ? 1 : 0)' 2>/dev/null
}

install_python() (
    installed "$1" "$2" && exit
    python3 -m venv --clear "$AGENTS_DIR/$1"
    set -f
    # shellcheck disable=SC2086
    "$AGENTS_DIR/$1/bin/python" -m pip install --quiet $2
    echo "$2" >"$AGENTS_DIR/$1/pins"
)

# aider pins every library that it uses, so it cannot share an environment. It also needs Python 3.12 or older.
install_aider() {
    installed aider "$AIDER" && return
    if python3 -c 'import sys; sys.exit(sys.version_info >= (3, 13))'; then
        python3 -m venv --clear "$AGENTS_DIR/aider"
    elif command -v micromamba >/dev/null; then
        rm -rf "$AGENTS_DIR/aider"
        micromamba create --quiet -y -p "$AGENTS_DIR/aider" -c conda-forge python=3.12 pip
    else
        echo "aider needs Python 3.12 or older: use that, or install micromamba" >&2
        exit 1
    fi
    # It imports few of its files, so compiling them all would only slow the install.
    "$AGENTS_DIR/aider/bin/python" -m pip install --quiet --no-compile "$AIDER"
    echo "$AIDER" >"$AGENTS_DIR/aider/pins"
}

install_node_agents() (
    PATH="$AGENTS_DIR/node/bin:$PATH"
    if ! node_is_recent; then
        command -v micromamba >/dev/null || {
            echo "pi needs Node 22.19 or newer: install that or micromamba, or pass --python" >&2
            exit 1
        }
        micromamba create --quiet -y -p "$AGENTS_DIR/node" -c conda-forge 'nodejs>=22.19' ripgrep
    fi
    installed npm "$NODE_AGENTS" && exit
    mkdir -p "$AGENTS_DIR/npm"
    # shellcheck disable=SC2086
    npm install --prefix "$AGENTS_DIR/npm" --ignore-scripts --no-audit --no-fund $NODE_AGENTS
    echo "$NODE_AGENTS" >"$AGENTS_DIR/npm/pins"
)

install_python python "$PYTHON_AGENTS"
install_python frameworks "$FRAMEWORKS"
install_aider
if [ "${1:-}" = --python ]; then
    shift
    set -- -k "agents_sdk or mini_swe_agent or aider or smolagents or framework" "$@"
else
    install_node_agents
fi

set -- python3 -m pytest -m agents tests/e2e "$@"
if unshare -rn ip link set lo up 2>/dev/null; then
    exec unshare -rn sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
echo "No network namespace here: only their own settings keep the agents on loopback." >&2
exec "$@"
