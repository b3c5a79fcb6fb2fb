package render

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/internal/catalog/sources/fetch"
)

func TestImagesAreFoundAndRewritten(t *testing.T) {
	csv := sample(t, `relatedImages: [{image: a.test/listed:1}, {image: redis}]`).CSV
	decode(t, `
initContainers: [{name: init, image: busybox}]
volumes: [{name: data, image: {reference: "a.test/data"}}]
containers:
- name: operator
  image: a.test/operator:1
  args: [--side=a.test/listed:1, --other=a.test/unlisted:1, --store=redis]
  env:
  - {name: RELATED_IMAGE_A, value: a.test.org/operand}
  - {name: RELATED_IMAGE_B, value: a.test/set}
  - {name: SIDE, value: a.test/listed:1}
  - {name: SITE, value: a.test/page}
`, &csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0].Spec.Template.Spec)
	want := []string{"busybox", "a.test/operator:1", "a.test.org/operand", "a.test/set", "a.test/listed:1", "a.test/listed:1", "a.test/data"}
	if got := Images(csv); !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}

	mirrors := []fetch.Mirror{{Source: "a.test", Mirrors: []string{"m.test/a"}}, {Source: "docker.io", Mirrors: []string{"m.test/hub"}}}
	text, err := json.Marshal((&output{csv: csv}).deployment(csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs[0], Settings{
		Rewrite: func(image string) string { return fetch.Redirect(mirrors, image) },
		Config:  &v1alpha1.SubscriptionConfig{Env: []corev1.EnvVar{{Name: "RELATED_IMAGE_B", Value: "a.test/own"}}},
	}))
	for _, value := range []string{
		"m.test/hub/library/busybox", "m.test/a/data", "m.test/a/operator:1", "--side=m.test/a/listed:1", "m.test/a/listed:1",
		"--other=a.test/unlisted:1", "--store=redis", "a.test.org/operand", "a.test/own", "a.test/page",
	} {
		if err != nil || !strings.Contains(string(text), `"`+value+`"`) {
			t.Errorf("%q is not in %s (%v)", value, text, err)
		}
	}
}

func FuzzImageInArgument(f *testing.F) {
	f.Add("--image=example.com/app:v1", "example.com/app:v1")
	f.Add("a=b=app:v1", "app:v1")
	f.Add("--mode=app", "app")
	f.Fuzz(func(t *testing.T, word, image string) {
		pod := &corev1.PodSpec{Containers: []corev1.Container{{Args: []string{word}}}}
		rewriteImages(pod, []v1alpha1.RelatedImage{{Image: image}}, func(image string) string { return "mirror/" + image })
		want := word
		if flag, ends := strings.CutSuffix(word, image); ends && (flag == "" || strings.HasSuffix(flag, "=")) && strings.ContainsAny(image, "/:") && !strings.Contains(image, "=") {
			want = flag + "mirror/" + image
		}
		if got := pod.Containers[0].Args[0]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
