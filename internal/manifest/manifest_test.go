package manifest_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/operon-dev/operon/internal/manifest"
)

func asJSON(text string) (string, error) {
	documents, err := manifest.Parse("f.yaml", []byte(text))
	var all []string
	for _, document := range documents {
		data, err := document.JSON(nil)
		if err != nil {
			return "", err
		}
		all = append(all, string(data))
	}
	return strings.Join(all, " "), err
}

func utf16(t *testing.T, order unicode.Endianness, bom unicode.BOMPolicy, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, bom).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestFormsOfAFile(t *testing.T) {
	const plain, want = "a: café\nb: |\n  x\n  y\n", `{"a":"café","b":"x\ny\n"}`
	for _, test := range []struct{ rule, text, want string }{
		{"plain YAML", plain, want},
		{"a byte-order mark is dropped", "\uFEFF" + plain, want},
		{"CRLF is LF, also inside block text", strings.ReplaceAll(plain, "\n", "\r\n"), want},
		{"UTF-16 as Windows saves it", utf16(t, unicode.LittleEndian, unicode.UseBOM, plain), want},
		{"big-endian UTF-16 with no mark", utf16(t, unicode.BigEndian, unicode.IgnoreBOM, plain), want},
		{"JSON in UTF-16", utf16(t, unicode.LittleEndian, unicode.UseBOM, want), want},
		{"empty documents and comments are nothing", "---\n# c\n---\n" + plain + "---\n~\n---\n", want},
		{"an empty file has no documents", " \n", ""},
		{"JSON values may follow one another", "{\"a\":1}\n{\n\t\"a\":\"\\ud83d\\ude00\\/\"}{\"a\":null}", `{"a":1} {"a":"😀/"} {"a":null}`},
		{"JSON values may be YAML documents", "{\"a\":1}\n---\n{\"a\":2}", `{"a":1} {"a":2}`},
		{"flow style is not JSON", `{"a": b, c: [1]} # note`, `{"a":"b","c":[1]}`},
		{"the last of a repeated key counts, whole", "a: {x: 1}\nb: 2\na: {z: 3}", `{"a":{"z":3},"b":2}`},
		{"so it does in JSON", `{"a":1,"a":2}`, `{"a":2}`},
		{"own keys beat merged ones, and earlier merges beat later", "p: &p {a: 1, b: 1}\nq: &q {b: 2, c: 2}\nr: {a: 0, <<: [*p, *q]}",
			`{"p":{"a":1,"b":1},"q":{"b":2,"c":2},"r":{"a":0,"b":1,"c":2}}`},
		{"scalars mean what they do to kubectl", "[yes, 'yes', Off, 0644, 0x10, 1e3, 9007199254740993, 2024-01-02, =]",
			`[true,"yes",false,420,16,1000,9007199254740993,"2024-01-02","="]`},
		{"keys stay as written", "{y: 1, 1.10: 2, on: 3}", `{"y":1,"1.10":2,"on":3}`},
	} {
		if got, err := asJSON(test.text); err != nil || got != test.want {
			t.Errorf("%s: got %s, %v; want %s", test.rule, got, err, test.want)
		}
	}
}

func TestFaultsNameFileLineAndCause(t *testing.T) {
	var laughs strings.Builder
	laughs.WriteString("a0: &a0 [x, x, x, x, x, x, x, x]\n")
	for i := 1; i < 12; i++ {
		fmt.Fprintf(&laughs, "a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	deep := strings.Repeat("[", manifest.MaxDepth+2) + strings.Repeat("]", manifest.MaxDepth+2)
	for _, test := range []struct{ text, want string }{
		{"a: 1\nb: c: d\n", "f.yaml:2: not valid YAML: mapping values are not allowed"},
		{"a:\n\tb: 1\n", "f.yaml:2: not valid YAML: found character that cannot start any token (indent with spaces"},
		{"a: *nowhere", "unknown anchor 'nowhere'"},
		{"a: 1\nb: caf\xe9\n", "f.yaml:2: the text is neither UTF-8 nor UTF-16"},
		{"{\"a\": 1}\n{\"a\": 1,\n \"b\": ]}", "f.yaml:3: not valid JSON"},
		{"{\"a\": 1}\n{\"a\": [", "f.yaml:2: not valid JSON: the text ends"},
		{"a: 1\nb: {{ name }}", "f.yaml:2: a key must be text"},
		{"a:\n  <<: 1", "f.yaml:2: << must merge a mapping"},
		{"a:\n- .inf", "f.yaml:2: a[0]: .inf is not a number"},
		{"a: &a [*a]", "nesting is deeper than the limit"},
		{deep, "f.yaml:1: the nesting is deeper than the limit"},
		{`{"a":` + deep + "}", "f.yaml:1: the nesting is deeper than the limit"},
		{laughs.String(), "aliases expand past the limit"},
		{"a: &a [" + strings.Repeat("x, ", 500) + "]\nb: &b [" + strings.Repeat("*a, ", 20) + "]\nc: [" + strings.Repeat("*b, ", 20) + "]", "f.yaml:1: aliases expand past the limit of 100 times"},
		{strings.Repeat(`{"a": [`+strings.Repeat("1,", manifest.MaxValues/2)+"1]}\n", 9), "f.yaml: the file has more than the limit of 4000000 keys and values"},
		{strings.Repeat("- a\n", manifest.MaxValues+1), "more than the limit of 1000000 keys and values"},
		{"[" + strings.Repeat("a,", manifest.MaxValues+1) + "]", "more than the limit of 1000000 keys and values"},
		{`{"a": [` + strings.Repeat("1,", manifest.MaxValues) + "1]}", "more than the limit of 1000000 keys and values"},
		{"a: 1\n---\nb: 2\n---\nc: [1]\nd: e: f", "f.yaml:6: not valid YAML"},
		{"a: " + strings.Repeat("x", manifest.MaxDocumentSize), "larger than the limit of 32 MiB"},
	} {
		_, err := asJSON(test.text)
		if _, located := errors.AsType[*manifest.Error](err); !located || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.40q: got %v, want %q", test.text, err, test.want)
		}
	}
}

// strictText decodes itself, and only from text, as a version does.
type strictText struct{ Text string }

func (s *strictText) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &s.Text) }

