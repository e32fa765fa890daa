package sys_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Any host access outside a Backend would bypass Config.Namespace.
func TestProductionCodeUsesOnlyBackend(t *testing.T) {
	const moduleRoot = "../.."
	exemptDir := regexp.MustCompile(`^(\.[^.].*|examples|scripts|.*test|internal/(sys|osthread|fake|testutil|integration))$`)
	forbiddenImports := []string{"os/exec", "io/ioutil", "golang.org/x/sys/unix", "github.com/moby/sys/mountinfo"}
	// Calls into these packages are forbidden unless allowedCall matches.
	restrictedPackages := []string{"os", "syscall", "filepath", "net"}
	allowedCall := regexp.MustCompile(`^(os\.(Getenv|NewSyscallError|Is\w+)|syscall\.(Errno|Signal)|filepath\.(Base|Clean|Dir|IsAbs|Join|Match)|net\.(JoinHostPort|SplitHostPort|Parse\w+))$`)

	fileSet, fileCount := token.NewFileSet(), 0
	require.NoError(t, filepath.WalkDir(moduleRoot, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && exemptDir.MatchString(strings.TrimPrefix(filepath.ToSlash(name), moduleRoot+"/")):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(fileSet, name, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		fileCount++
		for _, spec := range file.Imports {
			if imported, _ := strconv.Unquote(spec.Path.Value); slices.Contains(forbiddenImports, imported) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
		for node := range ast.Preorder(file) {
			if pkg, function, args := splitQualifiedCall(node); slices.Contains(restrictedPackages, pkg) && !allowedCall.MatchString(pkg+"."+function) {
				t.Errorf("%s calls %s.%s", fileSet.Position(node.Pos()), pkg, function)
			} else if function == "BackendFor" && identifierName(args[0]) == "nil" {
				t.Errorf("%s calls BackendFor(nil)", fileSet.Position(node.Pos()))
			}
		}
		return nil
	}))
	require.Greater(t, fileCount, 100)
}

// splitQualifiedCall returns the parts of pkg.function(args), and zero values for any other node.
func splitQualifiedCall(node ast.Node) (pkg, function string, args []ast.Expr) {
	if call, ok := node.(*ast.CallExpr); ok {
		if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
			return identifierName(selector.X), selector.Sel.Name, call.Args
		}
	}
	return "", "", nil
}

func identifierName(expr ast.Expr) string {
	if identifier, ok := expr.(*ast.Ident); ok {
		return identifier.Name
	}
	return ""
}
