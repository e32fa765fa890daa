# PID 1 of the guest. While it waits for the tests, it reaps every orphan.
# job.sh sets the directories to share, and the tests' command line as "$@".
set -e
. /run/guest/job.sh
export PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 GUEST_OUT

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm /run/lock "$source" "$cache"
mount -t devpts devpts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose source "$source"
mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose cache "$cache"
mkdir -p "$GUEST_OUT"
mount -t 9p -o trans=virtio,msize=512000 out "$GUEST_OUT"
mount --make-rshared /
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

echo node | tee /etc/hostname >/proc/sys/kernel/hostname
printf '%s localhost node\n' 127.0.0.1 ::1 >/etc/hosts
: >/etc/resolv.conf
ip link set lo up

/sbin/modprobe -a configfs loop dm_mod sd_mod virtio_scsi
mount -t configfs configfs /sys/kernel/config
/lib/systemd/systemd-udevd --daemon
udevadm trigger --action=add --subsystem-match=block
udevadm settle

for port in /sys/class/virtio-ports/*; do
	read -r name <"$port/name"
	case $name in
	control) export GUEST_CONTROL=/dev/${port##*/} ;;
	output) exec >"/dev/${port##*/}" 2>&1 </dev/null ;;
	esac
done

cd "$directory"
ulimit -n 1048576
echo 'guest-event: booted'
status=0
"$@" || status=$?
echo "guest-event: exit $status"
sleep 600
