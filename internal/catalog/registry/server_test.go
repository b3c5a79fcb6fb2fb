package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/operon-dev/operon/internal/bundle/bundletest"
	"github.com/operon-dev/operon/internal/catalog"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	return must((&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
}

func indexOf(t *testing.T, files fs.FS) *catalog.Catalog {
	t.Helper()
	return must(catalog.Open(t.Context(), files))(t)
}

func pottery(t *testing.T) *catalog.Catalog {
	t.Helper()
	return indexOf(t, os.DirFS("testdata/catalog"))
}

// A running server stops, and must do so cleanly, when its test ends.
type running struct {
	*Server
	address  string
	offering Offering
	conn     *grpc.ClientConn
}

func serve(t *testing.T, c *catalog.Catalog) running {
	t.Helper()
	server, listener, stopped := &Server{}, listen(t), make(chan error)
	offering := must(server.Offer(t.Context(), c))(t)
	go func() { stopped <- server.Serve(t.Context(), listener) }()
	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	t.Cleanup(func() {
		if err := errors.Join(conn.Close(), <-stopped); err != nil {
			t.Error(err)
		}
		server.Close()
	})
	return running{server, listener.Addr().String(), offering, conn}
}

func methodNamed(name string) protoreflect.MethodDescriptor {
	return File_internal_catalog_registry_registry_proto.Services().Get(0).Methods().ByName(protoreflect.Name(name))
}

func message(t *testing.T, kind protoreflect.MessageDescriptor, text string) proto.Message {
	t.Helper()
	m := dynamicpb.NewMessage(kind)
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return m
}

// call returns all the answers of any method to a request in protobuf's text format.
func call(t *testing.T, conn *grpc.ClientConn, name, request string) ([]proto.Message, error) {
	t.Helper()
	stream := must(conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, "/api.Registry/"+name))(t)
	if err := errors.Join(stream.SendMsg(message(t, methodNamed(name).Input(), request)), stream.CloseSend()); err != nil {
		t.Fatal(err)
	}
	var answers []proto.Message
	for {
		answer := dynamicpb.NewMessage(methodNamed(name).Output())
		if err := stream.RecvMsg(answer); errors.Is(err, io.EOF) {
			return answers, nil
		} else if err != nil {
			return answers, err
		}
		answers = append(answers, answer)
	}
}

