package serving

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// A storedSecret is a cluster that has one Secret, and panics at a write.
type storedSecret struct {
	client.WithWatch
	text []byte
}

func (s storedSecret) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	return yaml.UnmarshalStrict(s.text, into)
}

// The sample was made, and is read, at the instant at which a bubble's clock starts. Its key never guarded anything.
func TestOpensFormat1Certificate(t *testing.T) {
	text, err := os.ReadFile("testdata/format-1/secret.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var secret corev1.Secret
	if err := yaml.UnmarshalStrict(text, &secret); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		k := &keeper{api: storedSecret{text: text}, service: client.ObjectKey{Namespace: "shop-system", Name: "shop-webhook"}}
		if err := k.sync(t.Context()); err != nil {
			t.Fatal(err)
		}
		presented, err := k.certificate(nil)
		if err != nil {
			t.Fatal(err)
		}
		for rule, holds := range map[string]bool{
			"it is found by its name":      k.secretKey() == client.ObjectKeyFromObject(&secret),
			"its certificate is presented": presented.Leaf.Subject.CommonName == "operon-serving" && presented.Leaf.NotAfter.Equal(time.Date(2000, 12, 31, 0, 0, 0, 0, time.UTC)),
			"its authority vouches for it": trusted(presented, secret.Data[authoritiesKey], "shop-webhook.shop-system.svc", time.Now()),
			"it holds nothing else":        len(secret.Data) == 3 && len(secret.Annotations) == 1,
		} {
			if !holds {
				t.Errorf("it is not so that %s", rule)
			}
		}
	})
}
