//go:build linux

package ssh

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/operon-dev/operon/instance"
)

// The sample is the folder of host a. Host b is no longer on the list, and db-3 was removed.
func TestOpensFormat1Host(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.config.Dir, s.config.Hosts[0].Advertise = "db", "a.example"
	root := filepath.Join(s.servers["a"].home, "db")
	must(t, os.CopyFS(root, os.DirFS("testdata/format-1")))
	at := func(name, host, folder string) instance.Instance {
		address := func(port int) instance.Address {
			return instance.Address{Listen: fmt.Sprint("0.0.0.0:", port), Advertise: fmt.Sprint(host, ".example:", port)}
		}
		return instance.Instance{
			Name: name, Host: host, Addresses: map[string]instance.Address{"client": address(2379), "peer": address(2380)},
			Storage: host + ":" + folder + "/data", DataDir: folder + "/data", FilesDir: folder + "/files",
		}
	}
	here, away := at("db-1", "a", root+"/db-1.mybglc8i"), at("db-2", "b", "/home/etcd/db/db-2.mybglcgc")
	here.State, here.Exit = instance.Stopped, &instance.Exit{Code: 3, Output: "bye"}
	away.State, away.Cause, away.Drift = instance.Unreachable, "host b is no longer on the list", instance.NeedsReplacement
	if listed := s.list(s.open()); !reflect.DeepEqual(listed, map[string]instance.Instance{"db-1": here, "db-2": away}) {
		t.Errorf("listed %+v", listed)
	}
	if index := string(got(os.ReadFile(root + "/index"))); index != string(got(os.ReadFile("testdata/format-1/index"))) {
		t.Errorf("the index was taken to lack lines, and is now:\n%s", index)
	}

	t.Log("The instance's own folder makes up for an index that is lost.")
	must(t, os.Remove(root+"/index"))
	if listed := s.list(s.open()); !reflect.DeepEqual(listed, map[string]instance.Instance{"db-1": here}) {
		t.Errorf("listed %+v", listed)
	}
}
