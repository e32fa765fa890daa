//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/blockdock/blockdock/internal/testutil/guest/protocol"
)

//go:embed boot.sh
var bootScript []byte

// errPowerCut ends a boot after which the guest must boot again.
var errPowerCut = errors.New("power cut")

// errNoBoot is retried once: with two emulated processors, a kernel occasionally panics while it patches its own code.
var errNoBoot = errors.New("the guest stopped before it had booted")

// session is one run of a test binary, through as many boots as its power cuts cause.
type session struct {
	cfg      config
	imageDir string

	// These belong to the goroutine that serves requests.
	disks     diskSet
	powerCuts map[string]int // by test

	results results // belongs to the goroutine that reads the output
}

func runTests(ctx context.Context, cfg config, imageDir string) error {
	s := &session{cfg: cfg, imageDir: imageDir, disks: diskSet{dir: cfg.runDir}, powerCuts: map[string]int{}}
	if err := os.WriteFile(filepath.Join(cfg.runDir, "boot.sh"), bootScript, 0o600); err != nil {
		return err
	}
	if err := createOverlay(ctx, cfg, imageDir); err != nil {
		return err
	}
	// Each boot gets a new QEMU. After a reset, code translated earlier makes emulation up to ten times slower.
	err := s.boot(ctx)
	for retried := false; errors.Is(err, errPowerCut) || errors.Is(err, errNoBoot) && !retried; {
		retried = errors.Is(err, errNoBoot)
		log.Print(err)
		err = s.boot(ctx)
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		s.showConsole()
	}
	return err
}

func (s *session) boot(ctx context.Context) (err error) {
	if err := s.writeJob(); err != nil {
		return err
	}
	bootCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	machine, err := startMachine(bootCtx, s.cfg, s.imageDir)
	if err != nil {
		return err
	}
	var server sync.WaitGroup
	defer func() {
		machine.stop()
		cancel()
		server.Wait()
		err = cmp.Or(context.Cause(ctx), err)
	}()

	if err := machine.monitor.execute("qmp_capabilities", qmpArguments{}); err != nil {
		return err
	}
	if err := s.disks.reconnect(machine.monitor); err != nil {
		return err
	}
	if err := machine.monitor.execute("cont", qmpArguments{}); err != nil {
		return err
	}
	server.Go(func() { s.serveRequests(bootCtx, machine.control) })
	return s.followOutput(machine.output)
}

// writeJob tells the next boot what to run: the guest tests that have not yet finished.
func (s *session) writeJob() error {
	workDir, err := os.Getwd()
	if err != nil {
		return err
	}
	args := append(slices.Clone(s.cfg.command), "-test.timeout="+s.cfg.timeout.String(), "-test.outputdir="+s.cfg.out,
		"-test.skip="+s.results.skipPattern())
	for i, arg := range args {
		args[i] = quoteShell(arg)
	}
	job := fmt.Sprintf("source=%s cache=%s GUEST_OUT=%s directory=%s\nset -- %s\n",
		quoteShell(s.cfg.source), quoteShell(s.cfg.cache), quoteShell(s.cfg.out), quoteShell(workDir), strings.Join(args, " "))
	return os.WriteFile(filepath.Join(s.cfg.runDir, "job.sh"), []byte(job), 0o600)
}

func quoteShell(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// followOutput copies the guest's output until the tests end or cut the power.
func (s *session) followOutput(output io.Reader) error {
	powerOn, booted := time.Now(), false
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		testOutput, event, _ := strings.Cut(line, protocol.Marker)
		fmt.Print(testOutput)
		s.results.recordLine(testOutput)
		event, status, _ := strings.Cut(strings.TrimSpace(event), " ")
		switch {
		case err != nil && !booted:
			return errNoBoot
		case err != nil:
			return errors.New("the guest stopped before the tests ended")
		case event == protocol.Booted:
			booted = true
			log.Printf("kernel %s booted in %.1fs", s.cfg.kernel, time.Since(powerOn).Seconds())
		case event == protocol.PowerCut:
			return errPowerCut
		case event == protocol.Exit:
			return s.results.checkOutcome(status)
		}
	}
}

// serveRequests handles the tests' requests until QEMU exits.
func (s *session) serveRequests(ctx context.Context, control io.ReadWriter) {
	requests, replies := json.NewDecoder(control), json.NewEncoder(control)
	for {
		var request protocol.Request
		if requests.Decode(&request) != nil {
			return
		}
		reply, err := s.handleRequest(ctx, request)
		if err != nil {
			reply.Error = err.Error()
		}
		if replies.Encode(reply) != nil {
			return
		}
	}
}

func (s *session) handleRequest(ctx context.Context, request protocol.Request) (reply protocol.Reply, err error) {
	switch {
	case request.Plug != nil:
		var plugged *disk
		if plugged, err = s.disks.plug(request.Test, *request.Plug); err == nil {
			reply.Disk, reply.Glob = plugged.id, plugged.sysfsGlob()
		}
	case request.Resize != nil:
		err = s.disks.resize(request.Resize.Disk, request.Resize.Size)
	case request.Unplug != "":
		err = s.disks.unplug(request.Unplug)
	case request.Script != nil:
		reply.Dir, err = s.runScript(ctx, *request.Script)
	case request.Boot:
		test, _, _ := strings.Cut(request.Test, "/")
		reply.Boot = 1 + s.powerCuts[test]
	case request.PowerCut:
		s.powerCuts[request.Test]++
	}
	return reply, err
}

func (s *session) runScript(ctx context.Context, script protocol.Script) (string, error) {
	dir, err := os.MkdirTemp(s.cfg.runDir, "files-")
	if err != nil {
		return "", err
	}
	cmd := newCommand(ctx, "sh", append([]string{"-ec", script.Text, "sh"}, script.Args...)...)
	cmd.Env = append(os.Environ(), "OUT="+dir, "CACHE="+s.cfg.cache)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("script on the host: %w\n%s", err, output)
	}
	return dir, nil
}

func (s *session) showConsole() {
	console, err := os.ReadFile(consolePath(s.cfg))
	if err != nil {
		log.Print(err)
		return
	}
	lines := strings.Split(strings.ReplaceAll(string(console), "\r", ""), "\n")
	log.Printf("the console ends with:\n%s", strings.Join(lines[max(0, len(lines)-80):], "\n"))
}
