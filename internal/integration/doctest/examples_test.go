package doctest

import (
	"go/doc"
	"go/parser"
	"go/token"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Without an output comment, go test compiles an example but does not run it.
func TestExamplesHaveOutput(t *testing.T) {
	exampleCount := 0
	for path, source := range readFiles(t, "_test.go") {
		file, err := parser.ParseFile(token.NewFileSet(), path, source, parser.ParseComments)
		require.NoError(t, err)
		for _, example := range doc.Examples(file) {
			exampleCount++
			assert.True(t, example.Output != "" || example.EmptyOutput, "%s: Example%s has no // Output: comment", path, example.Name)
		}
	}
	require.Positive(t, exampleCount)
}
