#!/usr/bin/env bash
# Makes a Debian root that stands in for the Python, Redis and nginx images, so that the tests pull nothing.
# It is kept in the cache folder until this script changes. Prints its path. Needs root and mmdebstrap.
set -euo pipefail

folder=${XDG_CACHE_HOME:-$HOME/.cache}/loopbreak-tests/stand-in
root=$folder/$(cksum <"${BASH_SOURCE[0]}" | cut -d' ' -f1).tar
if [ ! -f "$root" ]; then
    rm -rf "$folder" && mkdir -p "$folder"
    # Debian 12 has Python 3.11, as the Dockerfiles ask for.
    mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
        --include=python3-pip,python3-venv,ca-certificates,netbase,passwd,redis-server,nginx-light \
        bookworm "$folder/unfinished.tar" >&2
    mv "$folder/unfinished.tar" "$root"
fi
echo "$root"
