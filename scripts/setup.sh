#!/bin/bash
# Installs the Debian or Ubuntu packages that the tests need, if any is missing.
set -euo pipefail

host=(btrfs-progs cryptsetup-bin dosfstools e2fsprogs fdisk gcc libc6-dev lvm2 mount strace thin-provisioning-tools util-linux xfsprogs)
guest=(cpio debian-archive-keyring fakeroot kmod mmdebstrap qemu-system-x86 qemu-utils xz-utils zstd)
[ "$(id -u)" = 0 ] || guest+=(uidmap)

if ! command -v apt-get >/dev/null; then
	echo "setup: without apt-get, install the counterparts of these Debian packages yourself: ${host[*]} ${guest[*]}" >&2
	exit 0
fi

missing=()
for package in "${host[@]}" "${guest[@]}"; do
	[ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

echo "setup: installing ${missing[*]}"
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}"
