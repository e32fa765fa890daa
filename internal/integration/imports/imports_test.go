package imports

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/blockdock/blockdock"

// listedPackage is the output of "go list" for one package, without its test files. Paths in this module are relative
// to it, and the root package is ".".
type listedPackage struct {
	ImportPath, Dir        string
	GoFiles, Imports, Deps []string
}

func listPackages(t *testing.T) []listedPackage {
	list := exec.Command("go", "list", "-tags=guest,full", "-json=ImportPath,Dir,GoFiles,Imports,Deps", module+"/...")
	list.Env, list.Stderr = append(os.Environ(), "GOOS=linux"), os.Stderr
	output, err := list.Output()
	require.NoError(t, err)
	// The standard library has an internal directory too.
	relative := strings.NewReplacer(`"internal/`, `"std:internal/`, `"`+module+`/`, `"`, `"`+module+`"`, `"."`)
	decoder := json.NewDecoder(strings.NewReader(relative.Replace(string(output))))
	var packages []listedPackage
	for {
		var p listedPackage
		if err := decoder.Decode(&p); err != nil {
			require.ErrorIs(t, err, io.EOF)
			return packages
		}
		packages = append(packages, p)
	}
}

const (
	testSupport = `[a-z/]+test|internal/(fake|testutil|integration)(/.*)?`
	sources     = `attach/(loop|lv|cloud|iscsi|nvmeof|rbd|luks)|internal/san`
)

func matchWhole(pattern, path string) bool {
	return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(path)
}

func TestImportDirection(t *testing.T) {
	production := slices.DeleteFunc(listPackages(t), func(p listedPackage) bool { return matchWhole(testSupport, p.ImportPath) })
	for name, rule := range map[string]struct {
		importers, except, forbidden string
		// directOnly allows the forbidden packages as indirect dependencies.
		directOnly bool
	}{
		"production code has no test support":   {importers: `.*`, forbidden: testSupport + `|testing|github.com/stretchr/.*`},
		"the root package is at the bottom":     {importers: `\.`, forbidden: `internal/(sys|task|errdefs).*|[a-z]+\.[a-z]+/.*`},
		"internal code is below the public API": {importers: `internal/.*`, except: sources, forbidden: `(attach|devwatch|mount|lvm|nsenter)(/.*)?`, directOnly: true},
		"the base packages are independent":     {importers: `devwatch|mount|lvm`, forbidden: `(attach|devwatch|mount|lvm|nsenter)(/.*)?`},
		"attach knows no Source":                {importers: `attach`, forbidden: `attach/.*|lvm|nsenter`},
		"devwatch and lvm link no Kubernetes":   {importers: `devwatch|lvm`, forbidden: `k8s.io/.*`},
		"Sources use only attach.Host":          {importers: sources, forbidden: `internal/(sys(/.*)?|blockdev)|os|os/exec`, directOnly: true},
		"examples use only the public API":      {importers: `examples/.*`, forbidden: `internal/.*`, directOnly: true},
	} {
		t.Run(name, func(t *testing.T) {
			checkedCount := 0
			for _, p := range production {
				if !matchWhole(rule.importers, p.ImportPath) || matchWhole(rule.except, p.ImportPath) {
					continue
				}
				checkedCount++
				imports := p.Deps
				if rule.directOnly {
					imports = p.Imports
				}
				forbidden := slices.DeleteFunc(slices.Clone(imports), func(path string) bool { return !matchWhole(rule.forbidden, path) })
				assert.Empty(t, forbidden, "forbidden imports of %s", p.ImportPath)
			}
			require.Positive(t, checkedCount)
		})
	}
}

// An importer would inherit a dependency on the runtime's internals.
func TestNoLinkname(t *testing.T) {
	for _, p := range listPackages(t) {
		for _, name := range p.GoFiles {
			source, err := os.ReadFile(filepath.Join(p.Dir, name))
			require.NoError(t, err)
			assert.False(t, strings.Contains(string(source), "//go:linkname"), "%s/%s uses go:linkname", p.ImportPath, name)
		}
	}
}
