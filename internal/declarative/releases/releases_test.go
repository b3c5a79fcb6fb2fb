package releases

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func chartText(version string) []byte {
	return []byte("apiVersion: v2\nname: app\nversion: " + version + "\n")
}

// folderOf has a chart for each version.
func folderOf(versions ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for _, version := range versions {
		files[version+"/Chart.yaml"] = &fstest.MapFile{Data: chartText(version)}
	}
	return files
}

func archiveOf(version string) []byte {
	return must((&tree{files: map[string][]byte{chartFile: chartText(version)}}).pack("app"))
}

// memory is a Keeper that outlives a Store.
type memory map[string][]byte

func (m memory) Load(_ context.Context, name string) ([]byte, error) { return m[name], nil }

func (m memory) Save(_ context.Context, name string, data []byte) error {
	m[name] = data
	return nil
}

func (m memory) Prune(_ context.Context, keep []string) error {
	maps.DeleteFunc(m, func(name string, _ []byte) bool { return !slices.Contains(keep, name) })
	return nil
}

func storeOf(source string, keeper Keeper, server *sourcetest.Server) *Store {
	return must(NewStore(Options{BuiltIn: folderOf("1.0.0"), Source: source, Keeper: keeper, Credentials: func(context.Context) (Credentials, error) {
		if server == nil {
			return Credentials{}, nil
		}
		return Credentials{Username: sourcetest.User, Password: sourcetest.Password + "\n", Authorities: server.Authority}, nil
	}}))
}

func wantRelease(t *testing.T, s *Store, version, channel, want string) {
	t.Helper()
	release, err := s.Resolve(t.Context(), version, channel)
	sourcetest.Check(t, err)
	if text := must(fs.ReadFile(release.Files, chartFile)); release.Version != want || !bytes.Equal(text, chartText(want)) {
		t.Errorf("version %q of channel %q is %s, with %q; want %s", version, channel, release.Version, text, want)
	}
}

func serveCharts(t *testing.T, site *sourcetest.Site, versions ...string) {
	index := "apiVersion: v1\nentries:\n  another:\n  - version: 9.0.0\n  app:\n"
	for _, version := range versions {
		index += fmt.Sprintf("  - version: %s\n    urls: [app-%[1]s.tgz]\n    digest: %s\n", version, strings.TrimPrefix(digestOf(archiveOf(version)), "sha256:"))
		sourcetest.Check(t, os.WriteFile(filepath.Join(site.Dir, "app-"+version+".tgz"), archiveOf(version), 0o600))
	}
	sourcetest.Check(t, os.WriteFile(filepath.Join(site.Dir, IndexFile), []byte(index), 0o600))
}

func pushCharts(t *testing.T, registry *sourcetest.Registry, versions ...string) {
	for _, version := range versions {
		chart := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), chartConfigType)
		registry.Push(t, "charts/app:"+version, must(mutate.AppendLayers(chart, static.NewLayer(archiveOf(version), chartType))))
	}
}

