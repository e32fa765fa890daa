# Builds vmlinux, initrd and root.img in the current directory. $1 lists the Debian packages.
set -eu
PATH=$PATH:/usr/sbin:/sbin

# Debian's own initrd is slow to build and to boot, so update-initramfs is turned off.
mmdebstrap --quiet --variant=essential --architectures=amd64 --include="$1" \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/sound/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/gpu/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/media/*' \
	--dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/net/*/*' \
	--essential-hook='chroot "$1" dpkg-divert --quiet --no-rename /usr/sbin/update-initramfs' \
	--essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"' \
	bookworm root.tar

# fakeroot keeps the files' owners for a user who is not root.
fakeroot sh -ec '
	mkdir root
	tar -C root -xf root.tar --exclude="./dev/*"
	mke2fs -q -t ext4 -N 262144 -J size=32 -E lazy_itable_init=0,lazy_journal_init=0 -d root root.img 16G >/dev/null'

# Unpacking the kernel here saves each boot from doing it under emulation.
# The boot header gives the number of setup sectors, and the payload's place after them.
kernel=$(echo root/boot/vmlinuz-*)
field() { od -An -tu"$2" -j"$1" -N"$2" "$kernel"; }
tail -c+$((($(field 497 1) + 1) * 512 + $(field 584 4) + 1)) "$kernel" | head -c$(($(field 588 4) - 4)) >payload
zstd -qd payload -o vmlinux

mkdir -p init/modules init/dev init/root
cp root/bin/busybox init/
modprobe -d root -S "${kernel#*vmlinuz-}" -C /dev/null -a --show-depends \
	virtio_pci virtio_blk virtio_console 9pnet_virtio 9p crc32c-intel ext4 >modules
n=10
awk '$1 == "insmod" && !seen[$2]++ { print $2 }' modules | while read -r module; do
	n=$((n + 1))
	zstd -dcf "$module" >init/modules/$n.ko
done
cat >init/init <<'INIT'
#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 -o noatime /dev/vda /root
/busybox mount --move /dev /root/dev
/busybox mount -t tmpfs -o mode=755 run /root/run
/busybox mkdir /root/run/guest
/busybox mount -t 9p -o trans=virtio,ro boot /root/run/guest
exec /busybox switch_root /root /bin/busybox sh /run/guest/boot.sh
INIT
chmod +x init/init
(cd init && find . | cpio -o -H newc -R 0:0 --quiet) >initrd

rm -rf root root.tar init modules payload
