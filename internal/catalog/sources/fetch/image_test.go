package fetch

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"k8s.io/client-go/util/cert"
	"k8s.io/kubernetes/pkg/credentialprovider"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
)

type (
	layer = []sourcetest.Entry
	files = map[string]string
)

var (
	file     = sourcetest.File
	labelled = map[string]string{ConfigsLabel: "/configs"}
)

func link(kind byte, name, target string) sourcetest.Entry {
	return sourcetest.Entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

var check, wantError = sourcetest.Check, sourcetest.WantError

const unreadable = "(unreadable)"

// fetched has fill make a folder, and returns what a reader that follows links finds in it.
// It fails the test if anything is left beside the folder.
func fetched(t *testing.T, fill func(dir string) error) (files, error) {
	t.Helper()
	parent := t.TempDir()
	dir := filepath.Join(parent, "files")
	err := fill(dir)
	if entries, _ := os.ReadDir(parent); len(entries) > 1 {
		t.Errorf("beside the folder are %v", entries)
	}
	if err != nil {
		return nil, err
	}
	found := files{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[name] = unreadable
			if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
				found[name] = string(text)
			}
		}
		return err
	}))
	return found, nil
}

func pullCatalog(t *testing.T, access *Access, name string) (files, error) {
	t.Helper()
	image, err := ParseImage(name)
	check(t, err)
	return fetched(t, func(dir string) error {
		digest, err := access.ResolveImage(t.Context(), image)
		if err != nil {
			return err
		}
		return access.PullCatalog(t.Context(), image, digest, "", dir)
	})
}

