package takeover

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzCatalogNamespaceIn(f *testing.F) {
	for _, seed := range []string{"marketplace", "$(POD_NAMESPACE)", "", "a=b --namespace"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		for _, args := range [][]string{{"--namespace", name}, {"-debug", "-namespace=" + name}, {"-c", "catalog --namespace " + name + " --debug"}} {
			got := catalogNamespaceIn("own", &corev1.PodSpec{Containers: []corev1.Container{{Args: args}}})
			if got == "" || got[0] == '$' || len(validation.IsDNS1123Label(name)) == 0 && got != name {
				t.Errorf("%q gives %q", args, got)
			}
		}
	})
}
