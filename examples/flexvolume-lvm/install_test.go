package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInstallIsAtomic(t *testing.T) {
	pluginDir := t.TempDir()
	target := filepath.Join(pluginDir, "kubernetes.io~lvm", "lvm")
	require.NoError(t, install([]string{pluginDir}, io.Discard))
	first, err := os.Stat(target)
	require.NoError(t, err)
	require.NoError(t, install([]string{pluginDir}, io.Discard))
	second, err := os.Stat(target)
	require.NoError(t, err)

	assert.False(t, os.SameFile(first, second), "the program was overwritten in place, while kubelet may be running it")
	executable, err := os.Stat(os.Args[0])
	require.NoError(t, err)
	assert.Equal(t, executable.Size(), second.Size())
	assert.EqualValues(t, 0o755, second.Mode())
	files, err := os.ReadDir(filepath.Dir(target))
	require.NoError(t, err)
	assert.Len(t, files, 1)
}

func TestInstallRejectsInvalidArguments(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, args := range [][]string{{"--help"}, {""}, {"a", "b"}} {
		assert.ErrorContains(t, install(args, io.Discard), "--volume-plugin-dir")
	}
}
