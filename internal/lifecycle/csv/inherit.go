package csv

import (
	"cmp"
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// inherits reports whether OLM wrote an object for just what the pass would write it for. The two differ in details,
// and writing it again would restart the operator.
func (p *pass) inherits(live, desired *unstructured.Unstructured) bool {
	mark := olm.Inherited(p.csv.Generation, p.csv.Annotations[olm.ConfigAnnotation], p.group.Targets)
	return live != nil && live.GetAnnotations()[olm.AppliedAnnotation] == mark && live.GetDeletionTimestamp() == nil &&
		owns(live, p.csv) && authorityIn(live) == authorityIn(desired)
}

// accept records that an object which the pass inherits is up to date. That is the manager's own note, whatever the bound.
func (p *pass) accept(ctx context.Context, live, desired *unstructured.Unstructured) error {
	return p.cluster.Unbound().EditMetadata(ctx, live, func(m *metav1.ObjectMeta) {
		m.Annotations[olm.AppliedAnnotation] = cluster.Applied(desired)
	})
}

// authorityIn returns the part of a workload's object that changes with its certificate, or "".
func authorityIn(object *unstructured.Unstructured) string {
	fields, path := object.Object, []string{"spec", "caBundle"}
	switch webhooks, _ := fields["webhooks"].([]any); {
	case len(webhooks) > 0:
		fields, _ = webhooks[0].(map[string]any)
		path = []string{"clientConfig", "caBundle"}
	case object.GetKind() == "Secret":
		path = []string{"data", render.AuthoritiesKey}
	case object.GetKind() == "Deployment":
		path = []string{"spec", "template", "metadata", "annotations", render.AuthoritiesAnnotation}
	}
	authority, _, _ := unstructured.NestedString(fields, path...)
	return authority
}

// keepWebhookNames gives each webhook configuration the name of the one that serves for it now. OLM's names are random,
// and a change of name would call the webhook twice for a while, or not at all.
func (p *pass) keepWebhookNames(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		if object.GroupVersionKind().Group != admissionv1.GroupName {
			continue
		}
		name, err := p.servingName(ctx, p.cluster, object)
		if name == "" && err == nil {
			name, err = p.servingName(ctx, p.cluster.Live, object) // the cache may be behind on a takeover
		}
		if err != nil {
			return err
		}
		object.SetName(cmp.Or(name, object.GetName()))
	}
	return nil
}

// servingName prefers this ClusterServiceVersion's own configuration to that of one which it replaces. It returns "" if there is none.
func (p *pass) servingName(ctx context.Context, reader client.Reader, desired *unstructured.Unstructured) (string, error) {
	var list client.ObjectList = &admissionv1.ValidatingWebhookConfigurationList{}
	if desired.GetKind() == "MutatingWebhookConfiguration" {
		list = &admissionv1.MutatingWebhookConfigurationList{}
	}
	alike := client.MatchingLabels{olm.OwnerNamespaceLabel: p.csv.Namespace, olm.WebhookNameLabel: desired.GetLabels()[olm.WebhookNameLabel]}
	if err := reader.List(ctx, list, alike); err != nil {
		return "", err
	}
	var own, earlier string
	err := meta.EachListItem(list, func(item runtime.Object) error {
		if serving, _ := item.(client.Object); owns(serving, p.csv) {
			own = max(own, serving.GetName())
		} else if p.isInLine(serving) {
			earlier = max(earlier, serving.GetName())
		}
		return nil
	})
	return cmp.Or(own, earlier), err
}
