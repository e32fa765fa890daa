package iscsitest

import (
	"errors"
	"fmt"
	"net"
	pathpkg "path"
	"slices"
	"strconv"
	"strings"

	"github.com/blockdock/blockdock/blockdocktest"
	"github.com/blockdock/blockdock/internal/san"
	"github.com/blockdock/blockdock/internal/sys"
)

const recordsDir = "/etc/iscsi/nodes"

// defaultRecord has the defaults of Red Hat's iscsid.conf, which scan every LUN and log in at boot.
const defaultRecord = "node.startup = automatic\nnode.session.scan = auto\n"

// The exit statuses of iscsiadm.
const (
	statusDatabase        = 6
	statusInvalidArgument = 7
	statusTimedOut        = 8
	statusSessionExists   = 15
	statusLoginDenied     = 19
	statusNoObjectsFound  = 21
	statusNotAuthorized   = 24
)

func (n *initiator) runISCSIAdm(p *blockdocktest.Process) int {
	line := strings.Join(p.Args, " ")
	var (
		id                      int
		target, address, action string
	)
	if _, err := fmt.Sscanf(line, "-m session -r %d --logout", &id); err == nil {
		i := slices.IndexFunc(n.sessions, func(s *session) bool { return s.id == id })
		if i < 0 {
			return p.Exit(statusNoObjectsFound, "iscsiadm: No matching sessions found")
		}
		n.endSession(n.sessions[i])
		return 0
	}
	if _, err := fmt.Sscanf(line, "-m node -T %s -p %s -I default", &target, &address); err == nil {
		_, action, _ = strings.Cut(line, " -I default ")
	}
	portal, err := parsePortal(address)
	switch {
	case err == nil && action == "--login":
		return n.logIn(p, target, portal)
	case err == nil && action == "-o new":
		file := recordFile(target, portal)
		if err := errors.Join(sys.MkdirAll(n.model, pathpkg.Dir(file), 0o700), n.model.WriteFile(file, []byte(defaultRecord))); err != nil {
			return p.Exit(statusDatabase, "iscsiadm: %v", err)
		}
		return 0
	}
	return p.Exit(statusInvalidArgument, "the fake iscsiadm does not support the arguments %q", line)
}

// parsePortal accepts any port, including zero, as iscsiadm does.
func parsePortal(address string) (portal san.Portal, err error) {
	var port string
	portal.Host, port, err = net.SplitHostPort(address)
	if err == nil {
		portal.Port, err = strconv.Atoi(port)
	}
	return portal, err
}

func recordFile(target string, address san.Portal) string {
	return recordsDir + "/" + target + "/" + address.Host + "," + strconv.Itoa(address.Port)
}

// readRecord returns an empty map if the node record does not exist.
func (n *initiator) readRecord(target string, address san.Portal) map[string]string {
	content, _ := n.model.ReadFile(recordFile(target, address))
	record := map[string]string{}
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(line, "=")
		record[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return record
}

func (n *initiator) logIn(p *blockdocktest.Process, target string, address san.Portal) int {
	record := n.readRecord(target, address)
	var listening []*portal
	for _, t := range n.targets {
		listening = append(listening, slices.DeleteFunc(slices.Clone(t.portals), func(p *portal) bool { return p.Portal != address || p.down })...)
	}
	i := slices.IndexFunc(listening, func(p *portal) bool { return p.target.name == target })
	switch {
	case len(record) == 0:
		return p.Exit(statusNoObjectsFound, "iscsiadm: No records found")
	case len(listening) == 0:
		return p.Exit(statusTimedOut, "iscsiadm: initiator reported error (8 - connection timed out)")
	case i < 0:
		return p.Exit(statusLoginDenied, "iscsiadm: initiator reported error (19 - encountered non-retryable iSCSI login failure)")
	case slices.ContainsFunc(n.sessions, func(s *session) bool { return s.portal == listening[i] }):
		return p.Exit(statusSessionExists, "iscsiadm: default: 1 session requested, but 1 already present.")
	case !listening[i].target.authenticates(record):
		return p.Exit(statusNotAuthorized, "iscsiadm: initiator reported error (24 - iSCSI login failed due to authorization failure)")
	}
	if s := n.startSession(listening[i]); record["node.session.scan"] != "manual" {
		n.scanAllLUNs(s)
	}
	return 0
}

func (n *initiator) logInAtBoot() {
	for _, t := range n.targets {
		for _, p := range t.portals {
			if n.readRecord(t.name, p.Portal)["node.startup"] == "automatic" {
				n.logIn(new(blockdocktest.Process), t.name, p.Portal)
			}
		}
	}
}