func wantFiles(t *testing.T, want files) func(files, error) {
	return func(got files, err error) {
		t.Helper()
		check(t, err)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestUnpacking(t *testing.T) {
	t.Parallel()
	registry := sourcetest.NewRegistry(t, sourcetest.Public)
	outside := t.TempDir()
	private := filepath.Join(outside, "private.yaml")
	check(t, os.WriteFile(private, []byte("mine"), 0o600))
	climb := strings.Repeat("../", 30)
	for rule, test := range map[string]struct {
		labels map[string]string
		layers []layer
		want   files
		fault  string
	}{
		"only the labelled folder is taken, however its names are spelt": {
			layers: []layer{{file("configs/a", "1"), file("./configs/b/c", "2"), file("/configs/d", "3"), file("configs2/e", ""), file("bin/opm", "")}},
			want:   files{"a": "1", "b/c": "2", "d": "3"},
		},
		"an upper layer wins, and within a layer the last entry": {
			layers: []layer{{file("configs/a", "low"), file("configs/b/c", "low"), file("configs/d", "low")},
				{file("configs/a", "first"), file("configs/a", "top"), file("configs/b", "top"), file("configs/d/e", "top")}},
			want: files{"a": "top", "b": "top", "d/e": "top"},
		},
		"a whiteout hides a file or a folder of lower layers alone": {
			layers: []layer{{file("configs/a", ""), file("configs/b/c", ""), file("configs/kept", "1")},
				{file("configs/.wh.a", ""), file("configs/.wh.b", ""), file("configs/b/same", "2")}, {file("configs/b/new", "3")}},
			want: files{"kept": "1", "b/same": "2", "b/new": "3"},
		},
		"an opaque whiteout empties its folder": {
			layers: []layer{{file("configs/old/a", "")}, {file("configs/new", "1"), file("configs/.wh..wh..opq", "")}},
			want:   files{"new": "1"},
		},
		"links within the folder work": {
			layers: []layer{{file("configs/a", "1"), link(tar.TypeSymlink, "configs/b/relative", "../a"),
				link(tar.TypeSymlink, "configs/absolute", "/configs/a"), link(tar.TypeLink, "configs/hard", "configs/a")}},
			want: files{"a": "1", "b/relative": "1", "absolute": "1", "hard": "1"},
		},
		"a link that leads out reads as missing": {
			layers: []layer{{link(tar.TypeSymlink, "configs/absolute", private), link(tar.TypeSymlink, "configs/relative", climb+private),
				link(tar.TypeLink, "configs/hard", private), link(tar.TypeSymlink, "configs/a/up", ".."), link(tar.TypeSymlink, "configs/chain", "a/up/../files/x"), file("configs/x", "1")}},
			want: files{"absolute": unreadable, "relative": unreadable, "hard": unreadable, "a/up": unreadable, "chain": unreadable, "x": "1"},
		},
		"nothing is written through a link": {
			layers: []layer{{link(tar.TypeSymlink, "configs/out", outside), file("configs/out/private.yaml", "theirs")}},
			want:   files{"out/private.yaml": "theirs"},
		},
		"a pipe is passed over": {
			layers: []layer{{link(tar.TypeFifo, "configs/pipe.yaml", ""), file("configs/a", "1")}},
			want:   files{"a": "1"},
		},
		"an image with no label is a bundle": {
			labels: map[string]string{},
			layers: []layer{{file("manifests/a", "1"), file("metadata/b", "2"), file("tests/c", "")}},
			want:   files{"manifests/a": "1", "metadata/b": "2"},
		},
		"a path that climbs out is refused": {layers: []layer{{file("configs/"+climb+private, "theirs")}}, fault: "leads out of the archive"},
		"a long path is refused":            {layers: []layer{{file("configs/"+strings.Repeat("a/", 600)+"a", "")}}, fault: "limit of 1024 bytes"},
		"a missing folder is named":         {layers: []layer{{file("other/a", "")}}, fault: `no file in the folder "/configs"`},
		"any other image is refused":        {labels: map[string]string{}, layers: []layer{{file("bin/sh", "")}}, fault: "neither a catalog"},
		"a SQLite catalog is refused with the way to convert it": {
			labels: map[string]string{databaseLabel: "/database/index.db"}, layers: []layer{{file("database/index.db", "SQLite format 3")}},
			fault: "convert it with 'opm migrate " + registry.Host,
		},
	} {
		t.Run(rule, func(t *testing.T) {
			if test.labels == nil {
				test.labels = labelled
			}
			name, _ := registry.Push(t, "catalog:v1", sourcetest.Image(t, test.labels, test.layers...))
			got, err := pullCatalog(t, &Access{}, name)
			if test.fault != "" {
				wantError(t, err, test.fault, name)
			} else {
				wantFiles(t, test.want)(got, err)
			}
			if text, err := os.ReadFile(private); err != nil || string(text) != "mine" {
				t.Errorf("the file outside holds %q, %v", text, err)
			}
		})
	}
}

func TestLimitsCoverAllLayers(t *testing.T) {
	t.Parallel()
	half := strings.Repeat("x", 600<<10)
	for rule, test := range map[string]struct {
		layers  []layer
		refused bool
	}{
		"within both":           {[]layer{{file("a", half), file("b", ""), file("c", "")}}, false},
		"bytes of hidden files": {[]layer{{file("a", half)}, {file("a", half)}}, true},
		"whiteouts":             {[]layer{{file("a", ""), file(".wh.b", "")}, {file(".wh.c", ""), file(".wh.d", "")}}, true},
		"unlisted folders":      {[]layer{{file("a/b/c/d/e", ""), file("f/g", "")}}, true},
		"headers": {[]layer{{{Header: tar.Header{Name: "a", PAXRecords: map[string]string{"comment": half}}},
			{Header: tar.Header{Name: "b", PAXRecords: map[string]string{"comment": half}}}}}, true},
	} {
		t.Run(rule, func(t *testing.T) {
			_, err := fetched(t, func(dir string) error {
				return take(t.Context(), sourcetest.Image(t, nil, test.layers...), dir, ".", budget{bytes: 1 << 20, entries: 3}, func(string) bool { return true }, "")
			})
			if test.refused {
				wantError(t, err, "more than the limit of 1 MiB or 3 files")
			} else {
				check(t, err)
			}
		})
	}
}

func catalogOf(t *testing.T, text string) registryv1.Image {
	return sourcetest.Image(t, labelled, layer{file("configs/a", text)})
}

func TestIndexes(t *testing.T) {
	t.Parallel()
	registry := sourcetest.NewRegistry(t, sourcetest.Public)
	indexOf := func(platforms ...string) (string, string) {
		var index registryv1.ImageIndex = empty.Index
		for _, text := range platforms {
			platform, err := registryv1.ParsePlatform(text)
			check(t, err)
			index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: catalogOf(t, text), Descriptor: registryv1.Descriptor{Platform: platform}})
		}
		return registry.Push(t, "catalog:v1", index)
	}
	native := "linux/" + runtime.GOARCH
	name, _ := indexOf("unknown/unknown", "linux/mips", native)
	wantFiles(t, files{"a": native})(pullCatalog(t, &Access{}, name))
	_, foreign := indexOf("unknown/unknown", "linux/mips")
	indexOf("windows/amd64")
	wantFiles(t, files{"a": "linux/mips"})(pullCatalog(t, &Access{}, name+"@"+foreign))
	_, err := pullCatalog(t, &Access{}, name)
	wantError(t, err, "no image for Linux")
}

