package sources

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
	"github.com/operon-dev/operon/internal/olm"
)

var check, wantError = sourcetest.Check, sourcetest.WantError

func kettle(version string) bundletest.Bundle {
	return bundletest.Bundle{Package: "kettle", Version: version}
}

func loadKettle(t *testing.T, c *catalog.Catalog) error {
	_, err := c.Load(t.Context(), c.Package("kettle").Default().Head().Release)
	return err
}

// wantKettle checks the version on offer, and that its bundle loads.
func wantKettle(t *testing.T, version string) func(*catalog.Catalog, error) {
	return func(c *catalog.Catalog, err error) {
		t.Helper()
		check(t, err)
		if p := c.Package("kettle"); p == nil || p.Default().Head().Version.String() != version {
			t.Fatalf("want kettle %s, got %v with the problems %v", version, p, c.Problems())
		}
		check(t, loadKettle(t, c))
	}
}

func imageSource(namespace, image string, secrets ...string) *v1alpha1.CatalogSource {
	return &v1alpha1.CatalogSource{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "catalog", UID: types.UID("uid-" + namespace)},
		Spec:       v1alpha1.CatalogSourceSpec{SourceType: v1alpha1.SourceTypeGrpc, Image: image, Secrets: secrets},
	}
}

func secret(namespace, name string, data map[string][]byte) client.Object {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: data}
}

func settings(data map[string]string) client.Object {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: olm.Namespace, Name: SettingsName}, Data: data}
}

func holding(objects ...client.Object) client.Reader {
	return fake.NewClientBuilder().WithObjects(objects...).Build()
}

func TestParse(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	check(t, os.Mkdir("v1.2", 0o700))
	pin := "@sha256:" + strings.Repeat("a", 64)
	for src, want := range map[string]struct {
		kind       Kind
		text, name string
	}{
		"My Bundles":                             {Folder, filepath.Join(dir, "My Bundles"), "my-bundles"},
		"v1.2/missing":                           {Folder, filepath.Join(dir, "v1.2/missing"), "missing"},
		"./registry.test/a":                      {Folder, filepath.Join(dir, "registry.test/a"), "a"},
		"registry.test/team/index":               {Image, "registry.test/team/index:latest", "index"},
		"localhost:5000/index" + pin:             {Image, "localhost:5000/index" + pin, "index"},
		"docker://team/index:v1":                 {Image, "docker.io/team/index:v1", "index"},
		"https://git.test/team/Ops.git#v1":       {Git, "https://git.test/team/Ops.git#v1", "ops"},
		"https://token@git.test/ops#main:a/b":    {Git, "https://git.test/ops#main:a/b", "b"},
		"git@git.test:team/ops.git":              {Git, "git@git.test:team/ops.git", "ops"},
		"grpc://catalog.test:50051":              {Server, "grpc://catalog.test:50051", "catalog.test-50051"},
		"file:///srv/operators.git#:../../index": {Git, "file:///srv/operators.git#:../../index", "index"},
	} {
		if got, err := Parse(src); err != nil || got.Kind != want.kind || got.String() != want.text || got.Name() != want.name {
			t.Errorf("%s: got kind %d, %s, name %s, %v; want %v", src, got.Kind, got, got.Name(), err, want)
		}
	}
	for src, want := range map[string]string{
		"": "empty", "registry.test/Index": "no image name", "ftp://host.test/a": "ftp:// is not supported", "grpc://nowhere": "PORT", "https://": "cannot be read",
	} {
		_, err := Parse(src)
		wantError(t, err, want)
	}
}

