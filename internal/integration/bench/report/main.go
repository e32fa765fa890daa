// Command report turns the output of "make bench" into the tables and the chart of docs/performance.md.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"regexp"
	"strings"
)

func main() {
	page := flag.String("page", "", "a Markdown page whose tables to replace, with the chart beside it")
	flag.Parse()
	output, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	times := parseMedians(string(output))
	results, missing := matchRows(rows, times)
	if *page == "" {
		fmt.Print(formatTable(results), "\n", formatCallsTable(times))
		return
	}
	if len(missing) > 0 {
		log.Fatalf("the output lacks %s; run all of \"make bench\" and \"make bench-guest\" first", strings.Join(missing, ", "))
	}
	if err := rewritePage(*page, results, formatCallsTable(times)); err != nil {
		log.Fatal(err)
	}
}

// replaceTable replaces the table whose first line is that of table.
func replaceTable(page []byte, table string) []byte {
	header, _, _ := strings.Cut(table, "\n")
	return regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(header)+`\n(\|.*\n)*`).ReplaceAllLiteral(page, []byte(table))
}

func rewritePage(page string, results []result, calls string) error {
	content, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	if err := os.WriteFile(page, replaceTable(replaceTable(content, formatTable(results)), calls), 0o644); err != nil {
		return err
	}
	return os.WriteFile(strings.TrimSuffix(page, ".md")+".svg", []byte(drawChart(results)), 0o644)
}
