package standalone

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/operon-dev/operon/effect"
	"github.com/operon-dev/operon/etcd"
)

func loadSample(t *testing.T, config string) (c *Config, dir string) {
	t.Helper()
	dir = t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	c, err := Load(write(t, dir, "etcd.yaml", config))
	if err != nil {
		t.Fatal(err)
	}
	return c, dir
}

// The sample is a cluster of one member, with no TLS, after "operon etcd stop".
func TestOpensFormat1Folder(t *testing.T) {
	c, dir := loadSample(t, "name: db")
	host, _ := os.Hostname()
	want := Status{
		Name: "db", State: etcd.Stalled, Reason: "Stopped", Message: "No member is running. 'operon etcd run' starts them on their data.",
		Endpoints: []string{"http://127.0.0.1:23890"}, ClientFolder: filepath.Join(dir, "db/client"), Warnings: []string{notRunning},
		Members: []Member{{Name: "db-1", Role: etcd.Voter, Version: "3.7.4", Host: host, Storage: filepath.Join(dir, "db/members/db-1/data")}},
	}
	if got, err := c.Status(t.Context()); err != nil || !reflect.DeepEqual(got, want) || c.place.folder.lastPID() != 4944 {
		t.Errorf("got\n%+v, %v; want\n%+v", got, err, want)
	}
	readOnly := effect.WithInterceptor(t.Context(), func(_ context.Context, e effect.Effect, _ func(context.Context) error) error {
		return errors.New("it would " + e.String())
	})
	if err := errors.Join(c.keepPlacement(readOnly), c.place.folder.publish(readOnly, etcd.Status{Endpoints: want.Endpoints, Credentials: &etcd.Credentials{}})); err != nil {
		t.Error(err)
	}
}

func TestOpensFormat1PlacementOnHosts(t *testing.T) {
	c, dir := loadSample(t, "name: other\nfolder: hosts")
	write(t, dir, "hosts/record.json", "{}")
	want := placement{Version: 1, Name: "db", HostFolder: "operon/etcd/db", Logins: []string{"etcd@a.example", "b.example:2222"}}
	if got, err := c.keptPlacement(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}
