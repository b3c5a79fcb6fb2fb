package form

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/offer"
)

const kilnSchema = `properties:
  status: {type: object}
  spec:
    type: object
    required: [size]
    properties:
      size: {type: integer, minimum: 1}
      ratio: {type: number}
      lit: {type: boolean}
      fuel: {type: string, enum: [gas, wood]}
      version: {type: string}
      port: {x-kubernetes-int-or-string: true}
      script: {type: string}
      code: {type: string}
      inner: {type: string}
      tags: {type: array, items: {type: string}}
      ports: {type: array, items: {x-kubernetes-int-or-string: true}}
      free: {type: object, x-kubernetes-preserve-unknown-fields: true}
      door: {type: object, properties: {hinge: {type: object, required: [side], properties: {side: {type: string}}}}}
      shelves: {type: array, items: {type: object, properties: {name: {type: string}}}}
`

func kiln(t *testing.T, spec string) (*Field, map[string]any) {
	t.Helper()
	shape := Shape{Descriptors: []offer.Descriptor{
		{Path: "fuel", DisplayName: "Burns"}, {Path: "code", Capabilities: []string{descriptorPrefix + "password"}},
		{Path: "inner", Capabilities: []string{descriptorPrefix + "hidden"}},
	}}
	var object map[string]any
	if err := yaml.Unmarshal([]byte(kilnSchema), &shape.Schema); err != nil {
		t.Fatal(err)
	} else if err := utiljson.Unmarshal([]byte(`{"spec":`+spec+`}`), &object); err != nil {
		t.Fatal(err)
	}
	return shape.Build(object), object
}

// submit sends every control as a browser does, with some texts typed over, by path.
func submit(f *Field, typed map[string]string, sent url.Values) url.Values {
	for _, inner := range slices.Concat(f.Fields, f.More) {
		submit(inner, typed, sent)
	}
	text, changed := typed[f.Path]
	if !changed {
		text = f.Value
	}
	sent.Set(f.Name, strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace(text))
	return sent
}

func specOf(object map[string]any) string {
	text, _ := json.Marshal(object["spec"])
	return string(text)
}

func TestLayout(t *testing.T) {
	f, _ := kiln(t, `{"script":"a\nb"}`)
	describe := func(fields []*Field) (text string) {
		for _, f := range fields {
			text += fmt.Sprintf("%s=%s ", f.Label, f.Control)
		}
		return text
	}
	const want = "Burns=choice Code=password Size=number Script=prose | " +
		"Free=yaml Lit=choice Port=text Ports=lines Ratio=number Tags=lines Version=text Door=group Shelves=list Labels=yaml Annotations=yaml "
	if got := describe(f.Fields) + "| " + describe(f.More); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWhatIsNotTouchedStays(t *testing.T) {
	for _, spec := range []string{
		`{"door":{"hinge":{}},"inner":"x","lit":false,"size":9007199254740993,"unknown":[1],"version":""}`,
		`{"fuel":"coal","script":"a\r\nb\n","size":"many","tags":[""," a"],"version":" 1.10 "}`,
		`{"door":"ajar","free":{"a":null},"shelves":[{},null],"tags":[]}`,
	} {
		f, object := kiln(t, spec)
		if faults := f.Read(submit(f, nil, url.Values{}), object); len(faults) > 0 || specOf(object) != spec {
			t.Errorf("%s became %s, %q", spec, specOf(object), faults)
		}
	}
}

func TestWhatIsTyped(t *testing.T) {
	for _, c := range []struct{ spec, path, text, want string }{
		{`{}`, "size", " 3 ", `{"size":3}`},
		{`{}`, "size", "3.5", "spec.size: it must be a whole number"},
		{`{}`, "ratio", "NaN", "spec.ratio: it must be a number"},
		{`{}`, "version", "1.10", `{"version":"1.10"}`},
		{`{}`, "lit", "false", `{"lit":false}`},
		{`{}`, "port", "80", `{"port":80}`},
		{`{}`, "port", "http", `{"port":"http"}`},
		{`{}`, "code", " open ", `{"code":" open "}`},
		{`{}`, "tags", "no\n\n 7 \n", `{"tags":["no","7"]}`},
		{`{}`, "free", "a: [1]\n", `{"free":{"a":[1]}}`},
		{`{}`, "free", "a: 1\na: 2", "already"},
		{`{}`, "door.hinge.side", "left", `{"door":{"hinge":{"side":"left"}}}`},
		{`{"door":{"hinge":{"side":"left"}}}`, "door.hinge.side", "", `{"door":{}}`},
		{`{"ports":["8080"]}`, "ports", "- \"8080\"\n- 9", `{"ports":["8080",9]}`},
		{`{"shelves":[{"name":"a"},{"name":"b"}]}`, "shelves[0].name", "", `{"shelves":[{},{"name":"b"}]}`},
	} {
		f, object := kiln(t, c.spec)
		faults := f.Read(submit(f, map[string]string{"spec." + c.path: c.text}, url.Values{}), object)
		if got := specOf(object); got != c.want && (got != c.spec || !strings.Contains(strings.Join(faults, ""), c.want)) {
			t.Errorf("%q in %s gives %s, %q; want %s", c.text, c.path, got, faults, c.want)
		}
	}
}

func TestAHugeSchemaGivesABoundedForm(t *testing.T) {
	schema := props{Type: "string"}
	for range 8 {
		fields := map[string]props{}
		for i := range 30 {
			fields[fmt.Sprint("f", i)] = schema
		}
		schema = props{Type: "object", Properties: fields}
	}
	if controls := len(submit(Shape{Schema: &schema}.Build(nil), nil, url.Values{})); controls > mostFields+100 {
		t.Errorf("it has %d controls", controls)
	}
}

func TestLabel(t *testing.T) {
	for key, want := range map[string]string{"clusterDNSName": "Cluster DNS name", "tls": "TLS", "max_size": "Max size", "étage": "Étage", "": ""} {
		if got := Label(key); got != want {
			t.Errorf("%q is %q, want %q", key, got, want)
		}
	}
}
