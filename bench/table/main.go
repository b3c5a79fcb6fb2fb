// Table reads the output of the benchmarks in bench/peers, and prints their figures beside the targets, as Markdown.
package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
)

// figures are by a benchmark's name and a unit, as in "Sample/build opm-s".
type figures map[string]float64

var resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.*)$`)

func parse(output string) figures {
	f := figures{}
	for _, line := range resultLine.FindAllStringSubmatch(output, -1) {
		for words := strings.Fields(line[2]); len(words) >= 2; words = words[2:] {
			if value, err := strconv.ParseFloat(words[0], 64); err == nil {
				f[line[1]+" "+words[1]] = value
			}
		}
	}
	return f
}

// A row compares one of our figures with a bound: a number, or a multiple of another figure.
type row struct {
	work, ours string
	// other is the figure that is shown beside it, and whose.
	whose, other string
	target       string
	most         float64
	relative     bool
}

var rows = []row{
	{"`--help`", "Start operon-s", "opm", "Start opm-s", "150 ms", 0.15, false},
	{"`check`", "Start check-s", "", "", "150 ms", 0.15, false},
	{"`catalog validate`", "Validate operon-s", "opm", "Validate opm-s", "5 times as fast", 1. / 5, true},
	{"its memory", "Validate operon-MB", "opm", "Validate opm-MB", "no more", 1, true},
	{"`catalog build` of the sample", "Sample/build operon-s", "opm", "Sample/build opm-s", "3 times as fast", 1. / 3, true},
	{"its memory", "Sample/build operon-MB", "opm", "Sample/build opm-MB", "", 0, true},
	{"`catalog build` of the corpus", "Corpus/build operon-s", "", "", "", 0, false},
	{"its memory", "Corpus/build operon-MB", "", "", "500 MB", 500, false},
	{"`catalog serve` of the sample, cold", "Sample/serve operon-s", "opm", "Sample/serve opm-s", "5 times as fast", 1. / 5, true},
	{"`catalog serve` of the corpus, cold", "Corpus/serve cold-s", "", "", "", 0, false},
	{"with its cache", "Corpus/serve operon-s", "", "", "1 s", 1, false},
	{"Resolving its slowest package", "Corpus/resolve operon-s", "", "", "10 ms", 0.01, false},
	{"One install", "Cluster/operon operon-one-s", "directly", "Cluster/operon floor-one-s", "1.3 times", 1.3, true},
	{"beside OLM", "Cluster/operon operon-one-s", "OLM", "Cluster/olm olm-one-s", "", 0, true},
	{"its writes", "Cluster/operon operon-one-writes", "OLM", "Cluster/olm olm-one-writes", "half", 0.5, true},
	{"Many installs at once", "Cluster/operon operon-many-s", "directly", "Cluster/operon floor-many-s", "1.3 times", 1.3, true},
	{"beside OLM", "Cluster/operon operon-many-s", "OLM", "Cluster/olm olm-many-s", "", 0, true},
	{"their writes", "Cluster/operon operon-many-writes", "OLM", "Cluster/olm olm-many-writes", "half", 0.5, true},
	{"Memory with 15 global operators", "Cluster/operon operon-0-MB", "OLM", "Cluster/olm olm-0-MB", "less", 1, true},
	{"and 400 new namespaces", "Cluster/operon operon-400-MB", "OLM", "Cluster/olm olm-400-MB", "less", 1, true},
	{"and 4,000", "Cluster/operon operon-4000-MB", "with none", "Cluster/operon operon-0-MB", "1.1 times", 1.1, true},
	{"without the program's own pages", "Cluster/operon operon-4000-data-MB", "with none", "Cluster/operon operon-0-data-MB", "1.1 times", 1.1, true},
	{"writes for each namespace", "Cluster/operon operon-namespace-writes", "OLM", "Cluster/olm olm-namespace-writes", "none", 0, false},
}

func (f figures) show(name string) string {
	value, measured := f[name]
	switch {
	case !measured:
		return "not run"
	case strings.HasSuffix(name, "-MB"):
		return fmt.Sprintf("%.0f MB", value)
	case !strings.HasSuffix(name, "-s"):
		return strconv.FormatFloat(math.Round(value*1000)/1000, 'f', -1, 64)
	case value < 1:
		return fmt.Sprintf("%.3g ms", 1000*value)
	}
	return fmt.Sprintf("%.3g s", value)
}

func (f figures) cells(r row) []string {
	ours, measured := f[r.ours]
	other, compared := f[r.other]
	beside, ratio, verdict, most := "", "", "", r.most
	if r.other != "" {
		beside = r.whose + ": " + f.show(r.other)
	}
	if measured && compared && other > 0 {
		ratio = fmt.Sprintf("%.2f", ours/other)
	}
	if r.relative {
		most *= other
	}
	if r.target != "" && measured && (compared || !r.relative) {
		verdict = map[bool]string{true: "met", false: "**missed**"}[ours <= most]
	}
	return []string{r.work, f.show(r.ours), beside, ratio, r.target, verdict}
}

func (f figures) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 0, ' ', 0)
	line := func(cells ...string) { _, _ = fmt.Fprintf(table, "| %s \t|\n", strings.Join(cells, " \t| ")) } // Flush reports it
	line("Work", "Operon", "Beside", "Ratio", "Target", "Result")
	line("---", "---", "---", "---", "---", "---")
	for _, r := range rows {
		line(f.cells(r)...)
	}
	for _, peer := range [][3]string{{"Start opm-s", "opm", "OPERON_BENCH_OPM"}, {"Cluster/olm olm-one-s", "OLM", "OPERON_BENCH_OLM, OPERON_BENCH_OLM_CATALOG and OPERON_BENCH_OPM"}} {
		if _, ran := f[peer[0]]; !ran {
			_, _ = fmt.Fprintf(table, "\n%s was not run, so its rows have only our side. To run it, set %s.\n", peer[1], peer[2])
		}
	}
	return table.Flush()
}

func main() {
	output, err := io.ReadAll(os.Stdin)
	if err == nil {
		err = parse(string(output)).print(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