func TestEachKindOfSourceIsFollowedAndOutlived(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	type publisher func(versions ...string)
	to := func(t *testing.T, destination string) publisher {
		return func(versions ...string) { must(Publish(t.Context(), must(Scan(folderOf(versions...))), destination)) }
	}
	for kind, start := range map[string]func(*testing.T) (source string, _ *sourcetest.Server, _ publisher){
		"folder": func(t *testing.T) (string, *sourcetest.Server, publisher) {
			dir := t.TempDir()
			return dir, nil, to(t, dir)
		},
		"HTTPS": func(t *testing.T) (string, *sourcetest.Server, publisher) {
			site := sourcetest.NewSite(t, sourcetest.Private)
			return site.URL, site.Server, to(t, site.Dir)
		},
		"Helm repository": func(t *testing.T) (string, *sourcetest.Server, publisher) {
			site := sourcetest.NewSite(t, sourcetest.Private)
			return site.URL, site.Server, func(versions ...string) { serveCharts(t, site, versions...) }
		},
		"git": func(t *testing.T) (string, *sourcetest.Server, publisher) {
			repository := sourcetest.NewRepository(t, sourcetest.Private)
			return gitPrefix + repository.URL + "#main:releases", repository.Server, func(versions ...string) {
				repository.Commit(t, "releases", folderOf(versions[len(versions)-1]))
			}
		},
		"OCI": func(t *testing.T) (string, *sourcetest.Server, publisher) {
			registry := sourcetest.NewRegistry(t, sourcetest.Public)
			source := ociScheme + registry.Host + "/team/releases"
			return source, registry.Server, to(t, source)
		},
		"charts in a registry": func(t *testing.T) (string, *sourcetest.Server, publisher) {
			registry := sourcetest.NewRegistry(t, sourcetest.Private)
			return ociScheme + registry.Host + "/charts/app", registry.Server, func(versions ...string) { pushCharts(t, registry, versions...) }
		},
	} {
		t.Run(kind, func(t *testing.T) {
			source, server, publish := start(t)
			publish("1.1.0")
			kept := memory{}
			s := storeOf(source, kept, server)
			wantRelease(t, s, "", "", "1.1.0")
			<-s.Changes()

			publish("1.1.0", "1.2.0")
			sourcetest.Check(t, s.poll(t.Context()))
			<-s.Changes()
			wantRelease(t, s, "", "stable", "1.2.0")
			if _, err := s.Resolve(t.Context(), "3.0.0", ""); !errors.Is(err, ErrNotOffered) || s.Trouble() != nil {
				t.Errorf("got %v, with the trouble %v", err, s.Trouble())
			}

			if server == nil {
				sourcetest.Check(t, os.RemoveAll(source))
			} else {
				server.Fail(sourcetest.Down)
			}
			s = storeOf(source, kept, server)
			sourcetest.Check(t, s.poll(t.Context()))
			sourcetest.WantError(t, s.Trouble(), "the last good copy serves")
			wantRelease(t, s, "", "", "1.2.0")
			wantRelease(t, s, "v1.1.0", "", "1.1.0")
			wantRelease(t, s, "1.0.0", "", "1.0.0")
		})
	}
}

func TestAVersionIsPinnedByItsDigest(t *testing.T) {
	dir, kept := t.TempDir(), memory{}
	digest := must(Publish(t.Context(), must(Scan(folderOf("1.1.0"))), dir))
	wantRelease(t, storeOf(dir, kept, nil), "", "", "1.1.0")

	changed := folderOf("1.1.0")
	changed["1.1.0/values.yaml"] = &fstest.MapFile{}
	if _, err := Publish(t.Context(), must(Scan(changed)), dir); !errors.Is(err, ErrChanged) {
		t.Errorf("publishing other content gives %v", err)
	}
	site := sourcetest.NewSite(t, sourcetest.Public)
	must(Publish(t.Context(), must(Scan(changed)), site.Dir))
	for source, says := range map[string]string{site.URL: "a published version may not change", site.URL + "@" + digest: "the source is pinned to " + digest} {
		s := storeOf(source, kept, nil)
		sourcetest.Check(t, s.poll(t.Context()))
		sourcetest.WantError(t, s.Trouble(), says)
		if release := must(s.Resolve(t.Context(), "", "")); len(must(fs.ReadDir(release.Files, "."))) != 1 {
			t.Errorf("%s has changed version 1.1.0", source)
		}
	}

	sourcetest.Check(t, os.WriteFile(filepath.Join(dir, "1.1.0.tgz"), archiveOf("6.6.6"), 0o600))
	_, err := storeOf(dir, nil, nil).Resolve(t.Context(), "1.1.0", "")
	sourcetest.WantError(t, err, "version 1.1.0 has the digest")
}

func TestChannels(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    "map[stable:1.10.0]",
		"\uFEFF---\r\nnext: 2.0.0-rc.1\r\n":   "map[next:2.0.0-rc.1 stable:1.10.0]",
		"{stable: &old '~1.9', legacy: *old}": "map[legacy:1.9.0 stable:1.9.0]",
		"stable: 3.0.0":                       "neither a version here nor a range",
		"no name: 1.9.0":                      "is no name for a channel",
		"- stable":                            "CHANNEL: VERSION",
	} {
		files := folderOf("1.9.0", "1.10.0", "2.0.0-rc.1")
		files[ChannelsFile] = &fstest.MapFile{Data: []byte(text)}
		if folder, err := Scan(files); err != nil {
			sourcetest.WantError(t, err, ChannelsFile, want)
		} else if got := fmt.Sprint(folder.Channels); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}

