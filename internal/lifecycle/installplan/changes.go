package installplan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/preflight"
)

func refTo(object *unstructured.Unstructured) preflight.Ref {
	return preflight.Ref{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
}

// change tells what a checked step comes to.
func (s *step) change() Change {
	c := Change{Action: Update, Object: refTo(s.desired), Live: s.live, Desired: s.desired}
	switch verbs := cluster.Verbs(s.live, s.desired); {
	case s.crd != nil && s.crd.kept != "" && s.borrowed:
		c.Action, c.Desired, c.Why = Keep, nil, "it is newer, and "+s.crd.kept
	case s.borrowed:
		c.Action, c.Desired, c.Why = Keep, nil, "an administrator has prepared it"
	case len(verbs) == 0:
		c.Action = Unchanged
	case verbs[0] == "delete":
		c.Action = Recreate
	case verbs[0] == "create":
		c.Action = Create
	}
	if c.Desired != nil && s.crd != nil && s.crd.final != nil {
		c.Desired = s.crd.final
	} else if c.Desired != nil && s.live != nil {
		c.Desired = s.desired.DeepCopy()
		cluster.MergeContent(c.Desired, s.live, s.desired)
	}
	return c
}

// compareWithInstalled adds to a forecast what the release grants beyond the one that it replaces, and what it lacks of that.
func (in *install) compareWithInstalled(ctx context.Context, f *Forecast) error {
	installed, unseen, err := in.installed(ctx)
	if err != nil {
		return err
	}
	if len(unseen) > 0 {
		in.findings = append(in.findings, preflight.Finding{Rule: ruleNotChecked, Severity: preflight.Warning,
			Message: fmt.Sprintf("you may not list all of %s, so what is removed and which permissions are new may be told only in part", strings.Join(unseen, ", "))})
	}
	var wanted, all []*unstructured.Unstructured
	for _, s := range in.steps {
		if !slices.Contains(unseen, s.desired.GetKind()) {
			wanted = append(wanted, s.desired)
		}
	}
	f.Permissions = preflight.Widened(installed, wanted)
	for _, s := range in.checked {
		all = append(all, s.desired)
	}
	for _, live := range installed {
		gone := Change{Action: Remove, Object: refTo(live), Live: live}
		switch {
		case cluster.Among(all, live.GetKind(), live) || live.GetName() == render.PullSecretName(in.csv):
			continue
		case live.GetKind() == bundle.CRDKind:
			gone.Action, gone.Why = Keep, "it holds data"
		case cluster.HoldsData(live):
			gone.Action, gone.Why = Keep, "its data has changed since it was installed"
		case live.GetLabels()[olm.OwnerLabel] != in.release.Replaces && live.GetKind() != v1alpha1.ClusterServiceVersionKind:
			continue
		}
		f.Changes = append(f.Changes, gone)
	}
	return nil
}

// installed returns what the package has in the cluster for this namespace, and the kinds that could not be listed.
func (in *install) installed(ctx context.Context) (objects []*unstructured.Unstructured, unseen []string, err error) {
	local := append(render.NamespacedKinds(), schema.GroupKind{Group: appsv1.GroupName, Kind: "Deployment"}, olm.ConditionKind.GroupKind(),
		schema.GroupKind{Group: v1alpha1.GroupName, Kind: v1alpha1.ClusterServiceVersionKind})
	kinds := slices.Concat(local, render.ClusterKinds(), []schema.GroupKind{
		cluster.CRDKind.GroupKind(), {Group: apiregistrationv1.GroupName, Kind: "APIService"},
		{Group: admissionv1.GroupName, Kind: "MutatingWebhookConfiguration"}, {Group: admissionv1.GroupName, Kind: "ValidatingWebhookConfiguration"},
	})
	slices.SortFunc(kinds, func(a, b schema.GroupKind) int { return strings.Compare(a.Kind, b.Kind) })
	for _, kind := range kinds {
		mapping, err := in.cluster.RESTMapper().RESTMapping(kind)
		if meta.IsNoMatchError(err) {
			continue
		} else if err != nil {
			return nil, nil, fmt.Errorf("look up %s: %w", kind, err)
		}
		var list unstructured.UnstructuredList
		list.SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(kind.Kind + "List"))
		ours := client.HasLabels{olm.PackageLabel(in.release.Bundle.Package, in.csv.Namespace)}
		err = in.cluster.Live.List(ctx, &list, ours)
		if apierrors.IsForbidden(err) && slices.Contains(local, kind) {
			// Only roles and bindings are made in the group's targets too.
			if kind.Group != rbacv1.GroupName || len(in.group.Namespaces()) == 1 || in.group.Global() {
				err = in.cluster.Live.List(ctx, &list, ours, client.InNamespace(in.csv.Namespace))
			}
		}
		if apierrors.IsForbidden(err) {
			unseen = append(unseen, kind.Kind)
		} else if client.IgnoreNotFound(err) != nil {
			return nil, nil, fmt.Errorf("list %s objects: %w", kind.Kind, err)
		}
		for i := range list.Items {
			objects = append(objects, &list.Items[i])
		}
	}
	return objects, unseen, nil
}
