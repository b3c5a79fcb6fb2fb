package releases

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
)

const sampleDigest = "sha256:ee59d689b1a93f34d5fa89e0d10fabeae3719fa311d131a91d41d064b583caab"

// wantSample checks that both channels lead to the one release of the samples.
func wantSample(t *testing.T, s *Store) {
	t.Helper()
	for _, channel := range []string{"stable", "next"} {
		wantRelease(t, s, "", channel, "1.1.0")
		if release := must(s.Resolve(t.Context(), "", channel)); release.Digest != sampleDigest || len(must(fs.ReadDir(release.Files, "."))) != 1 {
			t.Errorf("channel %s has other files, with the digest %s", channel, release.Digest)
		}
	}
}

func TestOpensFormat1Index(t *testing.T) {
	for folder, archive := range map[string]string{"project": "", "published": "1.1.0.tgz"} {
		dir := must(filepath.Abs(filepath.Join("testdata", "format-1", folder)))
		want := &index{Format: 1, Versions: []indexEntry{{"1.1.0", sampleDigest, archive}}, Channels: map[string]string{"stable": "1.1.0", "next": "1.1.0"}}
		if got, err := indexOfFolder(os.DirFS(dir)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("the index in %s is %+v, %v", folder, got, err)
		}
		wantSample(t, must(NewStore(Options{Source: dir})))
	}
	wantSample(t, must(NewStore(Options{BuiltIn: os.DirFS("testdata/format-1/project")})))
}

func TestOpensFormat1LastGoodCopy(t *testing.T) {
	var secrets corev1.SecretList
	sourcetest.Check(t, yaml.UnmarshalStrict(must(os.ReadFile("testdata/format-1/last-good-copy.yaml")), &secrets))
	keeper := Secrets{Client: fake.NewClientBuilder().WithLists(&secrets).Build(), Namespace: "shop-system", Name: "shop"}
	s := storeOf(filepath.Join(t.TempDir(), "absent"), keeper, nil)
	wantSample(t, s)
	got := s.state.Load().record
	if got.Format != 1 || len(got.Channels) != 2 || !maps.Equal(got.Pins, map[key]pin{"1.1.0": {Version: "1.1.0", Digest: sampleDigest, Stamp: sampleDigest, Kept: true}}) {
		t.Errorf("the record is %+v", got)
	}
}

func TestANewerOrDamagedFormatIsRefused(t *testing.T) {
	for record, want := range map[string]string{
		`{"format": 2, "pins": []}`: "format 2",
		`{"format": 1, "pins": {"no version": {"version": "1.1.0", "digest": "` + sampleDigest + `"}}}`: "its record is damaged",
	} {
		_, err := storeOf(t.TempDir(), memory{recordName: []byte(record)}, nil).Resolve(t.Context(), "", "")
		sourcetest.WantError(t, err, want)
	}
	_, err := parseIndex([]byte("{format: 2, versions: {}}"))
	sourcetest.WantError(t, err, "format 2")
}
