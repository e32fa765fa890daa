//go:build guest

package iscsi_test

import (
	"context"
	"testing"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/iscsi"
	"github.com/blockdock/blockdock/internal/testutil/crash"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) {
	crash.RunIfChild(runChild)
	testenv.Main(m)
}

var killTestVolume = attach.Volume{ID: "a", Source: iscsi.Volume{Target: targetName, Portals: portals[:2], LUN: 1}, Secrets: chap}

// childRequest makes a child process stage or unstage killTestVolume in Dir, and kill itself at mutating call KillAt.
type childRequest struct {
	Operation, Dir string
	KillAt         int
}

func runChild(request childRequest) error {
	namespace := testenv.WithInterceptor(nil, crash.KillAtChange(request.KillAt, false))
	node, err := attach.New(attach.Config{StateDir: request.Dir + "/state", Kinds: kinds, Namespace: namespace})
	if err != nil {
		return err
	}
	staging := request.Dir + "/" + killTestVolume.ID
	if request.Operation == "stage" {
		return node.Stage(context.Background(), killTestVolume, staging)
	}
	return node.Unstage(context.Background(), killTestVolume.ID, staging)
}
