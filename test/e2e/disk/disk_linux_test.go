// Package disk tests that what is stored outlasts kill -9 and a full disk. It mounts its own disks, so it runs in a mount namespace of its own.
package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/internal/testbed"
)

// mount puts a small disk over a folder until the test ends.
func mount(t *testing.T, dir, size string) {
	t.Helper()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=700,size="+size); err != nil {
		t.Fatalf("mount a disk, as 'make e2e-disk' may: %v", err)
	}
	t.Cleanup(func() {
		if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
}

// fill takes all that is free of a folder's disk, and returns the file that holds it.
func fill(t *testing.T, dir string) string {
	t.Helper()
	path := filepath.Join(dir, "filler")
	file, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	for block := make([]byte, 4096); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, unix.ENOSPC) || file.Close() != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheTimelinesDiskFills(t *testing.T) {
	t.Parallel()
	up := testbed.Start(t)
	up.Stop(t)
	dir, sent := filepath.Join(up.Dir, "timeline"), 0
	mount(t, dir, "24m")
	send := func(count int) {
		for range count {
			sent++
			if err := up.Client.Create(t.Context(), &corev1.Event{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("e", sent)}, Reason: fmt.Sprintf("Number%d.", sent), Message: strings.Repeat("x", 3000),
			}); err != nil {
				t.Fatal(err)
			}
		}
	}
	await := func(phrase string) {
		t.Helper()
		testbed.Eventually(t, phrase, func() error {
			if result := up.Run(t, "timeline", "--limit", "20"); !strings.Contains(result.Stdout+result.Stderr, phrase) {
				return fmt.Errorf("%.1000s", result)
			}
			return nil
		})
	}
	up.Start(t)
	send(500)
	await("Number500.")

	// The recorder gives up its ballast, and then makes room by dropping the oldest.
	fill(t, dir)
	send(3000)
	await("Number3500.")
	if oldest := up.Run(t, "timeline", "--grep", `Number1\.`); !strings.Contains(oldest.Stderr, "Nothing that you may see matches") {
		t.Errorf("the oldest entry: %.500s", oldest)
	}

	// With nothing left to give up, it cannot even open its file. All else starts and works, and it catches up later.
	up.Stop(t)
	filler := fill(t, dir)
	up.Start(t)
	up.MustRun(t, "install", "mysql-user-operator")
	send(10)
	await("disk")
	if err := os.Remove(filler); err != nil {
		t.Fatal(err)
	}
	await("Number3510.")
	await("Number3500.")
}
