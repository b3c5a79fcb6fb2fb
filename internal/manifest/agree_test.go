package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

// dump writes all that a parser gives, with forms and lines, until its end or a fault.
func dump(p parser) (string, error) {
	var out []byte
	var write func(n *node, isKey bool)
	write = func(n *node, isKey bool) {
		if out = fmt.Appendf(out, "%d %d %q", n.line, n.again, n.text); !isKey {
			out = append(out, n.form.String()...)
		}
		for i := range n.parts {
			write(&n.parts[i], n.form == mappingForm && i%2 == 0)
		}
		out = append(out, ";\n"...)
	}
	for {
		switch root, err := p.next(); {
		case errors.Is(err, io.EOF):
			return string(out), nil
		case err != nil:
			return "", err
		case root.form != nullForm:
			write(&root, false)
		}
	}
}

// agree also reports whether the block parser has read the text alone.
func agree(t *testing.T, name string, text []byte) (alone bool) {
	t.Helper()
	p := newBlockParser(name, text)
	got, err := dump(p)
	if want, wantErr := dump(newYAMLParser(name, text, 0)); got != want || (err == nil) != (wantErr == nil) {
		t.Fatalf("%s %.300q\ngives %.1000s, %v\nwant  %.1000s, %v", name, text, got, err, want, wantErr)
	}
	block, is := p.(*blockParser)
	return is && block.library == nil
}

var blockStyles = []string{
	"a: 1\nb:\n  c: x y # why\n  'd e': \"f\"\n\n# end\n",
	"---\n- a\n-\n- - b\n  - c\n- d: []\n  e: {}\n  f:\n  - 0x1f\n  - 1.10\n  - no\n  - ~\n--- # next\n---\nk: -v\nk: http://h/#p\n",
	"a: one\n  two\n\n  - three\nb:\n  on its own\n  line",
	"a: 'it''s\n  folded  \n\n  twice'\nb: \"\\t\\\"\\u00e9\\xe9 \\\n  \\ joined\"\r\n",
	"a: |\n  one\n\n   \ttwo\n\nb: >-\n\n  one\n  two\n\n   inset\n  three\n # comment\nc: |+2\n    deep\n\nd:\n- |\n x",
}

func TestBlockStyleNeedsNoLibrary(t *testing.T) {
	for _, text := range blockStyles {
		if !agree(t, "f", []byte(text)) {
			t.Errorf("the library has read %q", text)
		}
	}
}

func TestBlockAgreesOnRandomText(t *testing.T) {
	pieces := strings.Split("a|b c|1|k: |k:|j: |- |-|\n|\n|\n|\n |\n  |\n  |\n    | |#| # c|:|'|''|\"|\\|\\n|\t|---|...|[]|{}|>|>-|>+1|&x |*x|<<|?|é|%", "|")
	pieces, random := append(pieces, "|", "|-", "|+", "|2"), rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		text := []byte(blockStyles[random.IntN(len(blockStyles))])
		if random.IntN(2) == 0 {
			text = []byte("k: ")
		}
		for range 1 + random.IntN(8) {
			at := len(text) - random.IntN(len(text)+1)*random.IntN(2)
			if edited := []byte(string(text[:at]) + pieces[random.IntN(len(pieces))] + string(text[at:])); utf8.Valid(edited) {
				text = edited
				agree(t, "f", text)
			}
		}
	}
}

func FuzzBlockAgreesWithLibrary(f *testing.F) {
	for _, seed := range append(blockStyles, "a: 1\n---\nb: &x [1]\nc: *x\n", "a: |\r\r\n  x\r\r\n  y") {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if utf8.Valid(text) {
			agree(t, "f", text)
		}
	})
}

var every = flag.Int("every", 50, "compare one in so many of the corpus's files")

func TestCorpusBlockAgreesWithLibrary(t *testing.T) {
	corpus := os.Getenv("OPERON_CORPUS")
	if corpus == "" {
		t.Fatal("set OPERON_CORPUS: see CONTRIBUTING.md")
	}
	files, read, alone := os.DirFS(corpus), 0, 0
	random := rand.New(rand.NewPCG(1, 1))
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !HasExtension(name) || random.IntN(*every) > 0 {
			return err
		}
		text, err := ReadText(files, name)
		if read++; err == nil && agree(t, name, text) {
			alone++
		}
		return nil
	})
	if t.Logf("%d of %d files needed no library", alone, read); err != nil || alone < read*3/4 || read == 0 {
		t.Errorf("that is too few, or: %v", err)
	}
}

func FuzzJSONAgreesWithLibrary(f *testing.F) {
	for _, seed := range []string{`{"a": [1, -2.5e3, true, null, "x\"\\\u00e9"], "a": {}}`, "[{}, []]\n", `{"a": 01}`, `{"a": "b",}`, `{1: 2}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var got, want any
		wantErr := json.Unmarshal(text, &want)
		p := &jsonParser{text: text}
		root, err := p.next()
		if p.skipSpace(); !utf8.Valid(text) || errors.Is(err, errTooDeep) || p.at < len(text) && err == nil {
			return
		} else if (err == nil) != json.Valid(text) {
			t.Fatalf("%q gives %v, want %v", text, err, wantErr)
		}
		if err == nil && wantErr == nil && (Document{node: &root}.Decode(&got) != nil || !reflect.DeepEqual(got, want)) && !bytes.Contains(text, []byte("-0")) {
			t.Errorf("%q gives %v, want %v", text, got, want)
		}
	})
}