func TestLocateRefuses(t *testing.T) {
	t.Parallel()
	annotated := func(namespace, text string) *v1alpha1.CatalogSource {
		source := imageSource(namespace, "")
		source.Annotations = map[string]string{olm.SourceAnnotation: text}
		return source
	}
	typed := func(spec v1alpha1.CatalogSourceSpec) *v1alpha1.CatalogSource {
		return &v1alpha1.CatalogSource{Spec: spec}
	}
	for source, want := range map[*v1alpha1.CatalogSource]string{
		annotated("tenant", "/srv/bundles"):                                                  "only a CatalogSource in namespace olm may name a folder",
		annotated("tenant", "file:///srv/operators.git"):                                     "file:// or SSH",
		annotated("tenant", "FILE:///srv/operators.git"):                                     "file:// or SSH",
		annotated("tenant", "git@git.test:operators.git"):                                    "file:// or SSH",
		annotated("tenant", "ssh://git.test/operators"):                                      "file:// or SSH",
		annotated("olm", "../bundles"):                                                       "the absolute path of a folder",
		annotated("olm", "https://me:hush@git.test/a.git"):                                   "the URL of https://git.test/a.git holds a login",
		annotated("olm", ""):                                                                 "names no catalog",
		typed(v1alpha1.CatalogSourceSpec{SourceType: "grpc", Address: "unix:///run/a.sock"}): "PORT",
		typed(v1alpha1.CatalogSourceSpec{SourceType: "internal"}):                            "needs spec.configMap",
		typed(v1alpha1.CatalogSourceSpec{SourceType: "http"}):                                "must be grpc, configmap or internal",
	} {
		_, err := Locate(source)
		if wantError(t, err, want); !errors.Is(err, ErrInvalidSource) {
			t.Errorf("%v does not say that the spec is at fault", err)
		}
	}
}

func TestOpenPullsBundles(t *testing.T) {
	t.Parallel()
	registry, opener := sourcetest.NewRegistry(t, sourcetest.Public), Opener{CacheDir: t.TempDir()}
	image, digest := registry.Push(t, "kettle:v1", sourcetest.BundleImage(t, kettle("1.0.0")))
	wantKettle(t, "1.0.0")(opener.Open(t.Context(), image))

	template := filepath.Join(t.TempDir(), "template.yaml")
	check(t, os.WriteFile(template, []byte("schema: olm.semver\nstable:\n  bundles:\n  - image: "+image), 0o600))
	wantKettle(t, "1.0.0")(opener.Open(t.Context(), template))

	index, pin := registry.Push(t, "index:v1", sourcetest.CatalogImage(t, sourcetest.Pointing(kettle("1.0.0"), image+"@"+digest)))
	wantKettle(t, "1.0.0")(opener.Open(t.Context(), index+"@"+pin))
	registry.Fail(sourcetest.Down)
	wantKettle(t, "1.0.0")(opener.Open(t.Context(), index+"@"+pin))
	_, err := opener.Open(t.Context(), image)
	wantError(t, err, image, "503") // a command line is never given an old copy of a tag
}

func TestTenantsBorrowNothing(t *testing.T) {
	registry, opener := sourcetest.NewRegistry(t, sourcetest.Private), Opener{CacheDir: t.TempDir(), LocalCluster: true}
	bundle, digest := registry.Push(t, "kettle:v1", sourcetest.BundleImage(t, kettle("1.0.0")))
	pointing := sourcetest.CatalogImage(t, sourcetest.Pointing(kettle("1.0.0"), bundle+"@"+digest))
	index, pin := registry.Push(t, "index:v1", pointing)
	public, _ := sourcetest.NewRegistry(t, sourcetest.Public).Push(t, "index:v1", pointing)
	docker := t.TempDir()
	check(t, os.WriteFile(filepath.Join(docker, "config.json"), registry.DockerConfig(), 0o600))
	t.Setenv("DOCKER_CONFIG", docker)
	trust := map[string]string{authorityKey: string(registry.Authority)}
	cluster := holding(settings(trust),
		secret("owner", "pull", map[string][]byte{corev1.DockerConfigJsonKey: append([]byte("\ufeff"), registry.DockerConfig()...)}),
		secret("other", "torn", map[string][]byte{corev1.DockerConfigJsonKey: registry.DockerConfig()[1:]}),
		secret("other", "database", map[string][]byte{"username": []byte(sourcetest.User), "password": []byte(sourcetest.Password)}))

	wantKettle(t, "1.0.0")(opener.OpenSource(t.Context(), cluster, imageSource("olm", index)))
	wantKettle(t, "1.0.0")(opener.OpenSource(t.Context(), cluster, imageSource("owner", index, "missing", "pull")))

	// By now the cache holds both images, and the process has a login.
	_, err := opener.OpenSource(t.Context(), cluster, imageSource("other", index+"@"+pin, "pull", "torn", "database"))
	wantError(t, err, "401", "Secret pull of spec.secrets is not used: namespace other has none", "no valid Docker configuration", "has no key .dockerconfigjson")
	c, err := opener.OpenSource(t.Context(), cluster, imageSource("other", public))
	check(t, err)
	wantError(t, loadKettle(t, c), "401", bundle)

	opener.CacheDir = t.TempDir()
	closed := holding(settings(map[string]string{closedKey: "[127.0.0.0/24]"}))
	_, err = opener.OpenSource(t.Context(), closed, imageSource("other", public))
	wantError(t, err, "127.0.0.0/24, which is closed")
	opener.LocalCluster = false
	_, err = opener.OpenSource(t.Context(), cluster, imageSource("other", public))
	wantError(t, err, "127.0.0.0/8, which is closed")
	server := imageSource("other", "")
	server.Spec.Address = registry.Host
	_, err = opener.OpenSource(t.Context(), cluster, server)
	wantError(t, err, "127.0.0.0/8, which is closed")
	_, err = opener.OpenSource(t.Context(), closed, imageSource("olm", public))
	check(t, err)
}

