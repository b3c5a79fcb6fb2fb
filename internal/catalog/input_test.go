package catalog_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/manifest"
)

const jugCSV = `apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: jug.v1.10.0
  labels: {line: "1.10", series: "1.10"}
spec:
  version: 1.10.0
  description: |
    Holds café.
    Pours it.
  install: {strategy: deployment}
`

// ways has a source of each kind, whose channel is "1.10".
var ways = map[string]map[string]string{
	"bundle": {
		"manifests/csv.yaml":        jugCSV,
		"manifests/settings.yaml":   "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: jug\ndata:\n  release: \"1.10\"\n",
		"metadata/annotations.yaml": "annotations:\n  operators.operatorframework.io.bundle.package.v1: jug\n  operators.operatorframework.io.bundle.channels.v1: \"1.10\"\n",
	},
	"package manifest": {"csv.yaml": jugCSV, "jug.package.yaml": "packageName: jug\ndefaultChannel: \"1.10\"\nchannels:\n- name: \"1.10\"\n  currentCSV: jug.v1.10.0\n"},
	"file-based catalog": {"catalog.yaml": `schema: olm.package
name: jug
defaultChannel: "1.10"
---
schema: olm.channel
package: jug
name: "1.10"
entries:
- name: jug.v1.10.0
---
schema: olm.bundle
package: jug
name: jug.v1.10.0
image: example.com/jug:1.10.0
properties:
- type: olm.package
  value: {packageName: jug, version: 1.10.0}
`},
	"template": {"template.yaml": `schema: olm.template.basic
entries:
- {schema: olm.package, name: jug, defaultChannel: "1.10"}
- {schema: olm.channel, package: jug, name: "1.10", entries: [{name: jug.v1.10.0}]}
- {schema: olm.bundle, image: "jug:1.10.0"}
`},
}

func TestASourceReadsTheSameHoweverItWasSaved(t *testing.T) {
	twice := regexp.MustCompile(`(?s)^(.*?)"1\.10"([^-]*?|[^-]*?\n- [^-]*?)"1\.10"`)
	saves := map[string]func(name, text string) (string, string){
		"CRLF":              func(name, text string) (string, string) { return name, strings.ReplaceAll(text, "\n", "\r\n") },
		"a byte-order mark": func(name, text string) (string, string) { return name, "\uFEFF" + text },
		"UTF-16": func(name, text string) (string, string) {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
			return name, text
		},
		"empty documents and comments": func(name, text string) (string, string) {
			return name, "# Top\n---\n---\n" + text + "# End\n---\n\n---\n"
		},
		"anchors": func(name, text string) (string, string) {
			return name, twice.ReplaceAllString(text, `$1&v "1.10"$2*v `)
		},
		"no quotes": func(name, text string) (string, string) { return name, strings.ReplaceAll(text, `"1.10"`, "1.10") },
		".yml":      func(name, text string) (string, string) { return strings.TrimSuffix(name, "yaml") + "yml", text },
		".json": func(name, text string) (string, string) {
			documents, _ := manifest.Parse(name, []byte(text))
			var stream []byte
			for _, document := range documents {
				data, _ := document.JSON(nil)
				data, _ = json.MarshalIndent(json.RawMessage(data), "", "\t")
				stream = append(append(stream, data...), '\n')
			}
			return strings.TrimSuffix(name, "yaml") + "json", string(stream)
		},
	}
	for way, files := range ways {
		built := func(folder string, save func(name, text string) (string, string)) map[string]string {
			saved, dir, out := fstest.MapFS{}, filepath.Join(t.TempDir(), folder), filepath.Join(t.TempDir(), folder)
			for name, text := range files {
				name, text = save(name, text)
				saved = with(saved, folder+"/"+name, text)
			}
			must(t, os.CopyFS(dir, saved))
			c, err := catalog.OpenFolder(t.Context(), dir, "", new(registry).option())
			must(t, err)
			result, err := buildIn(t.Context(), out, c)
			must(t, err)
			checkProblems(t, result.Problems)
			return filesIn(t, out)
		}
		want := built("plain", func(name, text string) (string, string) { return name, text })
		if !strings.Contains(want["jug/catalog.json"], `"defaultChannel": "1.10"`) {
			t.Fatalf("the %s gives %v", way, want)
		}
		for how, save := range saves {
			if got := built("mes opérateurs", save); !maps.Equal(got, want) {
				t.Errorf("the %s with %s gives\n%v\nwant\n%v", way, how, got, want)
			}
		}
	}
}

func TestOpensFormat1BuiltCatalog(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "catalog")
	must(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	c := openFolder(t, dir)
	b, err := c.Load(t.Context(), c.Find("jug", "jug.v1.10.0"))
	if must(t, err); len(c.Problems()) > 0 || c.Package("jug").Default().Name != "1.10" || b.CSV.Spec.Description != "Holds café.\nPours it.\n" || len(b.Objects) != 1 {
		t.Errorf("got %+v, with %v", b, c.Problems())
	}
	// Its checksums are what lets a build replace it.
	_, err = buildIn(t.Context(), dir, c)
	must(t, err)
}
