// Package peers measures Operon beside the tools that it replaces. "make bench" runs it, and bench/table prints the result.
//
// A metric's unit begins with its side, as in "opm-s". A peer whose variable is not set is left out.
package peers

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/operon-dev/operon/internal/testbed"
)

var (
	opm, olm, olmCatalog = os.Getenv("OPERON_BENCH_OPM"), os.Getenv("OPERON_BENCH_OLM"), os.Getenv("OPERON_BENCH_OLM_CATALOG")

	scale = flag.Int("scale", 1, "multiply the size of each job")
)

// The caps on a command. opm holds all that it renders in memory.
const (
	memoryCap = 8 << 30
	timeCap   = 15 * time.Minute
)

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func operon(b *testing.B) string {
	path, err := testbed.Binary()
	check(b, err)
	return path
}

// figures holds the runs of each metric.
type figures map[string][]float64

func (f figures) add(unit string, value float64) { f[unit] = append(f[unit], value) }

// report gives the median of each.
func (f figures) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, values := range f {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// capped prepares a command whose caches and temporary files are in home.
func capped(ctx context.Context, home string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "prlimit", append([]string{fmt.Sprint("--data=", memoryCap)}, args...)...)
	cmd.Env = []string{"HOME=" + home, "TMPDIR=" + home, "PATH=" + os.Getenv("PATH")}
	return cmd
}

// measure runs a command with no cache and its output going to a file, and adds its time and its peak memory.
// GNU time reads the latter, since a child of this process would begin with this one's.
func (f figures) measure(b *testing.B, side string, args ...string) {
	b.Helper()
	home := b.TempDir()
	defer func() { check(b, os.RemoveAll(home)) }()
	output, err := os.Create(filepath.Join(home, "output"))
	check(b, err)
	defer output.Close()
	var complaints strings.Builder
	cmd := capped(b.Context(), home, append([]string{"time", "-f", "peak: %M", "timeout", fmt.Sprint(timeCap.Seconds())}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = home, output, &complaints
	began := time.Now()
	if err := cmd.Run(); err != nil {
		b.Fatalf("%.300q: %v\n%s", args, err, &complaints)
	}
	f.add(side+"-s", time.Since(began).Seconds())
	var kibibytes float64
	_, err = fmt.Sscan(complaints.String()[strings.LastIndex(complaints.String(), "peak:")+len("peak:"):], &kibibytes)
	check(b, err)
	f.add(side+"-MB", kibibytes*1024/1e6)
}
