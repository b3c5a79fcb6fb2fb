package image

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

const hello = `package main

import "runtime"

func main() { _, file, _, _ := runtime.Caller(0); println(file) }
`

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func module(t *testing.T, source string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "a földer")
	if err := os.CopyFS(dir, fstest.MapFS{"go.mod": {Data: []byte("module hello\ngo 1.24\n")}, "main.go": {Data: []byte(source)}}); err != nil {
		t.Fatal(err)
	}
	return dir
}

// imageOf makes an image whose program is what program returns for each platform.
func imageOf(t *testing.T, list string, program func(Platform) []byte) *Image {
	t.Helper()
	var platforms Platforms
	if err := platforms.Set(list); err != nil {
		t.Fatal(err)
	}
	var contents []Content
	for _, p := range platforms {
		contents = append(contents, Content{Platform: p, Entrypoint: []string{"/hello"}, Files: []File{{Path: "/hello", Data: program(p), Executable: true}}})
	}
	return must(New(contents...))(t)
}

func compiled(t *testing.T, dir, platforms string) *Image {
	t.Helper()
	return imageOf(t, platforms, func(p Platform) []byte { return must(Compile(t.Context(), dir, p, t.Output()))(t) })
}

func small(t *testing.T, platforms string) *Image {
	t.Helper()
	return imageOf(t, platforms, func(p Platform) []byte { return []byte(p.String()) })
}

func saved(t *testing.T, i *Image) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "dist", "image.tar")
	if err := i.Save(t.Context(), must(ParseName("team/hello:v1"))(t), file); err != nil {
		t.Fatal(err)
	}
	return file
}

func untar(t *testing.T, archive io.ReadCloser) fstest.MapFS {
	t.Helper()
	defer archive.Close()
	files := fstest.MapFS{}
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		name := strings.TrimSuffix(must(header, err)(t).Name, "/")
		if files[name] != nil {
			t.Errorf("the archive has %s twice", name)
		}
		files[name] = &fstest.MapFile{Mode: header.FileInfo().Mode(), Data: must(io.ReadAll(reader))(t)}
	}
}

func TestBuildIsReproducible(t *testing.T) {
	// A -trimpath in the user's or CI's GOFLAGS would do Compile's work for it. An empty value would not override 'go env -w'.
	t.Setenv("GOFLAGS", "-trimpath=false")
	first := compiled(t, module(t, hello), "linux/amd64,linux/arm64")
	for platform, machine := range []elf.Machine{elf.EM_X86_64, elf.EM_AARCH64} {
		program := must(elf.NewFile(bytes.NewReader(untar(t, mutate.Extract(first.variants[platform]))["hello"].Data)))(t)
		if program.Machine != machine || slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("want a static program for %s, got one for %s", machine, program.Machine)
		}
	}

	elsewhere := module(t, hello)
	if err := os.Chtimes(filepath.Join(elsewhere, "main.go"), time.Time{}, time.Unix(1e9, 0)); err != nil {
		t.Fatal(err)
	}
	for variable, value := range map[string]string{"GOAMD64": "v3", "GOOS": "windows", "CGO_ENABLED": "1"} {
		t.Setenv(variable, value)
	}
	second := compiled(t, elsewhere, "linux/arm64/v8,linux/amd64")
	if !bytes.Equal(must(os.ReadFile(saved(t, first)))(t), must(os.ReadFile(saved(t, second)))(t)) {
		t.Error("another folder, time, environment and order of platforms gave another archive")
	}
	changed := compiled(t, module(t, strings.Replace(hello, "println", "print", 1)), "linux/amd64")
	if must(changed.Digest())(t) == must(first.variants[0].Digest())(t) {
		t.Error("other source gave the same digest")
	}
}

func TestCompileSaysWhatIsWrong(t *testing.T) {
	for source, want := range map[string]string{"package main\nfunc main() { missing() }": "undefined: missing", "package library": "main package"} {
		var messages bytes.Buffer
		if _, err := Compile(t.Context(), module(t, source), Platform{Architecture: "amd64"}, &messages); err == nil || !strings.Contains(messages.String(), want) {
			t.Errorf("%q: got %v and %q, want %q", source, err, &messages, want)
		}
	}
}

func TestImageHasWhatAProgramExpects(t *testing.T) {
	image := small(t, "linux/arm").variants[0]
	config := must(image.ConfigFile())(t)
	if config.Config.User != "65532:65532" || config.Platform().String() != "linux/arm/v7" || config.Created.Unix() != 0 {
		t.Errorf("config: %+v", config)
	}
	files := untar(t, mutate.Extract(image))
	if mode := files["tmp"].Mode; mode != os.ModeDir|os.ModeSticky|0o777 {
		t.Errorf("/tmp has mode %s", mode)
	}
	if mode := files["hello"].Mode; mode != 0o755 {
		t.Errorf("the program has mode %s", mode)
	}
	if passwd := files["etc/passwd"].Data; !bytes.Contains(passwd, []byte("\nnonroot:x:65532:65532:")) {
		t.Errorf("/etc/passwd:\n%s", passwd)
	}
	roots := files["etc/ssl/certs/ca-certificates.crt"].Data
	if count := bytes.Count(roots, []byte("BEGIN CERTIFICATE")); count < 50 || !x509.NewCertPool().AppendCertsFromPEM(roots) {
		t.Errorf("%d root certificates", count)
	}
}

