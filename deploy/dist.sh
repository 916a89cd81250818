#!/usr/bin/env bash
# Builds the archives of `make dist`: dist.sh DIR VERSION COMMIT OS/ARCH...
set -euo pipefail
out=$1 version=$2 commit=$3
shift 3

if [[ ! $version =~ ^[A-Za-z0-9._+-]+$ ]]; then
	echo "VERSION is '$version': use letters, digits and . _ + -" >&2
	exit 2
fi
if (($# == 0)); then
	echo "PLATFORMS is empty: name one, such as linux/amd64" >&2
	exit 2
fi
for platform; do
	if [[ ! $platform =~ ^(linux|darwin)/(amd64|arm64)$ ]]; then
		echo "PLATFORMS has '$platform': use linux or darwin with amd64 or arm64, such as linux/amd64" >&2
		exit 2
	fi
done

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$out"
umask 022

# The archives must not carry the builder's account, which tar would restore for root.
owner=(--uid 0 --gid 0)
[[ $(tar --version) == *GNU* ]] && owner=(--owner 0 --group 0)

# What is the same on every platform. It keeps the repository's layout and has all that the pages
# link to, so that their links work unchanged. The examples import the SDKs.
common=$stage/common
mkdir "$common"
tar -cf - --exclude node_modules --exclude target --exclude Cargo.lock --exclude '*.wasm' \
	README.md CHANGELOG.md docs routes.toml routes.test.toml deploy/{router.service,routes.schema.json,alerts.yml,dashboard.json} \
	guests/{examples,sdk} engine/{attempts,cluster,operation,parking}/testdata/v1 | tar -xf - -C "$common"
# The examples in other languages need their own toolchains, and go as source only.
for main in guests/examples/*/main.go; do
	example=${main%/main.go}
	GOOS=wasip1 GOARCH=wasm go build -trimpath -buildmode=c-shared -o "$common/guests/${example##*/}.wasm" "./$example"
done

archives=()
for platform; do
	name=router-$version-${platform/\//-}
	cp -R "$common" "$stage/$name"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath \
		-ldflags "-s -w -X main.version=$version -X main.commit=$commit" -o "$stage/$name/router" ./cmd/router
	COPYFILE_DISABLE=1 tar -czf "$out/$name.tar.gz" "${owner[@]}" --numeric-owner -C "$stage" "$name"
	archives+=("$name.tar.gz")
	echo "$out/$name.tar.gz"
done

sum=(shasum -a 256)
command -v sha256sum >/dev/null && sum=(sha256sum)
(cd "$out" && "${sum[@]}" "${archives[@]}" >SHA256SUMS)
