package fetch

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/operon-dev/operon/internal/catalog/sources/sourcetest"
)

func TestImageLimits(t *testing.T) {
	t.Parallel()
	registry := sourcetest.NewRegistry(t, sourcetest.Public)
	nested := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: catalogOf(t, "1")})
	for range maxIndexDepth - 1 {
		nested = mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: nested})
	}
	for want, image := range map[string]sourcetest.Artifact{
		"nest deeper than the limit of 4": nested,
		"4 MiB for its configuration":     sourcetest.Image(t, map[string]string{"a": strings.Repeat("x", maxConfigSize)}),
	} {
		name, _ := registry.Push(t, "catalog:v1", image)
		_, err := pullCatalog(t, &Access{}, name)
		wantError(t, err, name, want)
	}
}

func TestDownloadLimits(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/loop" {
			http.Redirect(w, r, "/loop", http.StatusFound)
			return
		}
		for chunk := make([]byte, 1<<16); r.Context().Err() == nil; {
			_, _ = w.Write(chunk)
		}
	}))
	defer server.Close()
	for path, want := range map[string]string{"/loop": "redirects more often than the limit of 5", "/endless": "larger than the limit of 1 MiB"} {
		address, err := url.Parse(server.URL + path)
		check(t, err)
		_, err = new(Access).Get(t.Context(), address, 1<<20)
		wantError(t, err, want)
	}
	address, err := url.Parse(server.URL + "/info/refs")
	check(t, err)
	_, err = new(Access).Get(t.Context(), address, 2*maxGitRefs)
	wantError(t, err, "answer is larger than the limit of 64 MiB")
}