// The bundles of testdata/catalog, in the parts that the methods combine.
const (
	kiln100 = `csvName: "kiln.v1.0.0" packageName: "kiln" version: "1.0.0" bundlePath: "images.invalid/kiln-bundle:1.0.0"
		providedApis {group: "pottery.example" version: "v1" kind: "Oven"} deprecation {message: "It cracks"}
		properties {type: "olm.package" value: '{"packageName":"kiln","version":"1.0.0"}'}
		properties {type: "olm.gvk" value: '{"group":"pottery.example","kind":"Oven","version":"v1"}'} `
	kiln110 = `csvName: "kiln.v1.1.0" packageName: "kiln" version: "1.1.0" bundlePath: "images.invalid/kiln-bundle:1.1.0"
		providedApis {group: "pottery.example" version: "v1" kind: "Kiln"}
		properties {type: "olm.package" value: '{"packageName":"kiln","version":"1.1.0"}'}
		properties {type: "olm.gvk" value: '{"group":"pottery.example","kind":"Kiln","version":"v1"}'} `
	kiln200 = `csvName: "kiln.v2.0.0" packageName: "kiln" version: "2.0.0" bundlePath: "images.invalid/kiln-bundle:2.0.0"
		skipRange: ">=0.5.0 <2.0.0"
		providedApis {group: "pottery.example" version: "v1" kind: "Kiln"}
		requiredApis {group: "pottery.example" version: "v1" kind: "Clay"}
		dependencies {type: "olm.package" value: '{"packageName":"clay","version":">=1.0.0 <2.0.0"}'}
		dependencies {type: "olm.gvk" value: '{"group":"pottery.example","kind":"Clay","version":"v1"}'}
		properties {type: "olm.package.required" value: '{"packageName":"clay","versionRange":">=1.0.0 <2.0.0"}'}
		properties {type: "olm.package" value: '{"packageName":"kiln","version":"2.0.0"}'}
		properties {type: "olm.gvk" value: '{"group":"pottery.example","kind":"Kiln","version":"v1"}'}
		properties {type: "olm.gvk.required" value: '{"group":"pottery.example","kind":"Clay","version":"v1"}'}
		properties {type: "olm.constraint" value: '{"cel":{"rule":"properties.exists(p, p.type == \\"glaze\\")"},"failureMessage":"needs glaze"}'}
		properties {type: "example.heat" value: '{"most":1300,"unit":"C"}'} `
	kiln200CSV = `'{"kind":"ClusterServiceVersion","apiVersion":"operators.coreos.com/v1alpha1",` +
		`"metadata":{"name":"kiln.v2.0.0","annotations":{"description":"Fires pots at any heat"}},` +
		`"spec":{"install":{"strategy":"deployment","spec":{"deployments":null}},"version":"2.0.0",` +
		`"customresourcedefinitions":{"owned":[{"name":"kilns.pottery.example","version":"v1","kind":"Kiln"}]},"apiservicedefinitions":{},` +
		`"displayName":"Kiln","description":"Fires pots","keywords":["pottery"],"provider":{"name":"Potters"},` +
		`"icon":[{"base64data":"PHN2Zy8+","mediatype":"image/svg+xml"}],"installModes":[{"type":"AllNamespaces","supported":true}],` +
		`"cleanup":{"enabled":false},"relatedImages":[{"name":"operator","image":"images.invalid/kiln:2.0.0"}]},"status":{"cleanup":{}}}' `
	clay100 = `csvName: "clay.v1.0.0" packageName: "clay" version: "1.0.0"
		properties {type: "olm.package" value: '{"packageName":"clay","version":"1.0.0"}'}
		object: '{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"recipe"}}' `
	clay110 = `csvName: "clay.v1.1.0" packageName: "clay" version: "1.1.0" bundlePath: "images.invalid/clay-bundle:1.1.0"
		providedApis {group: "pottery.example" version: "v1" kind: "Clay"} providedApis {group: "pottery.example" version: "v1" kind: "Kiln"}
		properties {type: "olm.package" value: '{"packageName":"clay","version":"1.1.0"}'}
		properties {type: "olm.gvk" value: '{"group":"pottery.example","kind":"Clay","version":"v1"}'}
		properties {type: "olm.gvk" value: '{"group":"pottery.example","kind":"Kiln","version":"v1"}'} `
	clayCSV = `'{"apiVersion":"operators.coreos.com/v1alpha1","kind":"ClusterServiceVersion","metadata":{"name":"clay.v%[1]s"},` +
		`"spec":{"version":"%[1]s","install":{"strategy":"deployment","spec":{"deployments":[{"name":"clay","spec":{}}]}}}}' `
	stable = `channelName: "stable" `
)

