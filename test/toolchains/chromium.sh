#!/bin/sh
# Prints the path of the browser in which the console is tested: CHROMIUM, or else the chromium on PATH.
# With --install, first installs Debian's if there is none and this user is root.
set -eu

command -v "${CHROMIUM:-chromium}" && exit
if [ "${1:-}" = --install ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
	echo 'Installing Chromium with apt' >&2
	{ apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core; } >/dev/null
	command -v chromium && exit
fi
echo 'The tests of the console need a browser: run "sudo apt install chromium", or set CHROMIUM to the path of Chromium or Chrome.' >&2
exit 1
