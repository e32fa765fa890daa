package doctest

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	testName    = regexp.MustCompile(`\b(?:Test|Fuzz|Benchmark|Example)[A-Z_]\w*`)
	packagePath = regexp.MustCompile("(?:[ =]\\./|`)((?:attach|devwatch|examples|internal|lvm|mount|nsenter)(?:/[a-z][a-z0-9-]*)+)[` \n]")
)

// A page may cite a prefix of a name, as in a -run pattern.
func TestCitedTestsExist(t *testing.T) {
	sources := strings.Join(slices.Collect(maps.Values(readFiles(t, ".go"))), "\n")
	for page, content := range readFiles(t, ".md") {
		for _, name := range testName.FindAllString(goFence.ReplaceAllString(content, ""), -1) {
			assert.True(t, strings.Contains(sources, "\nfunc "+name), "%s: no function name starts with %s", page, name)
		}
	}
}

func TestCitedPackagesExist(t *testing.T) {
	for page, content := range readFiles(t, ".md") {
		for _, match := range packagePath.FindAllStringSubmatch(content, -1) {
			assert.DirExists(t, filepath.Join(repoRoot, match[1]), page)
		}
	}
}
