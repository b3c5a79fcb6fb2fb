package images

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

// The sample's programs are words, since a record that is found is not checked again.
func TestOpensFormat1Programs(t *testing.T) {
	const dir = "testdata/format-1/cache/images"
	store := NewStore("", dir, Patterns{"registry.example.com/*"})
	for image, c := range map[string]struct {
		want             Program
		program, project string
	}{
		"localhost/shop:v1":                 {Program{ImageID: "sha256:" + strings.Repeat("a", 64), Args: []string{"serve", "--fast"}, Env: []string{"MODE=shop"}}, "loaded\n", "name: shop\n"},
		"registry.example.com/team/tool:v2": {Program{ImageID: "sha256:" + strings.Repeat("b", 64), Args: []string{}}, "pulled\n", ""},
	} {
		got, err := store.Program(t.Context(), &corev1.Container{Image: image, ImagePullPolicy: corev1.PullNever})
		if err != nil {
			t.Fatal(err)
		}
		program, _ := os.ReadFile(got.Path)
		project, _ := fs.ReadFile(os.DirFS(got.Files), "operator/operon.yaml")
		got.Path, got.Files = "", ""
		if diff := cmp.Diff(c.want, got); diff != "" || string(program) != c.program || string(project) != c.project {
			t.Errorf("%s has the program %q and the project %q\n%s", image, program, project, diff)
		}
	}
}
