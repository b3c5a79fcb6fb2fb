// Package render turns a bundle into the objects of an install, and a ClusterServiceVersion into its workload.
// It does no I/O, so a preview and the real thing share it.
//
// An owner reference that it writes has no UID if the owner is made by the same install: whoever creates
// the objects, in the order given, fills that in.
package render

import (
	"encoding/json"
	"fmt"
	"maps"
	"sync"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/internal/olm"
)

var scheme = sync.OnceValue(olm.NewScheme)

// An output collects the objects of one operator, and remembers the first that could not be encoded.
type output struct {
	csv     *v1alpha1.ClusterServiceVersion
	objects []*unstructured.Unstructured
	err     error
}

// add appends an object that goes when the ClusterServiceVersion does.
func (o *output) add(object runtime.Object) {
	added := o.addLasting(object)
	added.SetLabels(merged(added.GetLabels(), olm.OwnerLabels(o.csv)))
	if added.GetNamespace() == o.csv.Namespace {
		added.SetOwnerReferences([]metav1.OwnerReference{{
			APIVersion: v1alpha1.ClusterServiceVersionAPIVersion, Kind: v1alpha1.ClusterServiceVersionKind,
			Name: o.csv.Name, UID: o.csv.UID,
			Controller: new(added.GroupVersionKind() == olm.ConditionKind), BlockOwnerDeletion: new(false),
		}})
	}
}

// addLasting appends an object that belongs to the package and does not go with the ClusterServiceVersion.
func (o *output) addLasting(object runtime.Object) *unstructured.Unstructured {
	added, err := encode(object)
	if err != nil && o.err == nil {
		o.err = err
	}
	added.SetLabels(merged(added.GetLabels(), map[string]string{olm.ManagedLabel: "true"}))
	if pkg := olm.PackageOf(o.csv); pkg != "" {
		added.SetLabels(merged(added.GetLabels(), map[string]string{olm.PackageLabel(pkg, o.csv.Namespace): ""}))
		added.SetAnnotations(merged(added.GetAnnotations(), map[string]string{olm.PackageAnnotation: pkg}))
	}
	o.objects = append(o.objects, added)
	return added
}

func encode(object runtime.Object) (*unstructured.Unstructured, error) {
	if open, is := object.(*unstructured.Unstructured); is {
		return open.DeepCopy(), nil
	}
	encoded := &unstructured.Unstructured{}
	if err := scheme().Convert(object, encoded, nil); err != nil {
		return encoded, fmt.Errorf("encode %T: %w", object, err)
	}
	delete(encoded.Object, "status")
	return encoded, nil
}

// hashOf returns a value for a label that changes when a part of a ClusterServiceVersion does.
func hashOf(part any) string {
	text, _ := json.Marshal(part) // it was read from JSON
	return olm.Hash(string(text))
}

// merged returns a new map with the entries of all, of which the later win.
func merged(all ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, one := range all {
		maps.Copy(result, one)
	}
	return result
}