func TestMethods(t *testing.T) {
	conn := serve(t, pottery(t)).conn
	withCSV := func(csv string) string { return "csvJson: " + csv + "object: " + csv }
	kilnHead, clayHead := kiln200+stable+withCSV(kiln200CSV), clay110+stable+withCSV(fmt.Sprintf(clayCSV, "1.1.0"))
	api := func(kind string) string { return fmt.Sprintf(`group: "pottery.example" version: "v1" kind: %q`, kind) }
	edge := func(channel, name, replaces string) string {
		pkg, _, _ := strings.Cut(name, ".")
		return fmt.Sprintf("packageName: %q channelName: %q bundleName: %q replaces: %q", pkg, channel, name, replaces)
	}
	for _, test := range []struct {
		rule, method, request string
		want                  []string
		fault                 string
	}{
		{rule: "names each package", method: "ListPackages", want: []string{`name: "clay"`, `name: "kiln"`}},
		{rule: "has the channels by name", method: "GetPackage", request: `name: "kiln"`, want: []string{`name: "kiln" defaultChannelName: "stable"
			channels {name: "classic" csvName: "kiln.v1.0.0" deprecation {message: "Move to stable"}} channels {name: "stable" csvName: "kiln.v2.0.0"}`}},
		{rule: "has the package's deprecation", method: "GetPackage", request: `name: "clay"`, want: []string{`name: "clay" defaultChannelName: "stable"
			channels {name: "stable" csvName: "clay.v1.1.0"} deprecation {message: "Use porcelain"}`}},
		{rule: "names what is missing", method: "GetPackage", request: `name: "glaze"`, fault: `no package "glaze"`},
		{rule: "goes by channel, has edges, and has manifests only where there is no image", method: "ListBundles", want: []string{
			kiln100 + `channelName: "classic"`,
			clay100 + stable + withCSV(fmt.Sprintf(clayCSV, "1.0.0")),
			clay110 + stable + `replaces: "clay.v1.0.0"`,
			kiln100 + stable,
			kiln110 + stable + `replaces: "kiln.v1.0.0"`,
			kiln200 + stable + `replaces: "kiln.v1.1.0" skips: ["kiln.v1.0.0", "kiln.v1.1.0", "kiln.v0.9.0"]`,
		}},
		{rule: "makes a CSV from metadata and leaves out edges", method: "GetBundle", request: `pkgName: "kiln" csvName: "kiln.v2.0.0"` + stable, want: []string{kilnHead}},
		{rule: "has no CSV without metadata", method: "GetBundle", request: `pkgName: "kiln" csvName: "kiln.v1.0.0"` + stable, want: []string{kiln100 + stable}},
		{rule: "has manifests beside an image", method: "GetBundle", request: `pkgName: "clay" csvName: "clay.v1.1.0"` + stable, want: []string{clayHead}},
		{rule: "keeps to the channel", method: "GetBundle", request: `pkgName: "kiln" csvName: "kiln.v2.0.0" channelName: "classic"`, fault: `has no bundle "kiln.v2.0.0"`},
		{rule: "gives the head", method: "GetBundleForChannel", request: `pkgName: "kiln"` + stable, want: []string{kilnHead}},
		{rule: "has no default channel", method: "GetBundleForChannel", request: `pkgName: "kiln"`, fault: `has no channel ""`},
		{rule: "counts a skip", method: "GetBundleThatReplaces", request: `pkgName: "kiln" csvName: "kiln.v0.9.0"` + stable, want: []string{kilnHead}},
		{rule: "fails for the head", method: "GetBundleThatReplaces", request: `pkgName: "kiln" csvName: "kiln.v2.0.0"` + stable, fault: "no bundle that replaces"},
		{rule: "gives the replaces of an entry that skips", method: "GetChannelEntriesThatReplace", request: `csvName: "kiln.v1.0.0"`,
			want: []string{edge("stable", "kiln.v1.1.0", "kiln.v1.0.0"), edge("stable", "kiln.v2.0.0", "kiln.v1.1.0")}},
		{rule: "counts once what is replaced and skipped", method: "GetChannelEntriesThatReplace", request: `csvName: "kiln.v1.1.0"`,
			want: []string{edge("stable", "kiln.v2.0.0", "kiln.v1.1.0")}},
		{rule: "fails for the head", method: "GetChannelEntriesThatReplace", request: `csvName: "kiln.v2.0.0"`, fault: "no bundle replaces"},
		{rule: "gives each skip as a replaces", method: "GetChannelEntriesThatProvide", request: api("Kiln"), want: []string{
			edge("stable", "clay.v1.1.0", "clay.v1.0.0"), edge("stable", "kiln.v1.1.0", "kiln.v1.0.0"),
			edge("stable", "kiln.v2.0.0", "kiln.v1.1.0"), edge("stable", "kiln.v2.0.0", "kiln.v1.0.0"), edge("stable", "kiln.v2.0.0", "kiln.v0.9.0"),
		}},
		{rule: "fails with no provider", method: "GetChannelEntriesThatProvide", request: api("Glaze"), fault: "no bundle provides Glaze.v1.pottery.example"},
		{rule: "gives heads, and only the skips that are in the channel", method: "GetLatestChannelEntriesThatProvide", request: api("Kiln"), want: []string{
			edge("stable", "clay.v1.1.0", "clay.v1.0.0"), edge("stable", "kiln.v2.0.0", "kiln.v1.1.0"), edge("stable", "kiln.v2.0.0", "kiln.v1.0.0"),
		}},
		{rule: "looks no further than the heads", method: "GetLatestChannelEntriesThatProvide", request: api("Oven"), want: []string{edge("classic", "kiln.v1.0.0", "")}},
		{rule: "takes the first package by name", method: "GetDefaultBundleThatProvides", request: api("Kiln") + ` plural: "unheeded"`, want: []string{clayHead}},
		{rule: "passes over other channels", method: "GetDefaultBundleThatProvides", request: api("Oven"), fault: "no head of a default channel"},
	} {
		t.Run(test.method+" "+test.rule, func(t *testing.T) {
			got, err := call(t, conn, test.method, test.request)
			if test.fault != "" && (status.Code(err) != codes.Unknown || !strings.Contains(err.Error(), test.fault)) || test.fault == "" && err != nil {
				t.Fatalf("got the error %v, want %q with the code Unknown", err, test.fault)
			}
			var want []proto.Message
			for _, text := range test.want {
				want = append(want, message(t, methodNamed(test.method).Output(), text))
			}
			if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestHealthAndReflection(t *testing.T) {
	conn := serve(t, pottery(t)).conn
	for _, service := range []string{"", "Registry"} {
		answer := must(grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: service}))(t)
		if answer.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			t.Errorf("%q is %s", service, answer.GetStatus())
		}
	}
	stream := must(grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context()))(t)
	if err := stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "api.Registry.ListBundles"},
	}); err != nil {
		t.Fatal(err)
	}
	if answer := must(stream.Recv())(t); len(answer.GetFileDescriptorResponse().GetFileDescriptorProto()) != 1 {
		t.Errorf("reflection answers %v", answer)
	}
}

