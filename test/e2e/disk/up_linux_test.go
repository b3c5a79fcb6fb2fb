package disk

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/testbed/etcdbed"
)

var (
	kills = flag.Int("kills", 8, "how often to kill up")
	seed  = flag.Uint64("seed", 1, "chooses the moments")
)

// A ledger holds the ConfigMaps whose creation the API server has acknowledged.
type ledger struct {
	up    *testbed.Up
	tried int
	names []string
}

// write creates them until that fails, or ctx ends.
func (l *ledger) write(ctx context.Context, c client.Client, size int) error {
	for {
		l.tried++
		name := fmt.Sprint("n", l.tried)
		if err := c.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Data: map[string]string{"name": name, "bulk": strings.Repeat("x", size)},
		}); err != nil {
			return err
		}
		l.names = append(l.names, name)
	}
}

func (l *ledger) verify(t *testing.T) {
	t.Helper()
	var list corev1.ConfigMapList
	if err := l.up.Client.List(t.Context(), &list, client.InNamespace("default")); err != nil {
		t.Fatal(err)
	}
	whole := map[string]bool{}
	for _, item := range list.Items {
		whole[item.Name] = item.Data["name"] == item.Name
	}
	for _, name := range l.names {
		if !whole[name] {
			t.Fatalf("%s, of %d that were acknowledged, is lost", name, len(l.names))
		}
	}
}

// killWhileStarting gives "up" so long to live. It must not end by itself.
func killWhileStarting(t *testing.T, up *testbed.Up, life time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), life)
	defer cancel()
	cmd := up.Command(ctx, "up")
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); ctx.Err() == nil {
		t.Fatalf("up ended by itself: %v\n%s", err, output)
	}
}

// TestKills sleeps only to choose its moments. Half of them fall in a start, and the others amid writes.
func TestKills(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	within := func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) }
	up := testbed.New(t)
	l, first := &ledger{up: up}, max(*kills/8, 1)
	for range first {
		killWhileStarting(t, up, within(2*time.Second))
	}
	up.Start(t)
	up.MustRun(t, "install", "etcd-operator")
	etcdbed.Named(t, up, "default", "db").Apply("{size: 3}")
	etcdbed.Named(t, up, "default", "db").AwaitReady()
	writer := etcdbed.Named(t, up, "default", "db").StartWriter()
	for killed := first; killed < *kills; killed++ {
		var writing sync.WaitGroup
		c := up.Client
		writing.Go(func() { _ = l.write(t.Context(), c, 100) }) // the kill ends it
		time.Sleep(within(2 * time.Second))
		up.Kill(t)
		if writing.Wait(); killed+1 < *kills {
			killWhileStarting(t, up, within(4*time.Second))
			killed++
		}
		up.Start(t)
		l.verify(t)
	}
	cluster := etcdbed.Named(t, up, "default", "db")
	cluster.Apply("{size: 5}") // only a running operator gets it there
	cluster.AwaitReady()
	writer.Verify()
	if t.Logf("%d kills, and %d objects acknowledged", *kills, len(l.names)); len(l.names) == 0 {
		t.Error("nothing was written")
	}
}

func TestTheFoldersDiskFills(t *testing.T) {
	t.Parallel()
	disk := t.TempDir()
	mount(t, disk, "512m")
	up := testbed.New(t)
	up.Dir = filepath.Join(disk, "up")
	refused := func(when string) {
		t.Helper()
		if result := up.Run(t, "up"); result.Code != 1 || !strings.Contains(result.Stderr, "free some space") || strings.Contains(result.Stderr, "goroutine ") {
			t.Fatalf("%s, on a full disk: %s", when, result)
		}
	}
	free := func(filler string) {
		if err := os.Remove(filler); err != nil {
			t.Fatal(err)
		}
	}
	filler := fill(t, disk)
	refused("a first start")
	free(filler)

	up.Start(t)
	l := &ledger{up: up}
	fill(t, disk)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	if err := l.write(ctx, up.Client, 200<<10); ctx.Err() != nil {
		t.Fatalf("writes neither failed nor were refused: %v", err)
	}
	if code := up.AwaitEnd(t); code != 1 || !strings.Contains(up.Stderr(), "free some space") || strings.Contains(up.Stderr(), "goroutine ") {
		t.Errorf("up ended with status %d:\n%.3000s", code, up.Stderr())
	}
	fill(t, disk)
	refused("a later start")
	free(filler)
	up.Start(t)
	l.verify(t)
	up.MustRun(t, "install", "mysql-user-operator")
}
