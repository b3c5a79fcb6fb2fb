package process

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/operon-dev/operon/instance"
)

func TestOpensFormat1Folder(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	r, err := Open(dir)
	must(t, err)
	host, err := os.Hostname()
	must(t, err)
	data := filepath.Join(dir, "db-1", "data")
	want := instance.Instance{
		Name: "db-1", State: instance.Stopped, Exit: &instance.Exit{Code: 3, Output: "bye"}, Host: host,
		Addresses: map[string]instance.Address{
			"client": {Listen: "127.0.0.1:23790", Advertise: "127.0.0.1:23790"}, "peer": {Listen: "127.0.0.1:23791", Advertise: "127.0.0.1:23791"},
		},
		Storage: data, DataDir: data, FilesDir: filepath.Join(dir, "db-1", "files"),
	}
	if got := only(t, r); !reflect.DeepEqual(got, want) || lastLines(r.PreviousLogPath("db-1")) != "earlier" {
		t.Errorf("got %+v, which ended with %+v", got, got.Exit)
	}
	// This is how a program that an earlier release started is found.
	wantRecord := record{Version: 1, Address: "127.0.0.1", Ports: map[string]int{"client": 23790, "peer": 23791}, Run: &run{
		Process: identity{PID: 4861, Started: "11111111-2222-3333-4444-555555555555/206093"}, GracePeriod: 30 * time.Second, Folder: "/var/lib/sample/db-1",
	}}
	if got, err := r.folder("db-1").read(); err != nil || !reflect.DeepEqual(got, wantRecord) {
		t.Errorf("got %+v with %+v, %v", got, got.Run, err)
	}
}