func TestSettings(t *testing.T) {
	t.Parallel()
	access, err := readSettings(t.Context(), holding(settings(map[string]string{
		MirrorsKey:   "\ufeff---\r\n- source: quay.io/team\r\n  mirrors: [mirror.test:5000]\r\n  mirrorSourcePolicy: NeverContactSource\r\n---\r\n",
		PlainHTTPKey: "- mirror.test:5000",
		closedKey:    "",
	})))
	check(t, err)
	if m := access.Mirrors; len(m) != 1 || m[0].Policy != fetch.NeverContactSource || m[0].Mirrors[0] != access.PlainHTTP[0] {
		t.Errorf("got %+v", access)
	}
	for _, test := range [][3]string{
		{"closedNetwork", "[10.0.0.0/8]", `unknown key "closedNetwork"`},
		{closedKey, "- 10.0.0.0/8\n- 10.0.0.1", `closedNetworks:2: "10.0.0.1" is no network`},
		{closedKey, "10.0.0.0/8", "expected a list"},
		{PlainHTTPKey, "[http://a.test]", "is no host"},
		{authorityKey, "text", "ca.crt: "},
		{MirrorsKey, "- {source: a.test, mirror: [b.test]}", `unknown field "mirror"`},
		{MirrorsKey, "- {source: a.test, mirrors: [b.test], rewrite: [a/b/c]}", `rewrite lists "a/b/c"`},
		{MirrorsKey, "- {source: team, mirrors: [b.test]}", `"team" is not a host`},
		{MirrorsKey, "- {source: a.test, mirrors: [b.test/c:v1]}", `"b.test/c:v1" is not a host`},
		{MirrorsKey, "- {source: a.test, mirrors: [b.test], mirrorSourcePolicy: Never}", "must be NeverContactSource"},
	} {
		_, err := readSettings(t.Context(), holding(settings(map[string]string{test[0]: test[1]})))
		wantError(t, err, "ConfigMap olm/operon-sources", test[2])
	}
}

func TestSettingsInUTF16(t *testing.T) {
	t.Parallel()
	encode := func(text []byte) []byte {
		encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(text)
		check(t, err)
		return encoded
	}
	server := sourcetest.NewRegistry(t, sourcetest.Private)
	access, err := readSettings(t.Context(), holding(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: olm.Namespace, Name: SettingsName},
		BinaryData: map[string][]byte{closedKey: encode([]byte("- 10.0.0.0/8\r\n")), authorityKey: encode(server.Authority)},
	}))
	check(t, err)
	if len(access.Closed) != 1 || access.Closed[0].String() != "10.0.0.0/8" || len(access.Authorities) != 1 {
		t.Errorf("got %+v", access)
	}
	logins, err := LoginsIn(&corev1.Secret{Data: map[string][]byte{corev1.DockerConfigJsonKey: encode(server.DockerConfig())}})
	if err != nil || logins[server.Host].Password != sourcetest.Password {
		t.Errorf("got %d logins, %v", len(logins), err)
	}
}

