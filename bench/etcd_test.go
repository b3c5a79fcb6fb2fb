package bench

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/testbed/etcdbed"
	"github.com/operon-dev/operon/operators/etcd/api/v1alpha1"
)

func startEtcd(b *testing.B) (*testbed.Up, etcdbed.Cluster) {
	b.Helper()
	up := testbed.Start(b)
	up.MustRun(b, "install", "etcd-operator")
	cluster := etcdbed.Named(b, up, "default", "db")
	cluster.Apply("{size: 3}")
	cluster.AwaitReady()
	return up, cluster
}

// BenchmarkReplaceMember times from the destruction of one member of three, with its data, until the EtcdCluster
// is Ready with a replacement. A client writes throughout, and each round follows the last at once.
func BenchmarkReplaceMember(b *testing.B) {
	for _, victim := range []string{"leader", "follower"} {
		b.Run(victim, func(b *testing.B) {
			_, cluster := startEtcd(b)
			writer := cluster.StartWriter()
			members := cluster.AwaitReady()
			var slowest time.Duration
			for b.Loop() {
				lost := members[slices.IndexFunc(members, func(m v1alpha1.Member) bool { return m.Leader == (victim == "leader") })]
				started := time.Now()
				cluster.Destroy(lost)
				members = cluster.AwaitReady(lost)
				slowest = max(slowest, time.Since(started))
			}
			b.ReportMetric(slowest.Seconds(), "slowest-s")
			writer.Verify()
		})
	}
}

// BenchmarkSettledWrites counts the API server's writes, leases apart, in each 12 seconds
// after an EtcdCluster of three has become Ready.
func BenchmarkSettledWrites(b *testing.B) {
	up, _ := startEtcd(b)
	before := up.Writes(b)
	for b.Loop() {
		time.Sleep(12 * time.Second)
	}
	reportWrites(b, up, before)
}

func reportWrites(b *testing.B, up *testbed.Up, before map[string]int) {
	b.Helper()
	total := 0
	for kind, count := range up.WritesSince(b, before) {
		b.Logf("%d × %s", count, kind)
		total += count
	}
	b.ReportMetric(float64(total), "writes")
}

// BenchmarkFleet creates many clusters of three at once under one operator. It reports how long they take to be Ready;
// the operator's share of a processor, its memory and the API server's writes once they are; and how long one of them
// then takes to replace a member that is destroyed. Run it once, with -benchtime 1x.
func BenchmarkFleet(b *testing.B) {
	const watch = 20 * time.Second
	for b.Loop() {
		up := testbed.Start(b)
		up.MustRun(b, "install", "etcd-operator")
		var (
			clusters  []etcdbed.Cluster
			manifests []string
		)
		for i := range fleetSize {
			name := fmt.Sprint("db", i)
			clusters, manifests = append(clusters, etcdbed.Named(b, up, "default", name)), append(manifests, etcdbed.Manifest(name, "{size: 3}"))
		}
		started := time.Now()
		up.Apply(b, strings.Join(manifests, "---\n"), "-n", "default")
		for _, cluster := range clusters {
			cluster.AwaitReady()
		}
		b.ReportMetric(time.Since(started).Seconds(), "ready-s")

		writes := up.Writes(b)
		before, _ := operatorUsage(b, up)
		time.Sleep(watch)
		after, resident := operatorUsage(b, up)
		b.ReportMetric(100*(after-before)/watch.Seconds(), "operator-cpu-%")
		b.ReportMetric(float64(resident)/(1<<20), "operator-MiB")
		reportWrites(b, up, writes)

		lost := clusters[0].AwaitReady()[0]
		started = time.Now()
		clusters[0].Destroy(lost)
		clusters[0].AwaitReady(lost)
		b.ReportMetric(time.Since(started).Seconds(), "repair-s")
		up.Stop(b)
	}
}

// operatorUsage returns the operator's processor time in seconds, and its resident bytes.
func operatorUsage(b *testing.B, up *testbed.Up) (seconds float64, resident uint64) {
	b.Helper()
	all := up.Processes(b)
	i := slices.IndexFunc(all, func(p testbed.Process) bool { return slices.Contains(p.Args, "etcd-operator") })
	if i < 0 {
		b.Fatal("the operator is not running")
	}
	operator := process.Process{Pid: int32(all[i].PID)}
	times, errTimes := operator.Times()
	memory, errMemory := operator.MemoryInfo()
	if err := errors.Join(errTimes, errMemory); err != nil {
		b.Fatal(err)
	}
	return times.User + times.System, memory.RSS
}
