//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// monitor is a client of the QEMU Machine Protocol, QMP.
type monitor struct {
	mu      sync.Mutex
	encoder *json.Encoder
	decoder *json.Decoder
}

// qmpArguments are the arguments of a QMP command. QEMU validates their types.
type qmpArguments map[string]any

type qmpMessage struct {
	Return json.RawMessage
	Error  *struct{ Desc string }
	Event  string
	Data   struct{ Device string }
}

func newMonitor(conn io.ReadWriter) *monitor {
	return &monitor{encoder: json.NewEncoder(conn), decoder: json.NewDecoder(conn)}
}

func (m *monitor) execute(name string, args qmpArguments) error {
	return m.executeUntil(name, args, func(msg qmpMessage) bool { return msg.Return != nil })
}

// removeDevice returns when the device is removed. On PCI, the guest must acknowledge the removal.
func (m *monitor) removeDevice(id string) error {
	var answered, deleted bool
	return m.executeUntil("device_del", qmpArguments{"id": id}, func(msg qmpMessage) bool {
		answered = answered || msg.Return != nil
		deleted = deleted || msg.Event == "DEVICE_DELETED" && msg.Data.Device == id
		return answered && deleted
	})
}

func (m *monitor) executeUntil(name string, args qmpArguments, done func(qmpMessage) bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.encoder.Encode(qmpArguments{"execute": name, "arguments": args}); err != nil {
		return fmt.Errorf("QEMU %s: %w", name, err)
	}
	for {
		var msg qmpMessage
		if err := m.decoder.Decode(&msg); err != nil {
			return fmt.Errorf("QEMU %s: %w", name, err)
		}
		if msg.Error != nil {
			return fmt.Errorf("QEMU %s: %s", name, msg.Error.Desc)
		}
		if done(msg) {
			return nil
		}
	}
}