type embedded struct {
	Version string `json:"version"`
}

type settings struct {
	embedded
	Labels  map[string]string    `json:"labels"`
	Custom  *strictText          `json:"custom"`
	Ports   []intstr.IntOrString `json:"ports"`
	Enabled bool                 `json:"enabled"`
	Data    []byte               `json:"data"`
}

func decode(text string) (s settings, err error) {
	documents, err := manifest.Parse("f.yaml", []byte(text))
	if err == nil {
		err = documents[0].Decode(&s)
	}
	return s, err
}

func TestTextStaysAsWritten(t *testing.T) {
	got, err := decode("version: 1.10\nlabels: {a: 010, b: no}\ncustom: 2.50\nports: [80, web]\nenabled: yes\ndata: aGk=\nother: 1")
	want := settings{embedded{"1.10"}, map[string]string{"a": "010", "b": "no"}, &strictText{"2.50"},
		[]intstr.IntOrString{intstr.FromInt32(80), intstr.FromString("web")}, true, []byte("hi")}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestWrongTypeNamesItsField(t *testing.T) {
	for text, want := range map[string]string{
		"version: v\nlabels:\n  a: [b]": "f.yaml:3: labels.a: expected text, found a list",
		"enabled: maybe":                `f.yaml:1: enabled: expected true or false, found "maybe"`,
		"ports: 80":                     `f.yaml:1: ports: expected a list, found "80"`,
		"ports:\n- 1\n- {a: b}":         "f.yaml:3: ports[1]: a mapping is not valid here",
		"- a":                           "f.yaml:1: expected a mapping, found a list",
	} {
		if _, err := decode(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestShortenedVersions(t *testing.T) {
	documents, _ := manifest.Parse("f", []byte("rate: 1.0\nappVersion: 2.0\nimage: {a: 1.10, b: '1.10', c: 1.5, d: 10}"))
	const want = "[f:2: appVersion: 2.0 is read as the number 2; put it in quotes if it is a version f:3: image.a: 1.10 is read as the number 1.1; put it in quotes if it is a version]"
	if got := fmt.Sprint(documents[0].ShortenedVersions()); got != want {
		t.Errorf("got %s", got)
	}
}

func TestOnlyRegularFilesOfBoundedSizeAreOpened(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600), os.Symlink("loop", filepath.Join(dir, "loop")),
		os.WriteFile(filepath.Join(dir, "huge"), nil, 0o600), os.Truncate(filepath.Join(dir, "huge"), manifest.MaxFileSize+1))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"fifo":   "fifo: not a regular file",
		"loop":   "loop: too many levels of symbolic links",
		"huge":   "huge: the file is larger than the limit of 256 MiB",
		"absent": "absent: no such file or directory",
	} {
		if _, err := manifest.Read(os.DirFS(dir), name); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a: &x {b: 1}\nc: {<<: *x}\n---\n- 1.10", `{"a":[1,{"b":null}]} {}`, "\xff\xfea\x00", "version: !!int x"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		documents, _ := manifest.Parse("f", data)
		for _, document := range documents {
			for _, shape := range []any{nil, settings{}} {
				if text, err := document.JSON(shape); err == nil && !json.Valid(text) {
					t.Errorf("not JSON: %s", text)
				}
			}
		}
	})
}
