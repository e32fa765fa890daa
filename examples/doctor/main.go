// Command doctor checks whether a storage driver can run in this environment, and prints a remedy for each problem.
//
//	doctor                        # in this process's own namespaces
//	doctor --host /proc/1 --json  # on the host, from a pod
//
// It exits with 1 if a check fails, and with 2 on a usage error.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/blockdock/blockdock/attach"
	"github.com/blockdock/blockdock/attach/preflight"
	"github.com/blockdock/blockdock/nsenter"
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) (status int) {
	var (
		config preflight.Config
		tools  nsenter.Config
	)
	flags := flag.NewFlagSet("doctor", flag.ContinueOnError)
	flags.SetOutput(stderr)
	addListFlag := func(values *[]string, name, usage string) {
		flags.Func(name, usage, func(value string) error {
			*values = append(*values, value)
			return nil
		})
	}
	asJSON := flags.Bool("json", false, "print the report as JSON")
	host := flags.String("host", "", "check in the namespaces of this process `directory`, such as /proc/1")
	flags.StringVar(&config.KubeletDir, "kubelet-dir", "", "kubelet's root `directory` (default: detect it)")
	flags.StringVar(&config.StateDir, "state-dir", attach.DefaultStateDir, "the `directory` of records and locks")
	addListFlag(&config.FSTypes, "fs", "the filesystem `types` in use, separated by commas (default ext4)")
	addListFlag(&config.Tools, "tools", "additional `programs` that the driver runs")
	addListFlag(&config.Modules, "modules", "kernel `modules` that the driver needs")
	addListFlag(&tools.ToolPath, "tool-path", "with --host, the host's `directories` of programs, separated by colons")
	addListFlag(&tools.FallbackTools, "fallback-tools", "with --host, the `programs` to run from this container if the host lacks them")
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	if flags.NArg() > 0 {
		fmt.Fprintf(stderr, "doctor: unexpected argument %q; see --help\n", flags.Arg(0))
		return 2
	}

	report := runChecks(*host, tools, config)
	write := writeTable
	if *asJSON {
		write = writeJSON
	}
	if err := write(stdout, report); err != nil {
		fmt.Fprintln(stderr, err)
		return 1
	}
	if report.Err() != nil {
		return 1
	}
	return 0
}

func runChecks(host string, tools nsenter.Config, config preflight.Config) preflight.Report {
	if host != "" {
		ns, err := nsenter.OpenWith(host, tools)
		if err != nil {
			observation, remedy, _ := strings.Cut(err.Error(), "; ")
			return preflight.Report{Checks: []preflight.Check{{Name: "namespace", Status: preflight.Fail, Seen: observation, Cure: remedy}}}
		}
		defer ns.Close()
		config.Namespace = ns
	}
	return preflight.Run(context.Background(), config)
}

func writeJSON(out io.Writer, report preflight.Report) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

func writeTable(out io.Writer, report preflight.Report) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STATUS\tCHECK\tOBSERVED")
	for _, check := range report.Checks {
		fmt.Fprintf(table, "%s\t%s\t%s\n", strings.ToUpper(string(check.Status)), check.Name, check.Seen)
		if check.Cure != "" {
			fmt.Fprintf(table, "\t\tremedy: %s\n", check.Cure)
		}
	}
	return table.Flush()
}
