package ownimage

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/sdklink"
	"github.com/operon-dev/operon/internal/version"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func platforms(t *testing.T, list string) image.Platforms {
	t.Helper()
	var parsed image.Platforms
	check(t, parsed.Set(list))
	return parsed
}

func TestIn(t *testing.T) {
	const tag = "/operon:v" + version.Operon
	for registry, want := range map[string]string{
		"registry.example.com":           "registry.example.com" + tag,
		"registry.example.com/team/":     "registry.example.com/team" + tag,
		"localhost:5000":                 "localhost:5000" + tag,
		"team":                           "no registry",
		"localhost":                      "no registry",
		"https://registry.example.com":   "no scheme",
		"registry.example.com/team:v1":   "no tag",
		"me:sesame@registry.example.com": "no login",
	} {
		name, err := In(registry)
		if err == nil && name.String() != want || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame")) {
			t.Errorf("%s: got %v and %v, want %q", registry, name, err, want)
		}
	}
}

func TestWhichBinaryIsPacked(t *testing.T) {
	for _, c := range []struct{ os, arch, level, platform, want string }{
		{"linux", "amd64", "GOAMD64=v1", "linux/amd64", ""},
		{"linux", "s390x", "", "linux/s390x", ""},
		{"linux", "amd64", "GOAMD64=v1", "linux/arm64", "this binary is for linux/amd64"},
		{"darwin", "arm64", "GOARM64=v8.0", "linux/arm64", "this binary is for darwin/arm64"},
		{"linux", "amd64", "GOAMD64=v3", "linux/amd64", "this binary was built with GOAMD64=v3"},
	} {
		variable, level, _ := strings.Cut(c.level, "=")
		b := binary{settings: map[string]string{"GOOS": c.os, "GOARCH": c.arch, variable: level}}
		if got := b.unfitFor(platforms(t, c.platform)[0]); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

// standIn returns a small module that is laid out like Operon's, and whose command prints a word.
func standIn(t *testing.T, word, directive string) string {
	t.Helper()
	dir := t.TempDir()
	check(t, os.CopyFS(dir, fstest.MapFS{
		"go.mod":             {Data: []byte("module standin\ngo 1.24\n")},
		"cmd/operon/main.go": {Data: []byte("package main\n" + directive + "\nfunc main() { println(\"" + word + "\") }\n")},
	}))
	return dir
}

func TestOnlyAStaticBinaryPacksItself(t *testing.T) {
	native := platforms(t, "linux/"+runtime.GOARCH)
	makerOf := func(directive string) maker {
		program, err := image.Compile(t.Context(), filepath.Join(standIn(t, "word-of-the-binary", directive), "cmd", "operon"), native[0], t.Output())
		check(t, err)
		path := filepath.Join(t.TempDir(), "operon")
		check(t, os.WriteFile(path, program, 0o600))
		b, err := inspect(path)
		check(t, err)
		return maker{binary: b, source: func() (string, error) { return standIn(t, "word-of-the-source", ""), nil }}
	}
	expect := func(m maker, word, message string) {
		t.Helper()
		var log bytes.Buffer
		m.log = &log
		built, err := m.image(t.Context(), native, nil)
		check(t, err)
		variant, _ := built.Native()
		files, err := io.ReadAll(mutate.Extract(variant))
		check(t, err)
		if !bytes.Contains(files, []byte(word)) || !strings.Contains(log.String(), message) {
			t.Errorf("want an image with %s and the message %q, got %q", word, message, &log)
		}
	}
	static, dynamic := makerOf(""), makerOf(`//go:cgo_import_dynamic _ _ "libc.so.6"`)
	expect(dynamic, "word-of-the-source", "since this binary is not static.\nThe first time takes about 7 minutes")

	t.Setenv("PATH", t.TempDir())
	expect(static, "word-of-the-binary", "Packing this binary")
	if _, err := dynamic.image(t.Context(), native, nil); err == nil || !strings.Contains(err.Error(), "no go command on PATH") {
		t.Errorf("with no Go: %v", err)
	}
}

// Compiling it takes minutes. Loading it finds a missing package, embedded file or checksum just as well.
func TestCarriedSourceLoads(t *testing.T) {
	withGoCaches := os.Environ()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	source, err := sdklink.Unpack()
	check(t, err)
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{/* only errors */}}", ".")
	list.Dir = filepath.Join(source, "cmd", "operon")
	list.Env = slices.Concat(withGoCaches, []string{"GOOS=linux", "CGO_ENABLED=0", "GOPROXY=off"})
	if output, err := list.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestABaseIsBounded(t *testing.T) {
	const limit = 1 << 20
	program, padding := sourcetest.File(entrypoint, "program"), sourcetest.File("padding", strings.Repeat("x", limit))
	for _, layer := range [][]sourcetest.Entry{{padding, program}, {program, padding}} {
		files := mutate.Extract(sourcetest.Image(t, nil, layer))
		_, err := readProgram(files, limit)
		sourcetest.WantError(t, err, "more than the limit of 1 MiB")
		check(t, files.Close())
	}
}
