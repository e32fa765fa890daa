package guest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"testing"
)

// NVMe is a namespace that the guest's kernel serves to itself over TCP, on a controller of its
// own. It has 4096-byte sectors. Empty fields get the kernel's defaults.
type NVMe struct {
	Serial string // up to 20 characters
	Model  string // up to 40 characters
	NSID   int    // 1 if zero
	UUID   string // random if empty
	NGUID  string // 32 hexadecimal digits
}

// nvmePaths starts each script. It uses port 4499, to leave 4420 free for tests with their own target.
const nvmePaths = `nqn=$1 nsid=$2; shift 2
	port=/sys/kernel/config/nvmet/ports/4499 subsystem=/sys/kernel/config/nvmet/subsystems/$nqn
	namespace=$subsystem/namespaces/$nsid file=/var/tmp/$nqn
`

const nvmePlug = `modprobe -a nvmet_tcp nvme_tcp
	exec 9</var/tmp; flock 9
	if [ ! -d $port ]; then
		mkdir $port
		echo tcp >$port/addr_trtype; echo ipv4 >$port/addr_adrfam
		echo 127.0.0.1 >$port/addr_traddr; echo 4499 >$port/addr_trsvcid
	fi
	[ -e $file ] || { truncate -s "$1" $file; sync $file; }
	mkdir $subsystem $namespace
	echo 1 >$subsystem/attr_allow_any_host
	[ -z "$2" ] || echo "$2" >$subsystem/attr_serial
	[ -z "$3" ] || echo "$3" >$subsystem/attr_model
	[ -z "$4" ] || echo -n "$4" >$namespace/device_uuid
	[ -z "$5" ] || echo -n "$5" >$namespace/device_nguid
	echo -n $file >$namespace/device_path
	echo 1 >$namespace/enable
	ln -s $subsystem $port/subsystems/
	exec 3<>/dev/nvme-fabrics
	echo -n nqn=$nqn,transport=tcp,traddr=127.0.0.1,trsvcid=4499,nr_io_queues=1,keep_alive_tmo=120 >&3
	IFS='=,' read -r _ instance _ <&3
	echo nvme$instance`

func (n NVMe) plug(tb testing.TB, size int64) backend {
	tb.Helper()
	// The NQN is deterministic, so that the backing file is found again after a power cut.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %#v", tb.Name(), n))
	nqn := fmt.Sprintf("nqn.2027-01.test.guest:%x", sum[:8])
	run := func(script string, args ...string) string {
		tb.Helper()
		return Shell(tb, nvmePaths+script, append([]string{nqn, strconv.Itoa(cmp.Or(n.NSID, 1))}, args...)...)
	}
	controller := run(nvmePlug, strconv.FormatInt(size, 10), n.Serial, n.Model, n.UUID, n.NGUID)
	return backend{
		// A subsystem takes the number of its first controller.
		glob: "/sys/block/" + controller + "n[0-9]*",
		resize: func(size int64) {
			run(`truncate -s "$1" $file; echo 1 >$namespace/revalidate_size`, strconv.FormatInt(size, 10))
		},
		unplug: func() {
			run(`echo 1 >/sys/class/nvme/$1/delete_controller
				rm $port/subsystems/$nqn; rmdir $namespace $subsystem; rm $file`, controller)
		},
	}
}
