// Package rbdtest gives a fake host the kernel's RBD client and Ceph clusters, so that rbd.Image runs without root.
//
//	node, host := attachtest.New(t, attach.Config{Kinds: []attach.Source{rbd.Image{}}})
//	cluster := rbdtest.Serve(host, "192.0.2.1")
//	volume := attach.Volume{ID: "pvc-1", Source: cluster.Create("pool", "pvc-1", 1<<30), Secrets: cluster.AddUser("kubernetes")}
//	err := node.Stage(ctx, volume, "/staging")
//
// A cluster requires a key once it has a user. Host.CheckLeaks reports each remaining mapping.
package rbdtest

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/rbd"
	"github.com/blockdock/blockdock/blockdocktest"
)

// Host is a Linux host in memory. "go doc blockdocktest.Host" lists its methods.
type Host = blockdocktest.Host

// Cluster is a fake Ceph cluster. Its methods panic on an invalid argument.
type Cluster struct {
	client   *client
	fsid     string
	monitors []string
	// servers maps each listening address to whether it uses msgr2.
	servers map[netip.AddrPort]bool
	down    bool
	keys    map[string][]byte
	images  map[imageSpec]*image
	lastID  int
}

type imageSpec struct{ pool, namespace, image, snapshot string }

func newImageSpec(i rbd.Image) imageSpec { return imageSpec{i.Pool, i.Namespace, i.Name, i.Snapshot} }

// image is an image, or a snapshot if it has a snapshotID.
type image struct {
	id, snapshotID int
	size           int64
	store          *blockdocktest.Store
}

// Serve adds a cluster without images or users. Each monitor is an IP address, and listens on ports 6789 and 3300.
func Serve(host *Host, monitors ...string) *Cluster {
	k := getClient(host)
	defer k.lock()()
	c := &Cluster{
		client: k, fsid: fmt.Sprintf("cef00000-0000-4000-8000-%012x", len(k.clusters)), monitors: slices.Clone(monitors),
		servers: map[netip.AddrPort]bool{}, keys: map[string][]byte{}, images: map[imageSpec]*image{},
	}
	k.clusters = append(k.clusters, c)
	for _, monitor := range monitors {
		for port, banner := range map[uint16]string{6789: "ceph v027", 3300: "ceph v2\n"} {
			address := netip.AddrPortFrom(netip.MustParseAddr(monitor), port)
			c.servers[address] = port == 3300
			k.model.Listen(address, func(context.Context, []byte) ([]byte, error) {
				defer k.lock()()
				if c.down {
					return nil, syscall.ECONNREFUSED
				}
				return []byte(banner), nil
			})
		}
	}
	return c
}

// AddUser adds a cephx user who may use every image, and returns the secrets for it.
func (c *Cluster) AddUser(user string) attach.Secrets {
	defer c.client.lock()()
	sum := sha256.Sum256([]byte(c.fsid + user))
	c.keys[user] = slices.Concat([]byte{1, 0}, sum[16:24], []byte{16, 0}, sum[:16])
	return attach.Secrets{rbd.UserSecret: user, rbd.KeySecret: base64.StdEncoding.EncodeToString(c.keys[user])}
}

// Create adds a blank image, and returns its Source.
func (c *Cluster) Create(pool, name string, size int64) rbd.Image {
	return c.CreateIn(pool, "", name, size)
}

// CreateIn is Create for an image in a RADOS namespace.
func (c *Cluster) CreateIn(pool, namespace, name string, size int64) rbd.Image {
	defer c.client.lock()()
	source := rbd.Image{Monitors: slices.Clone(c.monitors), Pool: pool, Namespace: namespace, Name: name}
	c.lastID++
	c.addImage(source, &image{id: c.lastID, size: size, store: new(blockdocktest.Store)})
	return source
}

func (c *Cluster) addImage(source rbd.Image, added *image) {
	if c.images[newImageSpec(source)] != nil {
		panic(fmt.Sprintf("rbdtest: image %v already exists", newImageSpec(source)))
	}
	c.images[newImageSpec(source)] = added
}

func (c *Cluster) getImage(source rbd.Image) *image {
	found := c.images[newImageSpec(source)]
	if found == nil {
		panic(fmt.Sprintf("rbdtest: image %v does not exist", newImageSpec(source)))
	}
	return found
}

// Resize changes an image's size. A mapping shows that once it is refreshed.
func (c *Cluster) Resize(source rbd.Image, size int64) {
	defer c.client.lock()()
	c.getImage(source).size = size
}

// Rename renames an image with its snapshots, and returns its new Source. A mapping keeps the old name.
func (c *Cluster) Rename(source rbd.Image, newName string) rbd.Image {
	defer c.client.lock()()
	id, renamed := c.getImage(source).id, source
	renamed.Name = newName
	for old, moved := range c.images {
		if moved.id == id && old.image == source.Name {
			delete(c.images, old)
			c.addImage(rbd.Image{Pool: old.pool, Namespace: old.namespace, Name: newName, Snapshot: old.snapshot}, moved)
		}
	}
	return renamed
}

// Snapshot takes a snapshot of an image, and returns its Source.
func (c *Cluster) Snapshot(source rbd.Image, snapshot string) rbd.Image {
	defer c.client.lock()()
	origin := c.getImage(source)
	store := origin.store.Copy(0, origin.size)
	for _, m := range c.client.mappings {
		if m.image == origin {
			store = m.disk.Snapshot()
		}
	}
	c.lastID++
	source.Snapshot = snapshot
	c.addImage(source, &image{id: origin.id, snapshotID: c.lastID, size: origin.size, store: store})
	return source
}

// SetDown stops or restarts the monitors. Existing mappings keep working.
func (c *Cluster) SetDown(down bool) {
	defer c.client.lock()()
	c.down = down
}

// Mappings returns the node of each of the host's mappings from this cluster, sorted.
func (c *Cluster) Mappings() (nodes []string) {
	defer c.client.lock()()
	for number, m := range c.client.mappings {
		if m.cluster == c {
			nodes = append(nodes, "/dev/rbd"+strconv.Itoa(number))
		}
	}
	slices.Sort(nodes)
	return nodes
}
