package pod

import (
	"net/http"
	"net/http/httptest"
	"path"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/instance"
)

// db-1 was stopped and its claim may not grow, db-2 was filled and runs, and db-3 is new.
// An upgrade must not take the Pod of db-2 for one with other settings, which would restart every instance.
func TestOpensFormat1Claims(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("labelSelector") != "instance.operon.dev/set=id" {
			t.Errorf("asked for %s", r.URL)
		}
		http.ServeFile(w, r, "testdata/format-1/"+path.Base(r.URL.Path)+".json")
	}))
	defer server.Close()
	client, err := NewClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	options := someOptions()
	options.Storage.Size, options.Settings = resource.MustParse("16Gi"), Settings{Labels: map[string]string{"team": "shop"}, User: 1000}
	r, err := client.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	want := []instance.Instance{
		{Name: "db-1", State: instance.Stopped, Exit: &instance.Exit{Code: 143}, Drift: instance.NeedsReplacement},
		{Name: "db-2", State: instance.Running, Handle: "db-2", Host: "node"},
		{Name: "db-3", State: instance.Stopped, Empty: true},
	}
	for i := range want {
		inst := &want[i]
		inst.Storage, inst.DataDir, inst.FilesDir = inst.Name+"-a5614527", "/var/lib/instance", "/etc/instance"
		inst.Addresses = map[string]instance.Address{"client": {Listen: "0.0.0.0:2379", Advertise: inst.Name + ".db.shop.svc:2379"}}
	}
	if got, err := r.List(t.Context()); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v, %v; want\n%+v", got, err, want)
	}
}