func trusting(t *testing.T, server *sourcetest.Server, configs ...[]byte) *Access {
	t.Helper()
	authorities, err := cert.ParseCertsPEM(server.Authority)
	check(t, err)
	access := &Access{Authorities: authorities}
	var logins []Login
	access.Logins = func(string) []Login { return logins }
	for _, text := range configs {
		var config credentialprovider.DockerConfigJSON
		check(t, json.Unmarshal(text, &config))
		logins = append(logins, Login{config.Auths[server.Host].Username, config.Auths[server.Host].Password})
	}
	return access
}

func TestPrivateRegistry(t *testing.T) {
	registry := sourcetest.NewRegistry(t, sourcetest.Private)
	name, _ := registry.Push(t, "catalog:v1", catalogOf(t, "1"))
	docker := t.TempDir()
	check(t, os.WriteFile(filepath.Join(docker, "config.json"), registry.DockerConfig(), 0o600))
	t.Setenv("DOCKER_CONFIG", docker)

	_, err := pullCatalog(t, &Access{Own: true}, name)
	wantError(t, err, name, "unknown authority", "ca.crt")
	_, err = pullCatalog(t, trusting(t, registry.Server), name)
	wantError(t, err, name, "401 Unauthorized", "spec.secrets")

	stale := bytes.ReplaceAll(registry.DockerConfig(), []byte(sourcetest.Password), []byte("expired"))
	wantFiles(t, files{"a": "1"})(pullCatalog(t, trusting(t, registry.Server, stale, registry.DockerConfig()), name))
	own := trusting(t, registry.Server)
	own.Own = true
	wantFiles(t, files{"a": "1"})(pullCatalog(t, own, name))
}

func TestMirrors(t *testing.T) {
	t.Parallel()
	origin, mirror := sourcetest.NewRegistry(t, sourcetest.Public), sourcetest.NewRegistry(t, sourcetest.Public)
	both, _ := origin.Push(t, "team/both:v1", catalogOf(t, "origin"))
	one, _ := origin.Push(t, "team/one:v1", catalogOf(t, "origin"))
	other, _ := origin.Push(t, "teamster/both:v1", catalogOf(t, "origin"))
	mirror.Push(t, "copy/both:v1", catalogOf(t, "mirror"))
	mirror.Push(t, "copyster/both:v1", catalogOf(t, "mirror"))
	access := &Access{Mirrors: []Mirror{
		{Source: origin.Host + "/team", Mirrors: []string{mirror.Host + "/empty", mirror.Host + "/copy"}},
		{Source: origin.Host, Mirrors: []string{mirror.Host + "/all"}},
	}}
	wantFiles(t, files{"a": "origin"})(pullCatalog(t, access, one))
	wantFiles(t, files{"a": "origin"})(pullCatalog(t, access, other))

	before := origin.Requests.Load()
	wantFiles(t, files{"a": "mirror"})(pullCatalog(t, access, both))
	access.Mirrors[0].Policy = NeverContactSource
	_, err := pullCatalog(t, access, one)
	wantError(t, err, one, "at the mirror "+mirror.Host+"/copy/one, the registry answered 404")
	if origin.Requests.Load() != before {
		t.Error("the origin was asked")
	}
}

