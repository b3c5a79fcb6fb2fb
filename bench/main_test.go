package bench

import (
	"flag"
	"testing"

	"github.com/operon-dev/operon/operator/operatortest"
)

// The sizes of the jobs.
var (
	convergeObjects  = 5000
	unrelatedSecrets = 10_000
	newNamespaces    = 400
	offeredVersions  = 120 * versionsPerSecond
	storedEntries    = 1_000_000
	fleetSize        = 20
)

func TestMain(m *testing.M) {
	scale := flag.Int("scale", 1, "multiply the size of each job")
	flag.IntVar(&fleetSize, "clusters", fleetSize, "how many EtcdClusters BenchmarkFleet creates; each takes three processes, so -scale leaves it")
	flag.Parse()
	for _, size := range []*int{&convergeObjects, &unrelatedSecrets, &newNamespaces, &offeredVersions, &storedEntries} {
		*size *= *scale
	}
	operatortest.Main(m)
}
