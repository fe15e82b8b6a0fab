#!/bin/sh
# Usage: cached.sh LINK COMMAND [FILE...]
#
# Points LINK at the file or folder that COMMAND creates at "$OUT". The result is kept in the user's cache
# folder, so COMMAND runs again, in any checkout, only when it or one of the FILEs has changed.
set -eu
link=$1 command=$2
shift 2

cache=${XDG_CACHE_HOME:-$HOME/.cache}/otel-bridge-tools
name=$(basename "$link")
definition=$(uname -sm && printf '%s\n' "$command" && cat /dev/null "$@")
entry=$cache/$name-$(printf '%s' "$definition" | sha256sum | cut -c 1-16)
mkdir -p "$cache" "$(dirname "$link")"

if [ ! -e "$entry" ]; then
    echo "Building $link"
    # Each build has its own folder, and the entry links to it only once it is whole. The folder is never
    # renamed, because a conda environment holds its own path.
    folder=$(mktemp -d "$entry.XXXXXX")
    OUT=$folder/$name sh -euc "$command" || { rm -rf "$folder"; exit 1; }
    ln -sfn "$folder/$name" "$entry"
fi
rm -rf "$link"
ln -s "$entry" "$link"