// listed returns the names in the answers of ListBundles.
func listed(t *testing.T, s running) []string {
	t.Helper()
	c := client{NewRegistryClient(s.conn), defaultLimits}
	var names []string
	for b, err := range list(t.Context(), c, c.ListBundles, grpc.MaxCallRecvMsgSize(defaultLimits.message)) {
		names = append(names, must(b, err)(t).GetCsvName())
	}
	return names
}

func wantProblems(t *testing.T, problems []catalog.Problem, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !slices.ContainsFunc(problems, func(p catalog.Problem) bool { return strings.Contains(p.Message, phrase) }) {
			t.Errorf("no problem says %q: %v", phrase, problems)
		}
	}
	if len(problems) != len(phrases) {
		t.Errorf("want %d problems, got %v", len(phrases), problems)
	}
}

func release(pkg, version, replaces string) bundletest.Bundle {
	return bundletest.Bundle{Package: pkg, Version: version, Replaces: replaces, Owns: []string{"Pot"}}
}

func TestServerKeepsTheCatalogUsableByOLM(t *testing.T) {
	files := bundletest.Folders(
		release("torn", "1.0.0", ""), release("torn", "2.0.0", "1.0.0"), release("lost", "1.0.0", ""),
		release("forked", "1.0.0", ""), release("forked", "1.1.0", "1.0.0"), release("forked", "2.0.0", "1.0.0"), release("bulky", "1.0.0", ""))
	maps.Copy(files, fstest.MapFS{
		"torn/2.0.0/manifests/Pot.yaml":   {Data: []byte("kind: [")},
		"lost/1.0.0/manifests/Pot.yaml":   {Data: []byte("kind: [")},
		"bulky/1.0.0/manifests/bulk.json": {Data: fmt.Appendf(nil, `{"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "%s"}}`, strings.Repeat("a", olmMessageLimit))},
	})
	s := serve(t, indexOf(t, files))
	if diff := cmp.Diff([]string{"bulky.v1.0.0", "forked.v1.0.0", "forked.v1.1.0", "forked.v2.0.0", "torn.v1.0.0"}, listed(t, s)); diff != "" {
		t.Error(diff)
	}
	wantProblems(t, s.offering.Problems, "torn/2.0.0/manifests/Pot.yaml:1", "lost/1.0.0/manifests/Pot.yaml:1", "is stranded in channel", "over 4 MiB")
	if p := must(NewRegistryClient(s.conn).GetPackage(t.Context(), &GetPackageRequest{Name: "torn"}))(t); p.GetChannels()[0].GetCsvName() != "torn.v1.0.0" {
		t.Errorf("the head is one that is not served: %v", p)
	}
	if s.offering.Packages != 3 || s.offering.Releases != 5 {
		t.Errorf("counted %+v", s.offering)
	}
}

