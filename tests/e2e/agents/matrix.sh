#!/bin/sh
# Installs the real agents, then runs them through the proxy against a scripted model.
#
#   tests/e2e/agents/matrix.sh [--python] [PYTEST ARGUMENTS]
#
# --python takes only the two Python agents. They are installed once, in $AGENTS_DIR.
# Run it with the project's environment active.
set -eu

PYTHON_AGENTS="openai-agents==0.28.0 mini-swe-agent==2.4.6"
NODE_AGENTS="@openai/codex@0.177.3 @anthropic-ai/claude-code@2.1.358 opencode-ai@1.19.5 @earendil-works/pi-coding-agent@1.10.0"

mkdir -p "${AGENTS_DIR:=${XDG_CACHE_HOME:-$HOME/.cache}/loopbreak-agents}"
AGENTS_DIR=$(cd "$AGENTS_DIR" && pwd)
export AGENTS_DIR
cd "$(dirname "$0")/../../.."

installed() { [ "$(cat "$AGENTS_DIR/$1/pins" 2>/dev/null)" = "$2" ]; }

node_is_recent() {
    node -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 100 + +b < 2219 ? 1 : 0)' 2>/dev/null
}

install_python_agents() {
    installed python "$PYTHON_AGENTS" && return
    python3 -m venv --clear "$AGENTS_DIR/python"
    # shellcheck disable=SC2086
    "$AGENTS_DIR/python/bin/python" -m pip install --quiet $PYTHON_AGENTS
    echo "$PYTHON_AGENTS" >"$AGENTS_DIR/python/pins"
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

install_python_agents
if [ "${1:-}" = --python ]; then
    shift
    set -- -k "agents_sdk or mini_swe_agent" "$@"
else
    install_node_agents
fi

set -- python3 -m pytest -m agents tests/e2e "$@"
if unshare -rn ip link set lo up 2>/dev/null; then
    exec unshare -rn sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
echo "No network namespace here: only their own settings keep the agents on loopback." >&2
exec "$@"