func TestASourceWithALoginIsRefusedAndNotRepeated(t *testing.T) {
	for _, source := range []string{"https://me:sesame@example.invalid/r", "https://me:sesame@example.invalid/r.git", "oci://me:sesame@example.invalid/r", "sesame"} {
		if err := CheckSource(source); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: %v", source, err)
		}
	}
}

func TestFetchChart(t *testing.T) {
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "HELM_CONFIG_HOME"} {
		t.Setenv(variable, t.TempDir())
	}
	site, registry := sourcetest.NewSite(t, sourcetest.Public), sourcetest.NewRegistry(t, sourcetest.Public)
	serveCharts(t, site, "1.1.0", "1.2.0", "2.0.0-rc.1")
	pushCharts(t, registry, "1.1.0", "1.2.0")
	sourcetest.Check(t, os.WriteFile(filepath.Join(os.Getenv("HELM_CONFIG_HOME"), "repositories.yaml"), []byte("repositories: [{name: team, url: '"+site.URL+"'}]"), 0o600))
	for request, want := range map[Request]string{
		{From: filepath.Join(site.Dir, "app-1.1.0.tgz")}:        "1.1.0",
		{From: site.URL + "/app-1.1.0.tgz"}:                     "1.1.0",
		{From: "app", Repository: site.URL}:                     "1.2.0",
		{From: "team/app", Version: "~1.1"}:                     "1.1.0",
		{From: ociScheme + registry.Host + "/charts/app"}:       "1.2.0",
		{From: ociScheme + registry.Host + "/charts/app:1.1.0"}: "1.1.0",
	} {
		if release, err := FetchChart(t.Context(), request); err != nil || release.Digest != must(Scan(folderOf(want))).Releases[0].Digest {
			t.Errorf("%+v gives %+v, %v; want version %s", request, release, err, want)
		}
	}

	parent := t.TempDir()
	sourcetest.Check(t, os.CopyFS(parent, fstest.MapFS{
		chartFile:     {Data: []byte("{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: app, version: ^1, repository: '" + site.URL + "'}]}")},
		"Chart.lock":  {Data: []byte("dependencies: [{name: app, version: 1.1.0}]")},
		".helmignore": {Data: []byte("*.key\r\n")}, "private.key": {},
	}))
	files := must(FetchChart(t.Context(), Request{From: parent})).Files
	if found := slices.Concat(must(fs.Glob(files, "charts/*")), must(fs.Glob(files, "*.key"))); !slices.Equal(found, []string{"charts/app-1.1.0"}) {
		t.Errorf("it has %q", found)
	}
	sourcetest.Check(t, os.Symlink(filepath.Join(site.Dir, IndexFile), filepath.Join(parent, "link")))
	_, err := FetchChart(t.Context(), Request{From: parent})
	sourcetest.WantError(t, err, "link")
}

func TestAnArchiveStaysWithinItsFolderAndItsLimits(t *testing.T) {
	for name, header := range map[string]tar.Header{
		"a path that leads out": {Name: "app/../../x"},
		"a link":                {Name: "app/x", Typeflag: tar.TypeSymlink, Linkname: "/etc/passwd"},
		"a bomb":                {Name: "app/x", Size: maxReleaseSize + 1},
	} {
		var packed bytes.Buffer
		zipper := must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
		archive := tar.NewWriter(zipper)
		sourcetest.Check(t, archive.WriteHeader(&header))
		must(archive.Write(make([]byte, header.Size)))
		sourcetest.Check(t, errors.Join(archive.Close(), zipper.Close()))
		if _, err := unpack(packed.Bytes()); err == nil {
			t.Errorf("%s is unpacked", name)
		}
	}
}
