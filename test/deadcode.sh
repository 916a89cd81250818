#!/bin/sh
# Fails if production code cannot be reached from the router's main function.
set -eu
cd "$(dirname "$0")/.."

# Naming the packages, not only the command, also finds one that nothing imports.
packages=$(go list ./cmd/... ./engine/... ./adapters/... ./internal/...)
# shellcheck disable=SC2086 # one argument a package
dead=$(go tool deadcode -filter '^wasmrouter/(cmd|engine|adapters|internal)(/|$)' \
	$packages)
if [ -n "$dead" ]; then
	printf '%s\n' "$dead" "Only tests reach this code, if anything does: use it or remove it." >&2
	exit 1
fi
