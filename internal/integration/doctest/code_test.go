package doctest

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// preamble declares the variables that a code block may use without declaring them.
const preamble = `
var (
	ctx     context.Context
	err     error
	t       *testing.T
	ns      *nsenter.Namespace
	node    *attach.Node
	volume  attach.Volume
	secrets attach.Secrets
	watcher *devwatch.Watcher
	g       *lvm.Group
	m       *mount.KubeMounter
	host    *attachtest.Host
	options []string
	client  interface{ Attach(ctx context.Context, volume, node string) (string, error) }

	id, volumeID, nodeID, device, path, staging, target, key, passphrase string
)
`

// externalImports are the packages that a code block may use besides blockdock's. A block that needs gRPC must instead
// be a verbatim excerpt of an example.
var externalImports = []string{
	"context", "errors", "fmt", "log", "log/slog", "os", "strings", "syscall", "testing", "testing/synctest", "time",
	"github.com/stretchr/testify/require", "k8s.io/mount-utils",
}

var (
	goFence     = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	declaration = regexp.MustCompile(`(?m)^(func|type) `)
)

// loadImports returns an import declaration for every package that blocks may use, and their importer.
func loadImports(t *testing.T, fileSet *token.FileSet) (string, types.Importer) {
	list := exec.Command("go", slices.Concat([]string{"list", "-export", "-f", "{{.Name}} {{.ImportPath}} {{.Export}}", "./..."}, externalImports)...)
	list.Dir, list.Stderr = repoRoot, os.Stderr
	out, err := list.Output()
	require.NoError(t, err)
	var imports strings.Builder
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		name, path := fields[0], fields[1]
		if path == "k8s.io/mount-utils" {
			name = "mountutils"
		}
		if name != "main" && fields[2] != "" && (name == "guest" || !strings.Contains(path, "/internal/")) {
			exports[path] = fields[2]
			fmt.Fprintf(&imports, "import %s %q\n", name, path)
		}
	}
	return imports.String(), importer.ForCompiler(fileSet, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

func TestCodeBlocksCompile(t *testing.T) {
	fileSet, sources, blockCount := token.NewFileSet(), slices.Collect(maps.Values(readFiles(t, ".go"))), 0
	imports, packageImporter := loadImports(t, fileSet)
	for page, content := range readFiles(t, ".md") {
		program := "package page\n" + imports + preamble
		for _, bounds := range goFence.FindAllStringSubmatchIndex(content, -1) {
			block := content[bounds[2]:bounds[3]]
			if blockCount++; slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, block) }) {
				continue
			}
			code := fmt.Sprintf("\n//line %s:%d\n%s", page, 1+strings.Count(content[:bounds[2]], "\n"), block)
			if !declaration.MatchString(block) {
				code = "func _() {" + code + "}\n"
			}
			program += code
		}
		file, err := parser.ParseFile(fileSet, "preamble", program, 0)
		if !assert.NoError(t, err) {
			continue
		}
		checker := types.Config{Importer: packageImporter, Error: func(err error) {
			// A block may leave a result unused.
			if message := err.Error(); !strings.Contains(message, "and not used") {
				t.Error(message)
			}
		}}
		_, _ = checker.Check("page", fileSet, []*ast.File{file}, nil)
	}
	require.Positive(t, blockCount)
}
