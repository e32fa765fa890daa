package doctest

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const repoRoot = "../../.."

// readFiles returns the content of each file in the repository whose name ends in suffix, keyed by path.
func readFiles(t *testing.T, suffix string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(repoRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err == nil && path != repoRoot && entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case err == nil && strings.HasSuffix(path, suffix):
			var content []byte
			content, err = os.ReadFile(path)
			found[path] = string(content)
		}
		return err
	}))
	require.NotEmpty(t, found)
	return found
}

var (
	linkPattern    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)$`)
	nonAnchorChars = regexp.MustCompile(`[^a-z0-9 -]`)
	anyFence       = regexp.MustCompile("(?ms)^```.*?^```")
)

func TestRelativeLinks(t *testing.T) {
	pages := readFiles(t, ".md")
	for page, content := range pages {
		for _, match := range linkPattern.FindAllStringSubmatch(anyFence.ReplaceAllString(content, ""), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, page)
			anchors := []string{""}
			for _, title := range headingPattern.FindAllStringSubmatch(pages[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(nonAnchorChars.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, match[2], page)
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	pages := readFiles(t, ".md")
	for page := range pages {
		if name, found := strings.CutPrefix(page, repoRoot+"/docs/"); found {
			assert.True(t, strings.Contains(pages[repoRoot+"/README.md"], "(docs/"+name+")"), name)
		}
	}
}

var exportedError = regexp.MustCompile(`(?m)^(?:\t|var )(Err[A-Z]\w*) +(?:error +)?=`)

func TestErrorsAreDocumented(t *testing.T) {
	page, errorCount := readFiles(t, ".md")[repoRoot+"/docs/errors.md"], 0
	for path, content := range readFiles(t, ".go") {
		if strings.Contains(path, "/internal/") || strings.HasSuffix(path, "_test.go") {
			continue
		}
		for _, match := range exportedError.FindAllStringSubmatch(content, -1) {
			errorCount++
			assert.True(t, strings.Contains(page, match[1]+"`"), "%s of %s", match[1], path)
		}
	}
	require.Positive(t, errorCount)
}
