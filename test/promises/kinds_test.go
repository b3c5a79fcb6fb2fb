package promises

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/testbed"
	"github.com/operon-dev/operon/internal/timeline"
)

// TestCRDs checks each built-in operator as an upgrade from each of its releases in testdata.
func TestCRDs(t *testing.T) {
	up := testbed.New(t)
	releases, _ := filepath.Glob("testdata/bundles/*/*")
	operators, _ := filepath.Glob("../../operators/*/bundle")
	if len(releases) < len(operators) || len(operators) == 0 {
		t.Fatalf("the operators are %q, and their releases %q", operators, releases)
	}
	for _, release := range releases {
		if result := up.Run(t, "check", release, filepath.Join("../../operators", filepath.Base(release), "bundle")); result.Code != 0 {
			t.Errorf("from %s: %s", release, result)
		}
	}

	broken := t.TempDir()
	crd := filepath.Join(broken, "manifests", "mysqlusers.mysql.operon.dev.customresourcedefinition.yaml")
	err := os.CopyFS(broken, os.DirFS("../../operators/mysql/bundle"))
	text, _ := os.ReadFile(crd)
	if err != nil || os.WriteFile(crd, bytes.ReplaceAll(text, []byte("passwordSecretRef"), []byte("password")), 0o600) != nil {
		t.Fatal(err)
	}
	if result := up.Run(t, "check", "testdata/bundles/0.1.0/mysql", broken); result.Code != 1 || !strings.Contains(result.Stdout, "field-removed") {
		t.Errorf("a field that is renamed gives %s", result)
	}
}

// TestAggregatedKinds is for those that have no CRD.
func TestAggregatedKinds(t *testing.T) {
	var lines []string
	var describe func(path string, t reflect.Type)
	describe = func(path string, t reflect.Type) {
		switch kind := t.Kind(); {
		case kind == reflect.Pointer:
			describe(path, t.Elem())
		case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()), kind == reflect.Struct && !strings.HasPrefix(t.PkgPath(), module):
			lines = append(lines, path+" "+t.Name())
		case kind == reflect.Slice, kind == reflect.Map:
			describe(path+"[]", t.Elem())
		case kind == reflect.Struct:
			for field := range t.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && name != "-" {
					describe(strings.TrimSuffix(path+"."+name, "."), field.Type)
				}
			}
		default:
			lines = append(lines, path+" "+kind.String())
		}
	}
	describe(offer.PackageManifests.String(), reflect.TypeFor[offer.PackageManifest]())
	describe(offer.InstalledOperators.String(), reflect.TypeFor[offer.InstalledOperator]())
	describe(offer.PackageIcons.String(), reflect.TypeFor[offer.PackageIcon]())
	describe(timeline.Resource.String(), reflect.TypeFor[timeline.Page]())
	for i := range lines {
		lines[i] = strings.Replace(lines[i], ", Resource=", "/", 1)
	}
	hold(t, "kinds.txt", lines)
}
