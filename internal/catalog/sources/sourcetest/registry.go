// Package sourcetest runs registries and git servers on loopback for tests, and fills them.
package sourcetest

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
)

// The login of every private server.
const (
	User     = "reader"
	Password = "open-sesame-4711"
)

// An Access says who may use a server.
type Access bool

const (
	// Public is plain HTTP with no login.
	Public Access = false
	// Private is TLS under an authority that no system trusts, with [User] and [Password].
	Private Access = true
)

var quiet = log.New(io.Discard, "", 0)

// A Server is an HTTP server that can be made to fail.
type Server struct {
	// Host has the port too.
	Host string
	// Authority is the certificate, in PEM, to trust for a private server.
	Authority []byte
	// Requests counts all that arrive.
	Requests atomic.Int64

	url   string
	fault atomic.Pointer[Fault]
}

// A Fault answers a request in a server's stead. It may pass it on to next.
type Fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Down is the fault of a server that is out of service.
func Down(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	http.Error(w, "down for repairs", http.StatusServiceUnavailable)
}

// Silent is the fault of a server that never answers.
func Silent(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

// Fail sets the server's fault. Nil mends it.
func (s *Server) Fail(fault Fault) { s.fault.Store(&fault) }

// DockerConfig returns the login for the server as Docker and pull secrets hold it.
func (s *Server) DockerConfig() []byte {
	return fmt.Appendf(nil, `{"auths": {%q: {"username": %q, "password": %q}}}`, s.Host, User, Password)
}

func serve(t testing.TB, access Access, handler http.Handler) *Server {
	s := &Server{}
	s.Fail(nil)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Requests.Add(1)
		if user, password, _ := r.BasicAuth(); access == Private && (user != User || password != Password) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "who are you?", http.StatusUnauthorized)
		} else if fault := *s.fault.Load(); fault != nil {
			fault(w, r, handler)
		} else {
			handler.ServeHTTP(w, r)
		}
	}))
	server.Config.ErrorLog = quiet
	if access == Private {
		server.StartTLS()
		s.Authority = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	} else {
		server.Start()
	}
	t.Cleanup(func() {
		s.Fail(Down)
		server.CloseClientConnections()
		server.Close()
	})
	s.Host, s.url = server.Listener.Addr().String(), server.URL
	return s
}

// A Site serves the files of a folder.
type Site struct {
	*Server
	URL, Dir string
}

// NewSite starts a web server with an empty folder, which ends with the test.
func NewSite(t testing.TB, access Access) *Site {
	dir := t.TempDir()
	server := serve(t, access, http.FileServer(http.Dir(dir)))
	return &Site{Server: server, URL: server.url, Dir: dir}
}

// A Registry holds images.
type Registry struct {
	*Server
	// backDoor leads to the same images, with no login and no fault.
	backDoor *Server
}

// NewRegistry starts a registry, which ends with the test.
func NewRegistry(t testing.TB, access Access) *Registry {
	images := registry.New(registry.Logger(quiet))
	return &Registry{Server: serve(t, access, images), backDoor: serve(t, Public, images)}
}

// An Artifact is an image or an index.
type Artifact interface {
	remote.Taggable
	partial.Describable
}

// Push stores an image under REPOSITORY:TAG. It returns that name with the host, and the digest.
func (r *Registry) Push(t testing.TB, tagged string, image Artifact) (full, digest string) {
	t.Helper()
	tag, err := name.NewTag(r.backDoor.Host + "/" + tagged)
	Check(t, err)
	Check(t, remote.Push(tag, image, remote.WithContext(t.Context())))
	hash, err := image.Digest()
	Check(t, err)
	return r.Host + "/" + tagged, hash.String()
}

// Validate returns an error unless the registry has all of an image or an index, given as REPOSITORY@DIGEST.
func (r *Registry) Validate(t testing.TB, pinned string) error {
	t.Helper()
	digest, err := name.NewDigest(r.backDoor.Host + "/" + pinned)
	Check(t, err)
	found, err := remote.Get(digest, remote.WithContext(t.Context()))
	if err != nil {
		return err
	} else if found.MediaType.IsIndex() {
		index, err := found.ImageIndex()
		Check(t, err)
		return validate.Index(index)
	}
	image, err := found.Image()
	Check(t, err)
	return validate.Image(image)
}

// An Entry is one of a layer's archive. Its size and, if it has none, its type follow from Data.
type Entry struct {
	tar.Header
	Data []byte
}

// File returns the entry of a regular file.
func File(name, text string) Entry { return Entry{tar.Header{Name: name}, []byte(text)} }

// Under returns the entries of files in a folder.
func Under(folder string, files fstest.MapFS) (entries []Entry) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		entries = append(entries, File(path.Join(folder, name), string(files[name].Data)))
	}
	return entries
}

// Image returns an image of the layers, the lowest first.
func Image(t testing.TB, labels map[string]string, layers ...[]Entry) registryv1.Image {
	t.Helper()
	image, err := mutate.Config(empty.Image, registryv1.Config{Labels: labels})
	Check(t, err)
	for _, entries := range layers {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		for _, entry := range entries {
			entry.Size = int64(len(entry.Data))
			Check(t, archive.WriteHeader(&entry.Header))
			_, err := archive.Write(entry.Data)
			Check(t, err)
		}
		Check(t, archive.Close())
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data.Bytes())), nil })
		Check(t, err)
		image, err = mutate.AppendLayers(image, layer)
		Check(t, err)
	}
	return image
}

// CatalogImage returns an image with the files in /configs, and the label that says so.
func CatalogImage(t testing.TB, files fstest.MapFS) registryv1.Image {
	t.Helper()
	return Image(t, map[string]string{"operators.operatorframework.io.index.configs.v1": "/configs"}, Under("configs", files))
}

// BundleImage returns the image of a bundle.
func BundleImage(t testing.TB, b bundletest.Bundle) registryv1.Image {
	t.Helper()
	return ImageOfBundle(t, b, bundletest.Folders(b))
}

// ImageOfBundle is [BundleImage] for a bundle's folder that has been changed.
func ImageOfBundle(t testing.TB, b bundletest.Bundle, folder fstest.MapFS) registryv1.Image {
	t.Helper()
	entries := Under(".", folder)
	for i := range entries {
		entries[i].Name = entries[i].Name[len(path.Join(b.Package, b.Version))+1:]
	}
	return Image(t, nil, entries)
}

// Pointing returns a file-based catalog of one bundle, which it names only by its image.
func Pointing(b bundletest.Bundle, image string) fstest.MapFS {
	return fstest.MapFS{b.Package + ".json": {Mode: 0o644, Data: fmt.Appendf(nil, `
{"schema": "olm.package", "name": %[1]q, "defaultChannel": "stable"}
{"schema": "olm.channel", "package": %[1]q, "name": "stable", "entries": [{"name": %[2]q}]}
{"schema": "olm.bundle", "package": %[1]q, "name": %[2]q, "image": %[3]q,
 "properties": [{"type": "olm.package", "value": {"packageName": %[1]q, "version": %[4]q}}]}
`, b.Package, b.Name(), image, b.Version)}}
}