func TestPackingShowsProgress(t *testing.T) {
	var steps []int64
	must(New(Content{Files: []File{{Path: "/large", Data: make([]byte, 3<<20)}}, Packed: func(done, total int64) {
		steps = append(steps, 100*done/total)
	}}))(t)
	if got := slices.Compact(steps); !slices.Equal(got, []int64{0, 33, 66, 100}) {
		t.Errorf("the percentages were %v", got)
	}
}

func TestArchiveIsDockersAndOCIs(t *testing.T) {
	for _, platforms := range []string{"linux/amd64", "linux/amd64,linux/s390x"} {
		built := small(t, platforms)
		file := saved(t, built)
		docker := must(tarball.ImageFromPath(file, new(must(name.NewTag("team/hello:v1"))(t))))(t)
		if got := untar(t, mutate.Extract(docker))["hello"].Data; string(got) != "linux/amd64" {
			t.Errorf("%s: Docker finds the program %q", platforms, got)
		}

		dir := t.TempDir()
		if err := os.CopyFS(dir, untar(t, must(os.Open(file))(t))); err != nil {
			t.Fatal(err)
		}
		index := must(layout.ImageIndexFromPath(dir))(t)
		if err := validate.Index(index); err != nil {
			t.Errorf("%s: %v", platforms, err)
		}
		top := must(index.IndexManifest())(t).Manifests[0]
		if top.Digest != must(built.Digest())(t) || top.MediaType.IsIndex() != strings.Contains(platforms, ",") ||
			top.Annotations["io.containerd.image.name"] != "docker.io/team/hello:v1" {
			t.Errorf("%s: the layout leads to %+v", platforms, top)
		}
	}
}

func TestPush(t *testing.T) {
	inner := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, home := server.Listener.Addr().String(), t.TempDir()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, home)
	}
	built, to := small(t, "linux/amd64,linux/arm64"), must(ParseName(host+"/team/hello:v1"))(t)
	if err := built.Push(t.Context(), to); err == nil || !strings.Contains(err.Error(), "docker login "+host) {
		t.Errorf("with no credentials: %v", err)
	}

	config := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, host, base64.StdEncoding.EncodeToString([]byte("me:sesame")))
	var sent, size int64
	built.Sent = func(done, total int64) { sent, size = done, total }
	if err := errors.Join(os.WriteFile(filepath.Join(home, "config.json"), config, 0o600), built.Push(t.Context(), to)); err != nil {
		t.Fatal(err)
	}
	if sent != size || sent == 0 {
		t.Errorf("progress ended at %d of %d bytes", sent, size)
	}
	pulled := must(remote.Get(must(name.NewTag(to.String()))(t), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(registryv1.Platform{OS: "linux", Architecture: "arm64"})))(t)
	if pulled.Digest != must(built.Digest())(t) {
		t.Errorf("the registry has digest %s", pulled.Digest)
	}
	if got := untar(t, mutate.Extract(must(pulled.Image())(t)))["hello"].Data; string(got) != "linux/arm64" {
		t.Errorf("an arm64 node pulls the program %q", got)
	}

	server.Close()
	if err := built.Push(t.Context(), to); err == nil || !strings.Contains(err.Error(), "that the registry is running") {
		t.Errorf("with the registry down: %v", err)
	}
}

// answering is a network on which every request succeeds.
type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) {
	return httptest.NewRecorder().Result(), nil
}

func TestPlainHTTPStaysOnLoopback(t *testing.T) {
	for url, allowed := range map[string]bool{
		"http://127.0.0.2:5000": true, "http://[::1]:5000": true, "http://localhost:5000": true, "https://192.168.0.1": true,
		"http://192.168.0.1": false, "http://notlocalhost": false, "http://plain.test:5000": true, "http://plain.test": false,
	} {
		response, err := privateTransport{answering{}, "plain.test:5000"}.RoundTrip(httptest.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
		if err == nil {
			err = response.Body.Close()
		}
		if (err == nil) != allowed {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestNamesAndPlatformsAreChecked(t *testing.T) {
	for text, want := range map[string]string{
		"Team/Hello": "no image name", "hello@sha256:" + strings.Repeat("0", 64): "name it by a tag",
		"hello:v1": "names no registry", "localhost/hello:v1": "names no registry",
	} {
		parsed, err := ParseName(text)
		if err == nil {
			err = parsed.CheckRegistry()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	for _, list := range []string{"", "amd64", "windows/amd64", "linux/amd64,linux/vax"} {
		if err := new(Platforms).Set(list); err == nil || !strings.Contains(err.Error(), "linux/arm64") {
			t.Errorf("%q: %v", list, err)
		}
	}
}
