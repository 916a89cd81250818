#!/bin/sh
# Prints the path of the rabbitmq-server that the tests and the demo use.
# With --install, installs one first if there is none.
set -eu

version=${RABBITMQ_VERSION:-4.2}
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/rabbitmq-$version

locate() {
	# Asking for a version rules out the system's server, whatever that is.
	if [ -z "${RABBITMQ_VERSION:-}" ] && command -v rabbitmq-server; then
		return
	fi
	if [ -x "$prefix/bin/rabbitmq-server" ]; then
		echo "$prefix/bin/rabbitmq-server"
	elif [ -z "${RABBITMQ_VERSION:-}" ] && [ -x /usr/sbin/rabbitmq-server ]; then
		echo /usr/sbin/rabbitmq-server # Debian keeps it off an ordinary user's PATH.
	else
		return 1
	fi
}

by_micromamba() {
	command -v micromamba >/dev/null || return 1
	echo "Installing RabbitMQ $version into $prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "rabbitmq-server=$version"
}

by_apt() {
	[ -z "${RABBITMQ_VERSION:-}" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
	echo "Installing RabbitMQ with apt"
	apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes rabbitmq-server
}

locate && exit
if [ "${1:-}" != --install ]; then
	echo "RabbitMQ $version is not installed: run \"make rabbitmq\"." >&2
	exit 1
fi
{ by_micromamba || by_apt; } >&2 && locate && exit
if [ -n "${RABBITMQ_VERSION:-}" ]; then
	echo "RabbitMQ $version could not be installed: put micromamba on PATH and try again, or unset RABBITMQ_VERSION." >&2
else
	echo 'RabbitMQ is needed: run "sudo apt install rabbitmq-server" or "brew install rabbitmq", or put micromamba on PATH, and try again.' >&2
fi
exit 1