func TestStore(t *testing.T) {
	t.Parallel()
	registry, opener := sourcetest.NewRegistry(t, sourcetest.Public), Opener{CacheDir: t.TempDir()}
	object := imageSource("olm", registry.Host+"/index:latest")
	s, err := opener.Source(holding(), object)
	check(t, err)
	stored := func(pattern string) []string {
		names, err := filepath.Glob(filepath.Join(s.store.dir, pattern))
		check(t, err)
		return names
	}
	var have, first Copy
	for i, version := range []string{"1.0.0", "2.0.0", "3.0.0"} {
		registry.Push(t, "index:latest", sourcetest.CatalogImage(t, bundletest.FileBased(kettle(version))))
		have, err = s.Latest(t.Context(), have)
		if wantKettle(t, version)(have.Catalog, err); i == 0 {
			first = have
		}
	}
	if kept := stored(catalogPrefix + "*"); len(kept) != 2 {
		t.Errorf("want this revision and the one before, got %v", kept)
	}
	if again, err := s.Latest(t.Context(), have); err != nil || again.Catalog != have.Catalog {
		t.Errorf("an unchanged digest gave a new catalog: %v", err)
	}

	// A command is given what the status says that the manager serves.
	object.Status.GRPCConnectionState = &v1alpha1.GRPCConnectionState{Address: s.AddressOf(first)}
	wantKettle(t, "1.0.0")(Opener{CacheDir: t.TempDir()}.OpenSource(t.Context(), holding(), object))

	// Neither a file that was cut short nor a deleted cache does lasting harm.
	check(t, os.Truncate(filepath.Join(s.entryOf(have.revision).files(), "kettle", "catalog.json"), 10))
	if s.LastGood(t.Context()).Catalog != nil {
		t.Error("a torn copy counts as good")
	}
	have, err = s.Latest(t.Context(), Copy{})
	wantKettle(t, "3.0.0")(have.Catalog, err)
	check(t, os.RemoveAll(opener.CacheDir))
	have, err = s.Renew(t.Context(), have)
	wantKettle(t, "3.0.0")(have.Catalog, err)

	// No number of useless revisions pushes out the last good one.
	for _, text := range []string{"{", "[", "}"} {
		registry.Push(t, "index:latest", sourcetest.Image(t, map[string]string{fetch.ConfigsLabel: "/"}, []sourcetest.Entry{sourcetest.File("a.json", text)}))
		have, err = s.Latest(t.Context(), have)
		check(t, err)
		wantError(t, Usable(s.Location, have.Catalog), "a.json")
	}
	wantKettle(t, "3.0.0")(s.LastGood(t.Context()).Catalog, nil)

	long := time.Now().Add(-2 * storeLifetime)
	for _, name := range []string{bundlePrefix + "old", scratchPrefix + "old", bundlePrefix + "new", scratchPrefix + "new"} {
		check(t, os.Mkdir(filepath.Join(s.store.dir, name), 0o700))
	}
	for _, name := range stored("*-old") {
		check(t, os.Chtimes(name, long, long))
	}
	s.store.tidy()
	opener.dropIdleStores()
	opener.Retain([]types.UID{object.UID})
	if len(stored("*-old")) != 0 || len(stored("*-new")) != 2 {
		t.Errorf("after tidying the store holds %v", stored("*"))
	}
	check(t, os.Chtimes(s.store.dir, long, long))
	if opener.dropIdleStores(); len(stored("*")) != 0 {
		t.Error("an idle store stays")
	}
}

func TestSlowBundleHoldsNobody(t *testing.T) {
	t.Parallel()
	registry, folder := sourcetest.NewRegistry(t, sourcetest.Public), t.TempDir()
	image, _ := registry.Push(t, "kettle:v1", sourcetest.BundleImage(t, kettle("1.0.0")))
	check(t, os.CopyFS(folder, sourcetest.Pointing(kettle("1.0.0"), image)))
	object := imageSource("olm", "")
	object.Annotations = map[string]string{olm.SourceAnnotation: folder}
	opener := Opener{CacheDir: t.TempDir(), Patience: time.Millisecond}
	c, err := opener.OpenSource(t.Context(), holding(), object)
	check(t, err)

	released := make(chan struct{})
	registry.Fail(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		<-released
		next.ServeHTTP(w, r)
	})
	for range 20 {
		if err := loadKettle(t, c); !errors.Is(err, ErrPulling) || !strings.Contains(err.Error(), image) {
			t.Errorf("got %v, want the image to be on its way", err)
		}
	}
	if n := registry.Requests.Load(); n > 1 {
		t.Errorf("%d requests are waiting, want one pull", n)
	}
	close(released)
	for err = ErrPulling; errors.Is(err, ErrPulling); time.Sleep(time.Millisecond) {
		err = loadKettle(t, c)
	}
	check(t, err)

	// After a restart, a tag that cannot be looked up means what it did.
	registry.Fail(sourcetest.Down)
	opener.Patience = 0
	wantKettle(t, "1.0.0")(opener.OpenSource(t.Context(), holding(), object))
}
