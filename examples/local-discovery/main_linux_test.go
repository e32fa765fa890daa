package main

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blockdock/blockdock/devwatch"
	"github.com/blockdock/blockdock/internal/testutil/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type lineWriter chan string

func (l lineWriter) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestReportsEachChange(t *testing.T) {
	root, dir := testenv.NewTmpfsDir(t), testenv.NewTmpfsDir(t)+"/disks[1]"
	loop, protected := testenv.NewLoop(t, 1<<20), testenv.AttachReadOnlyLoop(t, testenv.NewImage(t, 1<<20))
	ctx, cancel := context.WithCancel(t.Context())
	out, done := make(lineWriter, 100), make(chan error)
	go func() { done <- watchDirectory(ctx, devwatch.Config{Root: root}, dir, out) }()
	expectLine := func(pattern string) {
		t.Helper()
		select {
		case line := <-out:
			require.Regexp(t, pattern, line)
		case <-time.After(30 * time.Second):
			t.Fatal("nothing was printed; expected", pattern)
		}
	}
	expectLine(`^waiting `)

	require.NoError(t, os.Symlink(loop, testenv.Mkdir(t, dir)+"/a"))
	expectLine(`^unusable .*/a: .*dangling symlink.*` + loop + `.*static copy.*mount the host's /dev`)
	testenv.RunTool(t, "cp", "-a", loop, protected, root)
	expectLine(`^usable .*/a: ` + root + `/loop\d+, 1048576 bytes loop:`)
	require.NoError(t, os.Symlink(protected, dir+"/b"))
	expectLine(`^unusable .*/b: .*write-protected`)
	require.NoError(t, os.WriteFile(dir+"/c", nil, 0o600))
	expectLine(`^unusable .*/c: .*regular file`)
	require.NoError(t, os.Remove(dir+"/a"))
	expectLine(`^removed .*/a\n`)

	cancel()
	require.NoError(t, <-done)
	require.ErrorContains(t, watchDirectory(t.Context(), devwatch.Config{}, dir+"/c", out), "not a directory")
}
