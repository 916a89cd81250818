#!/bin/sh
# Prints the folder of a cargo and rustc that can build for Wasm.
# With --install, installs them first if there are none.
set -eu

version=1.96.0
target=wasm32-unknown-unknown
prefix=$(cd "$(dirname "$0")/../.." && pwd)/.tools/rust

usable() {
	[ -x "$1/cargo" ] && [ -d "$("$1/rustc" --print target-libdir --target $target 2>/dev/null)" ] && echo "$1"
}

locate() {
	usable "$(dirname "$(command -v cargo || echo /none/cargo)")" || usable "$prefix/bin"
}

locate && exit
if [ "${1:-}" != --install ]; then
	echo "Rust with the $target target is not installed: run \"make rust\"." >&2
	exit 1
fi
if command -v micromamba >/dev/null; then
	echo "Installing Rust $version into $prefix" >&2
	micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge \
		"rust=$version" "rust-std-$target=$version" >&2 && locate && exit
fi
echo "Rust is needed: install it and run \"rustup target add $target\", or put micromamba on PATH, and try again." >&2
exit 1