func TestOfferReplacesTheCatalogWhole(t *testing.T) {
	dir := t.TempDir()
	add := func(b bundletest.Bundle) *catalog.Catalog {
		if err := os.CopyFS(dir, bundletest.Folders(b)); err != nil {
			t.Fatal(err)
		}
		return must(catalog.OpenFolder(t.Context(), dir, ""))(t)
	}
	s := serve(t, add(release("jug", "1.0.0", "")))
	next := add(release("mug", "1.0.0", ""))
	// A release that has not changed is not read again, so it no longer needs its files.
	if err := os.RemoveAll(filepath.Join(dir, "jug")); err != nil {
		t.Fatal(err)
	}
	inProgress := s.use()
	wantProblems(t, must(s.Offer(t.Context(), next))(t).Problems)
	if b := must(inProgress.bundle(inProgress.listing[0], true))(t); len(b.GetObject()) != 2 {
		t.Errorf("a call in progress gets %v", b)
	}
	inProgress.users.Done()

	if _, err := s.Offer(t.Context(), indexOf(t, fstest.MapFS{})); !errors.Is(err, ErrNothingToServe) {
		t.Errorf("an empty catalog gives %v", err)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if _, err := s.Offer(stopped, pottery(t)); !errors.Is(err, context.Canceled) {
		t.Errorf("a stopped Offer gives %v", err)
	}
	if diff := cmp.Diff([]string{"jug.v1.0.0", "mug.v1.0.0"}, listed(t, s)); diff != "" {
		t.Error(diff)
	}

	csv := filepath.Join(dir, "mug/1.0.0/manifests/csv.yaml")
	edited := strings.ReplaceAll(string(must(os.ReadFile(csv))(t)), "The mug operator", "Mugs")
	if err := os.WriteFile(csv, []byte(edited), 0o600); err != nil {
		t.Fatal(err)
	}
	must(s.Offer(t.Context(), must(catalog.OpenFolder(t.Context(), dir, ""))(t)))(t)
	head := must(NewRegistryClient(s.conn).GetBundleForChannel(t.Context(), &GetBundleInChannelRequest{PkgName: "mug", ChannelName: "stable"}))(t)
	if !strings.Contains(head.GetCsvJson(), `"Mugs"`) {
		t.Errorf("after an edit, the server has %s", head.GetCsvJson())
	}
}

func TestARestartReadsOnlyWhatChanged(t *testing.T) {
	dir, cacheDir := t.TempDir(), t.TempDir()
	if err := os.CopyFS(dir, bundletest.Folders(release("jug", "1.0.0", ""), release("mug", "1.0.0", ""))); err != nil {
		t.Fatal(err)
	}
	c := must(catalog.OpenFolder(t.Context(), dir, cacheDir))(t)
	saved := c.CacheFile(savedSuffix)
	head := func() (string, error) {
		b, err := NewRegistryClient(serve(t, c).conn).GetBundleForChannel(t.Context(), &GetBundleInChannelRequest{PkgName: "mug", ChannelName: "stable"})
		return b.GetCsvJson(), err
	}
	want := must(head())(t)
	whole := must(os.ReadFile(saved))(t)

	// Damage to the list is seen at the start, and damage to a record when that is asked for.
	for _, damaged := range [][]byte{whole[:len(whole)/2], bytes.ReplaceAll(whole, []byte("The mug operator"), []byte("The rug operator"))} {
		if err := errors.Join(os.Remove(saved), os.WriteFile(saved, damaged, 0o600)); err != nil {
			t.Fatal(err)
		}
		if got, err := head(); got != want && !strings.Contains(fmt.Sprint(err), "made anew at the next start") {
			t.Errorf("from a damaged cache: %s, %v", got, err)
		}
		if got, err := head(); got != want {
			t.Errorf("at the next start: %s, %v", got, err)
		}
	}

	if err := os.RemoveAll(filepath.Join(dir, "mug")); err != nil {
		t.Fatal(err)
	}
	if got, err := head(); got != want || len(must(os.ReadDir(cacheDir))(t)) != 2 {
		t.Errorf("from the cache alone: %s, %v; it has %v", got, err, must(os.ReadDir(cacheDir))(t))
	}
}
