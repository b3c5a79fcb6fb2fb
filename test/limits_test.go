package test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/manifest"
	"github.com/operon-dev/operon/internal/testbed"
)

// memoryCap is in KiB. Each input below would take many times that if it were read whole.
const memoryCap = 768 << 10

// chartArchive has files of zeros, and is a thousandth of their size.
func chartArchive(t *testing.T, files int, size int64) string {
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	archive := tar.NewWriter(zipper)
	add := func(name string, content []byte) error {
		err := archive.WriteHeader(&tar.Header{Name: "c/" + name, Mode: 0o644, Size: int64(len(content))})
		_, errWrite := archive.Write(content)
		return errors.Join(err, errWrite)
	}
	err, zeros := add("Chart.yaml", []byte(chartFile)), make([]byte, size)
	for i := range files {
		err = errors.Join(err, add(fmt.Sprint("files/", i), zeros))
	}
	if err := errors.Join(err, archive.Close(), zipper.Close()); err != nil {
		t.Fatal(err)
	}
	return packed.String()
}

const chartFile = "{apiVersion: v2, name: c, version: 1.0.0}"

func TestOversizedInputIsRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	up, laughs := testbed.New(t), "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	template := func(text string) map[string]string {
		return map[string]string{"Chart.yaml": chartFile, "templates/t.yaml": text}
	}
	for _, c := range []struct {
		files map[string]string
		want  string
	}{
		{map[string]string{"huge.yaml": ""}, "huge.yaml: the file is larger than the limit of 256 MiB"},
		{map[string]string{"c.yaml": "a: " + strings.Repeat("x", manifest.MaxDocumentSize)}, "c.yaml: a document is larger than the limit of 32 MiB"},
		{map[string]string{"c.yaml": "a: |\n" + strings.Repeat("  "+strings.Repeat("x", 97)+"\n", 2_500_000)}, "c.yaml: a document is larger than the limit of 32 MiB"},
		{map[string]string{"c.yaml": "a: |\n" + strings.Repeat("  short line\n", 17_000_000)}, "keys and values, with each line, comma and opening bracket taken for one"},
		{map[string]string{"c.json": `{"a": "\n` + strings.Repeat("x", 250<<20) + `"}`}, "c.json:1: a document is larger than the limit of 32 MiB"},
		{map[string]string{"c.yaml": "a: [" + strings.Repeat("b,", 15_000_000) + "]"}, "c.yaml: a document has more than the limit of 1000000 keys and values"},
		{map[string]string{"c.yaml": strings.Repeat("- a\n", 7_000_000)}, "c.yaml: a document has more than the limit"},
		{map[string]string{"c.json": `{"a":` + strings.Repeat("[", 20_000_000)}, "c.json:1: the nesting is deeper than the limit of 200 levels"},
		{map[string]string{"c.yaml": "a: " + strings.Repeat("[", 20_000_000)}, "exceeded max depth"},
		{map[string]string{"c.yaml": laughs}, "aliases expand past the limit of 8 MiB"},
		{map[string]string{"Chart.yaml": chartFile, "values.yaml": laughs}, "aliases expand past the limit of 8 MiB"},
		{map[string]string{"c-1.0.0.tgz": chartArchive(t, 300, 4<<20)}, "larger than the maximum size 104857600"},
		{map[string]string{"c-1.0.0.tgz": chartArchive(t, 30_000, 0)}, "more files than the limit of 10000"},
		{template(`{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}`), "t.yaml: the templates loop more often than the limit"},
		{template(`{{ repeat 1000000000 "doubled" }}`), "t.yaml: the templates handle more than the limit of 256 MiB"},
		{template(`{{ define "a" }}{{ include "a" . }}{{ end }}{{ include "a" . }}`), "t.yaml: templates call each other too deeply"},
	} {
		dir := writeFolder(t, c.files)
		if _, sparse := c.files["huge.yaml"]; sparse && os.Truncate(filepath.Join(dir, "huge.yaml"), 8<<30) != nil {
			t.Fatal("cannot make a sparse file")
		}
		result := up.RunWith(t, func(cmd *exec.Cmd) {
			cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", fmt.Sprintf(`ulimit -d %d && exec "$@"`, memoryCap), "-"}, cmd.Args...)
		}, "catalog", "validate", dir)
		if said := result.Stdout + result.Stderr; result.Code != 1 || !strings.Contains(said, c.want) || len(said) > 4000 {
			t.Errorf("want a brief refusal with %q, got %.1500s", c.want, result)
		}
	}
}
