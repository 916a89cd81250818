#!/bin/sh
# Prints the CARGO_HOME with which the tests build Rust guests.
# With --install, first unpacks Debian's crates into it, so that no test needs crates.io.
# On a system without apt it holds no crates, and cargo downloads them as usual.
set -eu

home=$(cd "$(dirname "$0")/../.." && pwd)/.tools/crates

# Lists serde_json's package and those of all the crates that it may need.
packages() {
	apt-cache depends --recurse --important librust-serde-json-dev | grep '^librust-'
}

download() {
	packages >packages && xargs apt-get download -qq <packages
}

if [ ! -f "$home/config.toml" ] && command -v apt-get >/dev/null; then
	if [ "${1:-}" != --install ]; then
		echo 'The crates that the Rust SDK needs are not unpacked: run "make rust".' >&2
		exit 1
	fi
	echo "Unpacking serde_json into $home" >&2
	downloads=$(mktemp -d)
	trap 'rm -rf "$downloads"' EXIT
	cd "$downloads"
	download >&2 || { apt-get update && download; } >&2 || {
		echo 'Cannot download librust-serde-json-dev: run "apt-get update" as root, and try again.' >&2
		exit 1
	}
	mkdir -p "$home"
	for package in *.deb; do
		dpkg-deb --extract "$package" "$home/debian"
	done
	# It is written last, because it marks the folder as complete.
	cat >"$home/config.toml" <<-END
		[source.crates-io]
		replace-with = "debian"

		[source.debian]
		directory = "crates/debian/usr/share/cargo/registry"
	END
fi
echo "$home"
