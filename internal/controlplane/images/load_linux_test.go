package images

import (
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/version"
)

func load(t *testing.T, dir, name string, program []byte, data ...image.File) error {
	t.Helper()
	built, err := image.New(image.Content{
		Platform: image.Platform{Architecture: runtime.GOARCH}, Entrypoint: []string{"/shop"}, Files: []image.File{{Path: "/shop", Data: program}},
		Data: data,
	})
	if err != nil {
		t.Fatal(err)
	}
	native, _ := built.Native()
	return Load(t.Context(), dir, name, native)
}

func TestLoadedImageRunsWithNoPullAndNoPattern(t *testing.T) {
	dir := t.TempDir()
	store := NewStore("", dir, nil)
	container := corev1.Container{Image: "localhost/shop:latest", ImagePullPolicy: corev1.PullAlways, Args: []string{"a"}}
	if err := store.Check(container.Image); err == nil || !strings.Contains(err.Error(), "operon build --load") {
		t.Errorf("before the load: %v", err)
	}
	var last Program
	for release := range byte(3) {
		program := append(executable(t, machines[runtime.GOARCH], elf.PT_LOAD), release)
		if err := load(t, dir, "localhost/shop", program); err != nil {
			t.Fatal(err)
		}
		var err error
		if last, err = store.Program(t.Context(), &container); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(last.Path); err != nil || !bytes.Equal(got, program) || !slices.Equal(last.Args, container.Args) {
			t.Errorf("load %d is not what runs: %+v, %v", release, last, err)
		}
	}
	if kept, err := os.ReadDir(filepath.Dir(last.Path)); len(kept) != 3 {
		t.Errorf("want a record and two programs, got %v, %v", kept, err)
	}

	if err := load(t, dir, container.Image, []byte("#!/bin/sh")); err == nil {
		t.Error("a script was loaded")
	}
	if got, err := store.Program(t.Context(), &container); got.Path != last.Path {
		t.Errorf("a failed load changed what runs: %+v, %v", got, err)
	}
	if err := load(t, dir, version.Image, nil); err == nil || !strings.Contains(err.Error(), "Operon's own image") {
		t.Errorf("loading over Operon's own image: %v", err)
	}
	if err := store.Check("localhost/shop:other"); err == nil {
		t.Error("a load allowed another tag")
	}
	container.Command = []string{"/bin/sh"}
	if got, err := store.Program(t.Context(), &container); err == nil {
		t.Errorf("a program that the image lacks ran: %+v", got)
	}
}

func TestNoCodeImageKeepsItsProject(t *testing.T) {
	dir := t.TempDir()
	container := corev1.Container{Image: "localhost/shop:latest"}
	dynamic := executable(t, machines[runtime.GOARCH], elf.PT_INTERP)
	var last Program
	for _, version := range []string{"1.0.0", "1.1.0", "1.2.0"} {
		manifest := "/operator/releases/" + version + "/shop.yaml"
		err := load(t, dir, container.Image, dynamic,
			image.File{Path: "/operator/operon.yaml"}, image.File{Path: manifest, Data: []byte(version)}, image.File{Path: "/operators/other"})
		if err != nil {
			t.Fatal(err)
		}
		if last, err = NewStore("", dir, nil).Program(t.Context(), &container); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(filepath.Join(last.Files, manifest)); string(got) != version {
			t.Errorf("%s holds %q, %v", manifest, got, err)
		}
		if folders, _ := filepath.Glob(filepath.Join(last.Files, "*")); len(folders) != 1 {
			t.Errorf("want /operator alone, got %v", folders)
		}
	}
	if kept, err := os.ReadDir(filepath.Dir(last.Path)); len(kept) != 5 {
		t.Errorf("want a record and two programs with their files, got %v, %v", kept, err)
	}
}

func TestLoadsTakeTurnsAndClearUpAfterAKill(t *testing.T) {
	const name = "localhost/shop"
	dir, program := t.TempDir(), executable(t, machines[runtime.GOARCH], elf.PT_LOAD)
	folder := loadedFolder(dir, name)
	if err := os.CopyFS(folder, fstest.MapFS{".draft123": {}, "unpacking-1": {}, "0a.files/operator/operon.yaml": {}}); err != nil {
		t.Fatal(err)
	}
	var loads sync.WaitGroup
	for range 4 {
		loads.Go(func() {
			if err := load(t, dir, name, program, image.File{Path: "/operator/operon.yaml"}); err != nil {
				t.Error(err)
			}
		})
	}
	loads.Wait()
	if kept, err := os.ReadDir(folder); len(kept) != 3 {
		t.Errorf("want a record and a program with its files, got %v, %v", kept, err)
	}
}

func TestPull(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	registry, program := sourcetest.NewRegistry(t, sourcetest.Public), executable(t, machines[runtime.GOARCH], elf.PT_LOAD)
	store := NewStore("", t.TempDir(), Patterns{registry.Host + "/*"})
	name, digest := registry.Push(t, "shop:1", sourcetest.Image(t, nil, []sourcetest.Entry{sourcetest.File("shop", string(program)), sourcetest.File("script", "#!")}))
	if got, err := store.Program(t.Context(), &corev1.Container{Image: name, Command: []string{"/shop"}}); err != nil || got.ImageID != digest {
		t.Errorf("got %+v, %v", got, err)
	}
	layered, _ := registry.Push(t, "layered:1", sourcetest.Image(t, nil, make([][]sourcetest.Entry, 257)...))
	for image, want := range map[string]string{name: "only static binaries", registry.Host + "/absent:1": "NAME_UNKNOWN", layered: "limit of 256 layers"} {
		_, err := store.Program(t.Context(), &corev1.Container{Image: image, Command: []string{"/script"}})
		sourcetest.WantError(t, err, image, want)
	}
}
