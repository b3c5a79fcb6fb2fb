package ownimage

import (
	"archive/tar"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/project"
)

func noCode(t *testing.T, manifest string) NoCode {
	t.Helper()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, fstest.MapFS{
		"operon.yaml":              {Data: []byte("name: shop\nversion: 0.1.0\ndeclarative: {api: example.com/v1/Shop}\n")},
		"releases/1.0.0/shop.yaml": {Data: []byte(manifest)},
		"releases/notes.txt":       {},
		".env":                     {Data: []byte("not for the image")},
	}))
	p, err := project.Find(dir)
	check(t, err)
	return NoCode{Project: p, Platforms: platforms(t, "linux/"+runtime.GOARCH), Log: io.Discard}
}

// fakeBinary is for the system goos, and holds a word in place of a program.
func fakeBinary(t *testing.T, goos string) maker {
	t.Helper()
	path := filepath.Join(t.TempDir(), "operon")
	check(t, os.WriteFile(path, []byte("program for "+goos), 0o600))
	variable, level := platforms(t, "linux/"+runtime.GOARCH)[0].Level()
	return maker{binary: binary{path: path, settings: map[string]string{"GOOS": goos, "GOARCH": runtime.GOARCH, variable: level}}, log: io.Discard}
}

func native(t *testing.T) func(*image.Image, error) (registryv1.Image, *registryv1.ConfigFile) {
	return func(built *image.Image, err error) (registryv1.Image, *registryv1.ConfigFile) {
		t.Helper()
		check(t, err)
		variant, _ := built.Native()
		config, err := variant.ConfigFile()
		check(t, err)
		return variant, config
	}
}

func filesOf(t *testing.T, variant registryv1.Image) fstest.MapFS {
	t.Helper()
	files := fstest.MapFS{}
	for archive := tar.NewReader(mutate.Extract(variant)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		check(t, err)
		if header.Typeflag == tar.TypeReg {
			data, err := io.ReadAll(archive)
			check(t, err)
			files[header.Name] = &fstest.MapFile{Data: data, Mode: header.FileInfo().Mode()}
		}
	}
}

func TestNoCodeImageIsOperonsWithOneMoreLayer(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	linux, first := fakeBinary(t, "linux"), noCode(t, "first")
	variant, config := native(t)(first.makeWith(t.Context(), linux))
	want := []string{"operator/operon.yaml", "operator/releases/1.0.0/shop.yaml", "operator/releases/index.yaml", "usr/local/bin/operon"}
	if got := slices.DeleteFunc(slices.Sorted(maps.Keys(filesOf(t, variant))), func(name string) bool { return strings.HasPrefix(name, "etc/") }); !slices.Equal(got, want) {
		t.Errorf("got the files %v, want %v", got, want)
	}
	if got := strings.Join(config.Config.Entrypoint, " "); got != "/usr/local/bin/operon serve declarative --project /operator" {
		t.Errorf("got the entry point %s", got)
	}
	_, own := native(t)(linux.image(t.Context(), first.Platforms, nil))
	_, elsewhere := native(t)(noCode(t, "first").makeWith(t.Context(), linux))
	_, changed := native(t)(noCode(t, "second").makeWith(t.Context(), linux))
	if layers := config.RootFS.DiffIDs; !slices.Equal(layers[:2], own.RootFS.DiffIDs) || !slices.Equal(layers, elsewhere.RootFS.DiffIDs) || layers[2] == changed.RootFS.DiffIDs[2] {
		t.Errorf("the layers are %v, Operon's %v, from another folder %v, and of another release %v", layers, own.RootFS, elsewhere.RootFS, changed.RootFS)
	}
}

func TestAnotherSystemTakesTheProgramFromABase(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	linux, mac, n := fakeBinary(t, "linux"), fakeBinary(t, "darwin"), noCode(t, "first")
	packed, _ := native(t)(n.makeWith(t.Context(), linux))
	_, err := n.makeWith(t.Context(), mac)
	sourcetest.WantError(t, err, "this binary is for darwin", "no go command", "--base")

	registry := sourcetest.NewRegistry(t, sourcetest.Public)
	own, _ := native(t)(linux.image(t.Context(), n.Platforms, nil))
	n.Base, _ = registry.Push(t, "operon:own", own)
	based, _ := native(t)(n.makeWith(t.Context(), mac))
	got, _ := based.Digest()
	if want, err := packed.Digest(); got != want || err != nil {
		t.Errorf("got %s from the base, and %s from the binary itself: %v", got, want, err)
	}

	for phrase, labels := range map[string]map[string]string{"not Operon's own image": nil, "holds Operon 0.0.0": {titleLabel: "operon", versionLabel: "0.0.0"}} {
		refused := n
		refused.Base, _ = registry.Push(t, "operon:other", sourcetest.Image(t, labels))
		_, err := refused.makeWith(t.Context(), mac)
		sourcetest.WantError(t, err, refused.Base, phrase)
	}
	n.Platforms = platforms(t, "linux/riscv64")
	_, err = n.makeWith(t.Context(), mac)
	sourcetest.WantError(t, err, "not for linux/riscv64")
}

func TestDynamicBinaryBringsItsLibraries(t *testing.T) {
	// The shell stands in for an operon that was built with cgo, which would take a C compiler.
	dynamic := fakeBinary(t, "linux")
	var err error
	dynamic.path = "/bin/sh"
	dynamic.loader, err = loaderOf(dynamic.path)
	check(t, err)
	t.Setenv("PATH", t.TempDir())
	variant, _ := native(t)(noCode(t, "first").makeWith(t.Context(), dynamic))
	root, files := t.TempDir(), filesOf(t, variant)
	check(t, os.CopyFS(root, files))
	var folders []string
	for name := range files {
		folders = append(folders, filepath.Join(root, filepath.Dir(name)))
	}
	output, err := exec.CommandContext(t.Context(), root+dynamic.loader, "--library-path", strings.Join(folders, ":"), "--list", root+entrypoint).CombinedOutput()
	loaded := listed.FindAllStringSubmatch(string(output), -1)
	if err != nil || len(loaded) == 0 || slices.ContainsFunc(loaded, func(match []string) bool { return !strings.HasPrefix(match[1], root) }) {
		t.Errorf("the image's loader does not find all in the image: %v\n%s", err, output)
	}
}
