package lukstest_test

import (
	"testing"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/attachtest"
	"github.com/blockdock/blockdock/attach/luks"
	"github.com/blockdock/blockdock/attach/luks/lukstest"
)

func TestContract(t *testing.T) {
	attachtest.TestSource(t, func(t *testing.T) attachtest.SourceRig {
		rig := attachtest.FakeRig(t)
		host := rig.Namespace.(*lukstest.Host)
		lukstest.Install(host)
		return attachtest.SourceRig{
			Rig: rig, Kinds: []attach.Source{luks.Encrypted{}}, Secrets: attach.Secrets{"passphrase": "correct horse"},
			Create: func(_ string, size int64) attach.Source {
				return luks.Encrypted{Source: attach.Path(host.Plug(attachtest.DiskSpec{Size: size}).Path())}
			},
			Grow: func(source attach.Source, size int64) {
				host.Disk(string(source.(luks.Encrypted).Source.(attach.Path))).Resize(size)
			},
		}
	})
}
