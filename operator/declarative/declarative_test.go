package declarative

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	coreac "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/operon-dev/operon/internal/declarative/releases"
)

func TestTheDigestOfInputsIsThatOfFormat1(t *testing.T) {
	for want, c := range map[string]struct {
		config  Config
		patches []Patch
	}{
		"cc0648194ed94e1019d476ac6bb31b756ac7c33c456f222ea77afd79b96ff1a6": {config: Config{Values: map[string]any{}}},
		"cfaa69007a9109b2448797443912ac4164ce9d5ffd5dc3e9c9f8d356430dbf3c": {
			Config{Values: map[string]any{"a": 1}, Objects: []runtime.ApplyConfiguration{coreac.ConfigMap("c", "shop")}},
			[]Patch{{Target: &Target{Kind: "Service"}, Patch: "{}"}},
		},
	} {
		if got, err := inputsOf(releases.Release{Version: "1.0.0", Digest: "sha256:abc"}, c.config, c.patches); got != want || err != nil {
			t.Errorf("%+v gives %s, %v; want %s", c, got, err, want)
		}
	}
}

// A refusal reads the same whatever value the API server has quoted in it.
func FuzzStallIfMalformed(f *testing.F) {
	for _, value := range []string{"sesame", `a "quoted\" one`, "two\nlines", `", got &x`} {
		f.Add(value)
	}
	refusal := func(value any) string {
		faults := field.ErrorList{field.Invalid(field.NewPath("spec", "x"), value, "is wrong")}
		return stallIfMalformed(apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, "web", faults)).Error()
	}
	f.Fuzz(func(t *testing.T, value string) {
		if strings.Contains(value, "already allocated") {
			return // That refusal may pass, and is no stall.
		}
		const want = `Service "web" is invalid: spec.x: Invalid value: is wrong`
		for _, quoted := range []any{value, map[string]string{"key": value}} {
			if got := refusal(quoted); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