func TestRegistryFaults(t *testing.T) {
	t.Parallel()
	const body = "for insiders only"
	onLayer := func(answer func(w http.ResponseWriter, r *http.Request, content []byte)) sourcetest.Fault {
		return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			recorded := httptest.NewRecorder()
			if next.ServeHTTP(recorded, r); bytes.HasPrefix(recorded.Body.Bytes(), []byte("\x1f\x8b")) {
				answer(w, r, recorded.Body.Bytes())
			} else {
				next.ServeHTTP(w, r)
			}
		}
	}
	for want, fault := range map[string]sourcetest.Fault{
		"has sent nothing for": sourcetest.Silent,
		"the server has sent nothing": onLayer(func(w http.ResponseWriter, r *http.Request, content []byte) {
			_, _ = w.Write(content[:len(content)/2])
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}),
		"error verifying sha256": onLayer(func(w http.ResponseWriter, _ *http.Request, content []byte) {
			content[4]++ // gzip's time, which its own checksum leaves out
			_, _ = w.Write(content)
		}),
		"the registry answered 418": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { http.Error(w, body, http.StatusTeapot) },
		"no token": func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			if r.URL.Path != "/token" {
				w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = w.Write([]byte(`{"note": "` + body + `"}`))
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			registry := sourcetest.NewRegistry(t, sourcetest.Public)
			name, _ := registry.Push(t, "catalog:v1", catalogOf(t, "1"))
			registry.Fail(fault)
			access := &Access{}
			if strings.Contains(want, "sent nothing") {
				access.Silence = 300 * time.Millisecond
			}
			_, err := pullCatalog(t, access, name)
			if wantError(t, err, name, want); err != nil && strings.Contains(err.Error(), body) {
				t.Errorf("the error quotes the answer: %v", err)
			}
		})
	}
}

func TestClosedNetworks(t *testing.T) {
	t.Parallel()
	registry := sourcetest.NewRegistry(t, sourcetest.Public)
	name, _ := registry.Push(t, "catalog:v1", catalogOf(t, "1"))
	closed := &Access{Closed: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}}
	for _, host := range []string{"127.0.0.1", "localhost"} {
		_, err := pullCatalog(t, closed, strings.Replace(name, "127.0.0.1", host, 1))
		wantError(t, err, "closed to the catalogs of tenants")
	}
	if n := registry.Requests.Load(); n != 0 {
		t.Errorf("%d requests arrived", n)
	}
	for _, spelling := range []string{"0.0.0.0", "::", "::ffff:127.0.0.1", "::1%lo"} {
		wantError(t, closed.admit(netip.MustParseAddr(spelling)), "closed")
	}
	wantFiles(t, files{"a": "1"})(pullCatalog(t, &Access{Closed: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}, name))
}

func TestPlainHTTPNeedsLeave(t *testing.T) {
	t.Parallel()
	access := &Access{PlainHTTP: []string{"registry.test:5000"}}
	for host, want := range map[string]bool{"registry.test:5000": true, "localhost:1": true, "[::1]:1": true, "registry.test": false, "10.0.0.1:5000": false} {
		if access.allowsPlainHTTP(host) != want {
			t.Errorf("plain HTTP to %s: want %v", host, want)
		}
	}
}
