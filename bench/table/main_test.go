package main

import (
	"strings"
	"testing"
)

func TestTable(t *testing.T) {
	var out strings.Builder
	err := parse("BenchmarkValidate-2 \t 1\t 120.0 operon-MB\t 0.3000 operon-s\t 111 opm-MB\t 2.000 opm-s\nBenchmarkSample/build-2 1 1.5 operon-s\nPASS\n").print(&out)
	for _, want := range []string{
		"| `catalog validate` | 300 ms | opm: 2 s | 0.15 | 5 times as fast | met |", "| its memory | 120 MB | opm: 111 MB | 1.08 | no more | **missed** |",
		"| 1.5 s | opm: not run | | 3 times as fast | |", "| `check` | not run | | | 150 ms | |", "OLM was not run",
	} {
		if err != nil || !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("no %q in:\n%s%v", want, &out, err)
		}
	}
}
