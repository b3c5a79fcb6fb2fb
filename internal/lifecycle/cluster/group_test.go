package cluster

import (
	"context"
	"strings"
	"testing"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// namespaces lists as a cache and the API server do.
type namespaces struct {
	client.Reader
	all []*metav1.PartialObjectMetadata
}

func (n namespaces) List(_ context.Context, into client.ObjectList, options ...client.ListOption) error {
	list := into.(*metav1.PartialObjectMetadataList)
	for _, namespace := range n.all {
		if new(client.ListOptions).ApplyOptions(options).LabelSelector.Matches(labels.Set(namespace.Labels)) {
			list.Items = append(list.Items, *namespace)
		}
	}
	return nil
}

func TestSlimNamespacesAreSelectedAsWholeOnesAre(t *testing.T) {
	var live, cache namespaces
	for name, tags := range map[string]labels.Set{"plain": nil, "east": {"team": "a"}, "west": {"team": "a"}, "ending": {"team": "a"}} {
		whole := Metadata(NamespaceKind)
		whole.Name, whole.Labels = name, labels.Merge(tags, labels.Set{corev1.LabelMetadataName: name})
		if name == "ending" {
			whole.DeletionTimestamp = new(metav1.Now())
		}
		cached, _ := slimNamespace(whole)
		slim := cached.(*metav1.PartialObjectMetadata)
		if tags == nil && slim.Labels != nil {
			t.Errorf("a plain namespace keeps the labels %v", slim.Labels)
		}
		live.all, cache.all = append(live.all, whole), append(cache.all, slim)
	}
	for text, want := range map[string]string{
		"team=a":                            "east west",
		"!team":                             "plain",
		"kubernetes.io/metadata.name":       "east plain west",
		"kubernetes.io/metadata.name=plain": "plain",
		"team=a,kubernetes.io/metadata.name notin (east)": "west",
	} {
		selector, err := metav1.ParseToLabelSelector(text)
		if err != nil {
			t.Fatal(err)
		}
		for from, reader := range map[string]namespaces{"the API server": live, "the cache": cache} {
			got, err := Targets(t.Context(), reader, &operatorsv1.OperatorGroup{Spec: operatorsv1.OperatorGroupSpec{Selector: selector}})
			if err != nil || strings.Join(got, " ") != want {
				t.Errorf("%s, from %s: got %v, %v, want %s", text, from, got, err, want)
			}
		}
	}
}
