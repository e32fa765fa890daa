//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// PCI slots. The root disk comes first, so that it is /dev/vda in every boot.
const (
	rootSlot = 2 + iota
	scsiSlot
	silentSCSISlot
	serialSlot
	shareSlot
	firstFreeSlot
	lastSlot = 31
)

// machine is a running QEMU and the runner's ends of its three channels.
type machine struct {
	qemu    *exec.Cmd
	monitor *monitor
	control *os.File
	output  *os.File
}

// createOverlay creates the qcow2 overlay that receives this run's writes to the root disk.
func createOverlay(ctx context.Context, cfg config, imageDir string) error {
	cmd := newCommand(ctx, "qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", filepath.Join(imageDir, "root.img"), overlayPath(cfg))
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

// startMachine starts QEMU with its CPUs paused.
func startMachine(ctx context.Context, cfg config, imageDir string) (*machine, error) {
	qemu := newCommand(ctx, "qemu-system-x86_64", qemuArgs(cfg, imageDir)...)
	qemu.Stderr = os.Stderr
	var sockets [3]*os.File
	for i := range sockets {
		pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		sockets[i] = os.NewFile(uintptr(pair[0]), "QEMU")
		qemu.ExtraFiles = append(qemu.ExtraFiles, os.NewFile(uintptr(pair[1]), "runner"))
	}
	err := qemu.Start()
	for _, file := range qemu.ExtraFiles {
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return nil, err
	}
	return &machine{qemu: qemu, monitor: newMonitor(sockets[0]), control: sockets[1], output: sockets[2]}, nil
}

func (m *machine) stop() {
	// The guest needs no clean shutdown, and Wait can only report the SIGKILL.
	_ = m.qemu.Process.Kill()
	_ = m.qemu.Wait()
}

func qemuArgs(cfg config, imageDir string) []string {
	escape := strings.NewReplacer(",", ",,").Replace
	args := append(acceleratorArgs(cfg),
		"-S", "-m", "4G", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot",
		"-kernel", filepath.Join(imageDir, "vmlinux"), "-initrd", filepath.Join(imageDir, "initrd"),
		"-append", "console=ttyS0 loglevel=5 panic=-1 sysrq_always_enabled mitigations=off cryptomgr.notests no_timer_check tsc=reliable init_on_alloc=0 apparmor=0"+measureTSCParameter(),
		"-serial", "file:"+consolePath(cfg),
		"-drive", "id=root,if=none,format=qcow2,cache=unsafe,file="+escape(overlayPath(cfg)),
		"-device", fmt.Sprintf("virtio-blk-pci,drive=root,serial=guest-root,addr=%x", rootSlot),
		"-device", fmt.Sprintf("virtio-scsi-pci,id=scsi%d,addr=%[1]x", scsiSlot),
		"-device", fmt.Sprintf("virtio-scsi-pci,id=scsi%d,addr=%[1]x,hotplug=off,param_change=off", silentSCSISlot),
		"-device", fmt.Sprintf("virtio-serial-pci,max_ports=3,addr=%x", serialSlot),
		"-chardev", "socket,id=monitor,fd=3", "-mon", "monitor,mode=control",
		"-chardev", "socket,id=control,fd=4", "-device", "virtserialport,chardev=control,name=control",
		"-chardev", "socket,id=output,fd=5", "-device", "virtserialport,chardev=output,name=output",
	)
	for i, share := range []struct{ tag, path, readOnly string }{
		{"boot", cfg.runDir, "on"},
		{"source", cfg.source, "on"},
		{"cache", cfg.cache, "on"},
		{"out", cfg.out, "off"},
	} {
		args = append(args,
			"-fsdev", fmt.Sprintf("local,id=%s,path=%s,readonly=%s,security_model=none,multidevs=remap", share.tag, escape(share.path), share.readOnly),
			"-device", fmt.Sprintf("virtio-9p-pci,fsdev=%s,mount_tag=%[1]s,multifunction=on,addr=%x.%d", share.tag, shareSlot, i))
	}
	return args
}

// acceleratorArgs chooses KVM only on a processor with hardware virtualization. Some virtual machines
// have a /dev/kvm without it, which opens but cannot boot an ordinary kernel.
func acceleratorArgs(cfg config) []string {
	const readWrite = 6
	cpus, err := os.ReadFile("/proc/cpuinfo")
	if err == nil && regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpus) && syscall.Access("/dev/kvm", readWrite) == nil {
		return []string{"-accel", "kvm", "-cpu", "host", "-smp", "2"}
	}
	// On a busy host, two emulated processors occasionally lock up while the kernel patches its own code. Only the slow
	// suites and the benchmarks need the second one enough to risk that.
	processors := "1"
	if cfg.full || cfg.benchmarks {
		processors = "2"
	}
	// Without RDRAND the kernel lacks entropy, and each mkfs waits four seconds for a UUID.
	return []string{"-accel", "tcg,thread=multi", "-cpu", "Westmere,+rdrand", "-smp", processors}
}

func overlayPath(cfg config) string { return filepath.Join(cfg.runDir, "root.qcow2") }

func consolePath(cfg config) string { return filepath.Join(cfg.runDir, "console") }
