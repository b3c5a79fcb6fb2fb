package releases

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
)

// onDisk writes files into a folder that has a space and an accent in its path.
func onDisk(t *testing.T, files fstest.MapFS) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "my café")
	sourcetest.Check(t, os.CopyFS(dir, files))
	return dir
}

// fromWindows returns a file in UTF-16, with CRLF.
func fromWindows(text string) *fstest.MapFile {
	return &fstest.MapFile{Data: must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(strings.ReplaceAll(text, "\n", "\r\n"))))}
}

func TestAChartFromWindowsLeavesOutWhatItIgnores(t *testing.T) {
	dir := onDisk(t, fstest.MapFS{chartFile: fromWindows(string(chartText("1.10"))), ".helmignore": fromWindows("*.key\n"), "private.key": {}})
	release, err := FetchChart(t.Context(), Request{From: dir})
	sourcetest.Check(t, err)
	if _, err := fs.Stat(release.Files, "private.key"); !errors.Is(err, fs.ErrNotExist) || release.Version != "1.10" {
		t.Errorf("version %s has private.key, or %v", release.Version, err)
	}
}

func TestAKustomizationIsGatheredAsAnyEditorSavesIt(t *testing.T) {
	objects := fromWindows("---\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}\n")
	dir := onDisk(t, fstest.MapFS{"kustomization.yml": fromWindows("---\n---\nresources: [a.yml]\nimages:\n- name: one\n  newTag: 1.10\n"), "a.yml": objects})
	release, err := FetchManifests(t.Context(), Request{From: dir})
	sourcetest.Check(t, err)
	const want = "images:\n- name: one\n  newTag: \"1.10\"\nresources:\n- a.yml\n"
	if got := must(fs.ReadFile(release.Files, "kustomization.yml")); string(got) != want || string(must(fs.ReadFile(release.Files, "a.yml"))) != string(objects.Data) {
		t.Errorf("a.yml has changed, or the kustomization is:\n%s", got)
	}

	_, err = FetchManifests(t.Context(), Request{From: onDisk(t, fstest.MapFS{"kustomization.yaml": {Data: []byte("namespace: a\nimages: one")}})})
	sourcetest.WantError(t, err, "kustomization.yaml:2: images: expected a list")
}

func TestASilentServerDoesNotHoldAKustomization(t *testing.T) {
	ctx, giveUp := context.WithCancelCause(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		giveUp(errTimeLimit)
		<-t.Context().Done()
	}))
	t.Cleanup(server.Close)
	dir := onDisk(t, fstest.MapFS{"kustomization.yaml": {Data: []byte("configMapGenerator: [{name: a, files: ['" + server.URL + "/a.txt']}]")}})
	if _, err := FetchManifests(ctx, Request{From: dir}); !errors.Is(err, errTimeLimit) {
		t.Errorf("got %v", err)
	}
}

func TestInputPastALimitIsRefused(t *testing.T) {
	scan := func(change func(fstest.MapFS)) error {
		files := folderOf("1.0.0")
		change(files)
		_, err := Scan(files)
		return err
	}
	fetch := func(how func(context.Context, Request) (Release, error), files fstest.MapFS, name string) error {
		_, err := how(t.Context(), Request{From: filepath.Join(onDisk(t, files), name)})
		return err
	}
	large := &fstest.MapFile{Data: make([]byte, maxReleaseSize+1)}
	noise := make([]byte, maxArchiveSize+1)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	_, packing := (&tree{files: map[string][]byte{"noise": noise}}).pack("app")
	full := &tree{files: map[string][]byte{}}
	for i := range maxFiles {
		full.files[fmt.Sprint(i)] = nil
	}
	channels := map[string]string{}
	for i := range maxChannels + 1 {
		channels[fmt.Sprint("c", i)] = "1.0.0"
	}
	for _, c := range []struct {
		err  error
		want string
	}{
		{scan(func(files fstest.MapFS) { files["1.0.0/a"] = large }), "the limit of 32 MiB or 5000 files"},
		{full.add("more", strings.NewReader("")), "the limit of 32 MiB or 5000 files"},
		{scan(func(files fstest.MapFS) { files["1.0.0/"+strings.Repeat("a/", maxDepth+1)+"b"] = &fstest.MapFile{} }), "nests deeper than the limit of 32"},
		{packing, "the limit of 8 MiB when it is compressed"},
		{fetch(FetchChart, fstest.MapFS{"a.tgz": {Data: noise}}, "a.tgz"), "a.tgz: the file is larger than the limit of 8 MiB"},
		{fetch(FetchManifests, fstest.MapFS{"kustomization.yaml": {Data: []byte("resources: [a.yaml]")}, "a.yaml": large}, ""), "a.yaml: the file is larger than the limit of 32 MiB"},
		{fetch(FetchChart, fstest.MapFS{chartFile: {Data: append(chartText("1.0.0"), "dependencies: [{name: app, repository: 'file://.'}]"...)}}, ""), "dependencies nest deeper than the limit of 8"},
		{(&index{Versions: make([]indexEntry, maxVersions+1)}).check(), "must list from 1 to 5000"},
		{checkChannels(channels), "more channels than the limit of 16"},
		{checkVersion("1.0.0-" + strings.Repeat("a", maxVersionLength)), "is no version"},
	} {
		sourcetest.WantError(t, c.err, c.want)
	}
}
