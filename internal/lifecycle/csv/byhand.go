package csv

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// findRegistrar decides with whose rights webhooks, conversion and APIServices are written, and waits until they suffice.
//
// For a ClusterServiceVersion that was applied by hand they are a service account's: the bound's, or else the operator's
// own. Its author can run a Pod as either, and so gains nothing through the manager.
func (p *pass) findRegistrar(ctx context.Context) (v *verdict, err error) {
	if p.registrar = p.cluster; p.installed != nil || !p.csv.HasCAResources() {
		return nil, nil
	}
	group := p.group
	group.Account = cmp.Or(group.Account, render.Servers(p.csv)[0].Account())
	if p.registrar, err = p.cluster.For(group); err != nil {
		return nil, err
	}
	rights := p.registrar.Rights()
	var missing []string
	for _, request := range registrations(p.csv) {
		if allowed, err := rights.Allow(ctx, request); err != nil {
			return nil, err
		} else if !allowed {
			missing = append(missing, strings.TrimSpace(fmt.Sprintf("%s %s.%s %s", request.Verb, request.Resource, request.Group, request.Name)))
		}
	}
	if len(missing) > 0 {
		p.lookAgain(p.pollInterval())
		return &verdict{v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet, fmt.Sprintf(
			"no InstallPlan made it, so its webhooks and APIServices are set up as the service account %s: install it with a Subscription, or grant that account cluster-wide: %s",
			group.Account, strings.Join(missing, "; "))}, nil
	}
	return nil, p.cluster.Unbound().EditMetadata(ctx, p.csv, addFinalizer)
}

func addFinalizer(m *metav1.ObjectMeta) {
	if !slices.Contains(m.Finalizers, olm.CleanupFinalizer) {
		m.Finalizers = append(m.Finalizers, olm.CleanupFinalizer)
	}
}

// registrations returns the requests that lead the API server to an operator's servers.
func registrations(csv *v1alpha1.ClusterServiceVersion) []authorizationv1.ResourceAttributes {
	var requests []authorizationv1.ResourceAttributes
	write := func(group, resource string) {
		for _, verb := range []string{"create", "update"} {
			if request := (authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource}); !slices.Contains(requests, request) {
				requests = append(requests, request)
			}
		}
	}
	for _, webhook := range csv.Spec.WebhookDefinitions {
		if webhook.Type == v1alpha1.MutatingAdmissionWebhook {
			write(admissionv1.GroupName, "mutatingwebhookconfigurations")
		} else if webhook.Type != v1alpha1.ConversionWebhook {
			write(admissionv1.GroupName, "validatingwebhookconfigurations")
		}
	}
	if len(csv.Spec.APIServiceDefinitions.Owned) > 0 {
		write(apiregistrationv1.GroupName, "apiservices")
	}
	for _, name := range render.ConvertedCRDs(csv) {
		requests = append(requests, authorizationv1.ResourceAttributes{Verb: "patch", Group: cluster.CRDKind.Group, Resource: "customresourcedefinitions", Name: name})
	}
	return requests
}

// dropRegistrations takes away the webhooks, conversions and APIServices that an edit has taken out of the spec.
func (p *pass) dropRegistrations(ctx context.Context, keep render.Workload) error {
	callers, err := p.callersOf(ctx, p.csv)
	if err != nil {
		return err
	}
	for _, caller := range callers {
		kind, err := p.cluster.GroupVersionKindFor(caller)
		if err != nil {
			return err
		}
		if !cluster.Among(keep.Objects, kind.Kind, caller) {
			unchanged := client.Preconditions{ResourceVersion: new(caller.GetResourceVersion())}
			if err := p.cluster.Unbound().Delete(ctx, caller, unchanged); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("delete %s %s: %w", kind.Kind, caller.GetName(), err)
			}
		}
	}
	converted, err := p.convertedBy(ctx, p.csv)
	if err != nil {
		return err
	}
	for _, name := range converted {
		if keep.Conversions[name] == nil {
			if err := p.editCRD(ctx, p.cluster.Unbound(), name, stopConversion); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
