// Package iscsitest puts fake iSCSI targets, open-iscsi and multipath-tools on a fake host, so that iscsi.Volume runs
// without root.
//
//	node, host := attachtest.New(t, attach.Config{Kinds: []attach.Source{iscsi.Volume{}}})
//	target := iscsitest.Serve(host, "iqn.2027-01.com.example:array", "192.0.2.1", "192.0.2.2")
//	err := node.Stage(ctx, attach.Volume{ID: "pvc-1", Source: target.Create(1 << 30)}, "/staging")
//
// Data persists across a logout and a reboot. As on Linux, the host detects a new LUN only by a scan, and a new size
// only by a rescan. Host.CheckLeaks reports each remaining session, node record and map. A method panics on an invalid
// portal or LUN.
package iscsitest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/san"
)

// Host is a Linux host in memory. "go doc blockdocktest.Host" lists its methods.
type Host = blockdocktest.Host

// Target is a storage array that one Host can reach.
type Target struct {
	node    *initiator
	name    string
	portals []*portal
	chap    attach.Secrets
}

type portal struct {
	san.Portal
	target *Target
	down   bool
	luns   map[int]*volume
}

type volume struct {
	// name is the hexadecimal part of the WWID.
	name  string
	size  int64
	store *blockdocktest.Store
}

// Serve adds a target with no LUNs, and installs iscsiadm, multipath and multipathd if the host lacks them.
func Serve(host *Host, name string, portals ...string) *Target {
	t := &Target{node: getInitiator(host), name: name}
	for _, address := range mustParsePortals(portals) {
		t.portals = append(t.portals, &portal{Portal: address, target: t, luns: map[int]*volume{}})
	}
	defer t.node.lock()()
	t.node.targets = append(t.node.targets, t)
	return t
}

func mustParsePortals(portals []string) []san.Portal {
	parsed, err := san.ParsePortals(portals, iscsi.DefaultPort)
	panicOnError(err)
	return parsed
}

func panicOnError(err error) {
	if err != nil {
		panic("iscsitest: " + err.Error())
	}
}

// selectPortals returns the named portals, or all portals if names is empty.
func (t *Target) selectPortals(names ...string) (selected []*portal) {
	if len(names) == 0 {
		return t.portals
	}
	for _, address := range mustParsePortals(names) {
		i := slices.IndexFunc(t.portals, func(p *portal) bool { return p.Portal == address })
		if i < 0 {
			panicOnError(fmt.Errorf("%s has no portal %s", t.name, address))
		}
		selected = append(selected, t.portals[i])
	}
	return selected
}

// Create adds a blank disk at the lowest free LUN, and returns its Source.
func (t *Target) Create(size int64) iscsi.Volume {
	defer t.node.lock()()
	lun := 0
	for slices.ContainsFunc(t.portals, func(p *portal) bool { return p.luns[lun] != nil }) {
		lun++
	}
	return t.createVolume(lun, size)
}

// CreateAt is Create for a given LUN, on the given portals or by default on all. It replaces the disk at that LUN. An
// existing path reports the old disk until a rescan, and fails I/O after it.
func (t *Target) CreateAt(lun int, size int64, portals ...string) iscsi.Volume {
	defer t.node.lock()()
	return t.createVolume(lun, size, portals...)
}

func (t *Target) createVolume(lun int, size int64, portals ...string) iscsi.Volume {
	t.node.lastVolume++
	v := &volume{name: fmt.Sprintf("6001405%025x", t.node.lastVolume), size: size, store: new(blockdocktest.Store)}
	source := iscsi.Volume{Target: t.name, LUN: lun, WWID: "naa." + v.name}
	for _, p := range t.selectPortals(portals...) {
		p.luns[lun] = v
		source.Portals = append(source.Portals, p.String())
	}
	t.node.updateIOErrors()
	return source
}

// Delete removes the disk at a volume's LUN. The host's paths to it stay, and fail.
func (t *Target) Delete(volume iscsi.Volume) {
	defer t.node.lock()()
	for _, p := range t.portals {
		delete(p.luns, volume.LUN)
	}
	t.node.updateIOErrors()
}

// Resize changes the size of the disk at a volume's LUN.
func (t *Target) Resize(volume iscsi.Volume, size int64) {
	defer t.node.lock()()
	err := fmt.Errorf("%s has no LUN %d", t.name, volume.LUN)
	for _, p := range t.portals {
		if v := p.luns[volume.LUN]; v != nil {
			v.size, err = size, nil
		}
	}
	panicOnError(err)
}

// RequireCHAP denies later logins that lack these secrets, which have the keys of package iscsi. Nil allows all.
func (t *Target) RequireCHAP(secrets attach.Secrets) {
	defer t.node.lock()()
	t.chap = maps.Clone(secrets)
}

// SetDown takes a portal down or brings it back. While it is down, logins fail and so does I/O through it.
func (t *Target) SetDown(portal string, down bool) {
	defer t.node.lock()()
	t.selectPortals(portal)[0].down = down
	t.node.updateIOErrors()
}

// Sessions returns the sorted portals to which the host is logged in.
func (t *Target) Sessions() (portals []string) {
	defer t.node.lock()()
	for _, s := range t.node.sessions {
		if s.portal.target == t {
			portals = append(portals, s.portal.String())
		}
	}
	slices.Sort(portals)
	return portals
}

func (t *Target) authenticates(record map[string]string) bool {
	matchesCHAP := func(keys ...string) bool {
		return !slices.ContainsFunc(keys, func(key string) bool { return record[key] != t.chap[key] })
	}
	return len(t.chap) == 0 || record["node.session.auth.authmethod"] == "CHAP" && matchesCHAP(iscsi.UserSecret, iscsi.PasswordSecret) &&
		(record[iscsi.TargetUserSecret] == "" || matchesCHAP(iscsi.TargetUserSecret, iscsi.TargetPasswordSecret))
}
