package rbdtest

import (
	"bytes"
	"encoding/base64"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/fake"
)

const busDir = "/sys/bus/rbd"

// client is the kernel RBD client of one host. Its lock also guards the clusters.
type client struct {
	model fake.Model

	mu       sync.Mutex
	clusters []*Cluster
	mappings map[int]mapping
}

type mapping struct {
	cluster *Cluster
	image   *image
	disk    *blockdocktest.Disk
}

func getClient(host *Host) *client {
	model := fake.ModelOf(host)
	return fake.Extension(model, "rbd", func() *client {
		k := &client{model: model, mappings: map[int]mapping{}}
		model.CreateDir(busDir + "/devices")
		model.SetAttribute(busDir+"/add_single_major", blockdocktest.Attribute{Write: k.addMapping})
		model.SetAttribute(busDir+"/remove_single_major", blockdocktest.Attribute{Write: k.removeMapping})
		model.OnReboot(func() {
			defer k.lock()()
			for number := range k.mappings {
				k.deleteMappingState(number)
			}
		})
		model.OnLeakCheck(func() (leaks []string) {
			defer k.lock()()
			for _, m := range k.mappings {
				leaks = append(leaks, "RBD mapping "+m.disk.Node())
			}
			return leaks
		})
		return k
	})
}

func (k *client) lock() (unlock func()) {
	k.mu.Lock()
	return k.mu.Unlock
}

func mappingDir(number int) string { return busDir + "/devices/" + strconv.Itoa(number) }

const knownOptions = `name key secret _pool_ns ro rw read_only read_write fsid ip share noshare crc nocrc ms_mode mount_timeout
	osd_request_timeout osdkeepalive osd_idle_ttl abort_on_full rxbounce crush_location read_from_replica queue_depth alloc_size
	lock_timeout lock_on_read exclusive notrim compression_hint tcp_nodelay notcp_nodelay cephx_require_signatures
	nocephx_require_signatures cephx_sign_messages nocephx_sign_messages`

// addMapping handles a request of the form "monitors options pool image [snapshot]".
func (k *client) addMapping(request string) error {
	defer k.lock()()
	fields := append(strings.Fields(request), "-")
	if len(fields) < 5 {
		return syscall.EINVAL
	}
	options := map[string]string{}
	for option := range strings.SplitSeq(fields[1], ",") {
		name, value, _ := strings.Cut(option, "=")
		if !slices.Contains(strings.Fields(knownOptions), name) {
			return syscall.EINVAL
		}
		options[name] = value
	}
	cluster, err := k.openSession(fields[0], options)
	if err != nil {
		return err
	}
	spec := imageSpec{fields[2], options["_pool_ns"], fields[3], fields[4]}
	if spec.snapshot == "-" {
		spec.snapshot = ""
	}
	found := cluster.images[spec]
	if found == nil {
		return syscall.ENOENT
	}
	number := 0
	for k.mappings[number].disk != nil || k.hasDisk(number) {
		number++
	}
	for attribute, value := range map[string]string{
		"pool": spec.pool, "pool_id": spec.pool, "pool_ns": spec.namespace, "name": spec.image, "current_snap": fields[4],
		"image_id": strconv.Itoa(found.id), "snap_id": strconv.Itoa(found.snapshotID), "cluster_fsid": cluster.fsid, "config_info": request,
	} {
		k.model.SetAttribute(mappingDir(number)+"/"+attribute, blockdocktest.Attribute{Value: value})
	}
	_, readOnly := options["ro"]
	disk, err := k.model.AddDisk(blockdocktest.DiskSpec{
		Name: "rbd" + strconv.Itoa(number), Size: found.size, Store: found.store, ReadOnly: readOnly || found.snapshotID != 0, Transient: true,
	})
	if err != nil {
		k.deleteMappingState(number)
		return err
	}
	k.mappings[number] = mapping{cluster, found, disk}
	k.model.SetAttribute(mappingDir(number)+"/refresh", blockdocktest.Attribute{Write: func(string) error {
		defer k.lock()()
		disk.Resize(found.size)
		return nil
	}})
	return nil
}

func (k *client) hasDisk(number int) bool {
	_, err := k.model.DiskAt("/dev/rbd" + strconv.Itoa(number))
	return err == nil
}

// openSession finds the cluster that listens at one of the addresses, and authenticates the user.
func (k *client) openSession(addresses string, options map[string]string) (*Cluster, error) {
	useMsgr2 := options["ms_mode"] != "" && options["ms_mode"] != "legacy"
	i := slices.IndexFunc(k.clusters, func(c *Cluster) bool {
		return !c.down && slices.ContainsFunc(strings.Split(addresses, ","), func(entry string) bool {
			address, _ := netip.ParseAddrPort(entry) // No monitor has the zero address.
			isMsgr2, listens := c.servers[address]
			return listens && isMsgr2 == useMsgr2
		})
	})
	if i < 0 {
		return nil, syscall.ETIMEDOUT
	}
	cluster, key := k.clusters[i], k.model.Key("ceph", options["key"])
	if secret := options["secret"]; secret != "" {
		key, _ = base64.StdEncoding.DecodeString(secret) // A malformed one is refused below.
	}
	switch {
	case len(cluster.keys) == 0:
	case key == nil:
		return nil, syscall.EINVAL
	case !bytes.Equal(key, cluster.keys[options["name"]]):
		return nil, syscall.EACCES
	}
	return cluster, nil
}

func (k *client) removeMapping(request string) error {
	defer k.lock()()
	number, err := strconv.Atoi(strings.TrimSpace(request))
	m, mapped := k.mappings[number]
	switch {
	case err != nil:
		return syscall.EINVAL
	case !mapped:
		return syscall.ENOENT
	case m.disk.Remove() != nil:
		return syscall.EBUSY
	}
	k.deleteMappingState(number)
	return nil
}

func (k *client) deleteMappingState(number int) {
	k.model.RemoveAll(mappingDir(number))
	delete(k.mappings, number)
}
