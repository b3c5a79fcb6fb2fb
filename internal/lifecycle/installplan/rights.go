package installplan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// maxPermissions bounds the pairs of verb and resource in one role. A short rule can stand for millions.
const maxPermissions = 100_000

var (
	errNoAPIRole = errors.New("the OperatorGroup's service account may not create it")

	// fullAuthority is what the API server asks of whoever writes an aggregationRule.
	fullAuthority = []rbacv1.PolicyRule{
		{Verbs: []string{rbacv1.VerbAll}, APIGroups: []string{rbacv1.APIGroupAll}, Resources: []string{rbacv1.ResourceAll}},
		{Verbs: []string{rbacv1.VerbAll}, NonResourceURLs: []string{rbacv1.NonResourceAll}},
	}
)

// An audit finds the rights that an install needs and its OperatorGroup's service account lacks.
//
// It enforces nothing: the API server does. It is there to name all that is missing at once, and before any write.
type audit struct {
	*install
	rights  *cluster.Rights
	checked []*step
}

// checkRights refuses steps that exceed the group's bound. Their live objects must have been fetched.
func (in *install) checkRights(ctx context.Context, steps []*step) error {
	if account, err := in.cluster.Account(ctx); account == nil {
		return err
	}
	a := audit{install: in, rights: in.cluster.Rights(), checked: steps}
	var missing shortfall
	for _, s := range steps {
		if !s.awaited && in.isOptional(s) {
			continue // it is left out if its rehearsal is forbidden
		}
		toWrite, err := a.toWrite(ctx, s)
		if err != nil {
			return err
		}
		if len(toWrite) > 0 && !in.makeDo(s) {
			missing = append(missing, toWrite...)
		}
		toFollow, err := a.toFollow(ctx, s)
		if err != nil {
			return err
		}
		missing = append(missing, toFollow...)
	}
	if len(missing) == 0 {
		return nil
	}
	return refuse("%s needs rights that service account %s lacks, and OperatorGroup %s limits installs to those. The install goes on once it is granted %s",
		in.csv.Name, in.group.Account, in.group.Name, missing)
}

// makeDo spares an account the cluster-wide rights for an API that an administrator has prepared.
// It reports whether the step needs no write after all.
func (in *install) makeDo(s *step) bool {
	switch isAPIRole := crdOf(s.desired) != ""; {
	case isAPIRole && s.live == nil:
		in.omit(s, errNoAPIRole)
		return true
	case isAPIRole, s.live != nil && s.desired.GetKind() == bundle.CRDKind && sameDefinition(s.live, s.desired):
		s.borrowed = true
	}
	return s.borrowed
}

func sameDefinition(live, desired *unstructured.Unstructured) bool {
	have, haveErr := typed[apiextensionsv1.CustomResourceDefinition](live)
	want, wantErr := typed[apiextensionsv1.CustomResourceDefinition](desired)
	if haveErr != nil || wantErr != nil || olm.PackageOf(live) != olm.PackageOf(desired) || live.GetDeletionTimestamp() != nil {
		return false
	}
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(want)
	return equality.Semantic.DeepEqual(have.Spec, want.Spec)
}

// toWrite returns what is missing to write a step's object.
func (a audit) toWrite(ctx context.Context, s *step) (shortfall, error) {
	if s.borrowed {
		return nil, nil
	}
	resource, err := a.resourceOf(s.desired.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	var missing shortfall
	for _, verb := range cluster.Verbs(s.live, s.desired) {
		request := authorizationv1.ResourceAttributes{Namespace: s.desired.GetNamespace(), Verb: verb, Group: resource.Group, Resource: resource.Resource}
		if verb != "create" {
			request.Name = s.desired.GetName()
		}
		toRequest, err := a.toRequest(ctx, request)
		if err != nil {
			return nil, err
		}
		toGrant, err := a.toGrant(ctx, s.desired, request)
		if err != nil {
			return nil, err
		}
		missing = slices.Concat(missing, toRequest, toGrant)
	}
	return missing, nil
}

// toFollow returns what is missing for the writes that come with a step and are none themselves.
func (a audit) toFollow(ctx context.Context, s *step) (shortfall, error) {
	switch kind, name := s.desired.GetKind(), s.desired.GetName(); {
	case kind == bundle.CRDKind && slices.Contains(render.ConvertedCRDs(a.csv), name):
		return a.toRequest(ctx, authorizationv1.ResourceAttributes{Verb: "patch", Group: apiextensionsv1.GroupName, Resource: "customresourcedefinitions", Name: name})
	case kind == v1alpha1.ClusterServiceVersionKind && !s.borrowed:
		if absent, err := a.unsubscribed(ctx); err != nil || len(absent) == 0 {
			return nil, err
		}
		return a.toRequest(ctx, authorizationv1.ResourceAttributes{Namespace: a.group.Namespace, Verb: "create", Group: v1alpha1.GroupName, Resource: "subscriptions"})
	}
	return nil, nil
}

func (a audit) toRequest(ctx context.Context, request authorizationv1.ResourceAttributes) (shortfall, error) {
	if allowed, err := a.rights.Allow(ctx, request); allowed || err != nil {
		return nil, err
	}
	return shortfall{rightTo(request)}, nil
}

// toGrant returns what is missing to hand out the permissions of a role or a binding, by the API server's own rule:
// the writer holds them all, or may escalate that role, or may bind it.
func (a audit) toGrant(ctx context.Context, object *unstructured.Unstructured, request authorizationv1.ResourceAttributes) (shortfall, error) {
	if request.Group != rbacv1.GroupName || request.Verb == "delete" {
		return nil, nil
	}
	role, waiver := object, request
	waiver.Verb = "escalate"
	if _, isBinding := object.Object["roleRef"]; isBinding {
		binding, err := typed[rbacv1.RoleBinding](object)
		if err != nil {
			return nil, err
		}
		waiver.Verb, waiver.Resource, waiver.Name = "bind", "clusterroles", binding.RoleRef.Name
		if binding.RoleRef.Kind == "Role" {
			waiver.Resource = "roles"
		}
		if role, err = a.roleOf(ctx, binding); err != nil {
			return nil, err
		}
	}
	if unwaived, err := a.toRequest(ctx, waiver); len(unwaived) == 0 || role == nil {
		return unwaived, err
	}
	rules, err := rulesOf(role, role == object)
	if err != nil {
		return nil, err
	}
	lacking, err := a.rights.Lack(ctx, request.Namespace, rules)
	return rightsIn(request.Namespace, lacking), err
}

// roleOf returns the role that a binding will find, or nil.
func (a audit) roleOf(ctx context.Context, binding *rbacv1.RoleBinding) (*unstructured.Unstructured, error) {
	role := &unstructured.Unstructured{}
	role.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind("ClusterRole"))
	role.SetName(binding.RoleRef.Name)
	if binding.RoleRef.Kind == "Role" && binding.Namespace != "" {
		role.SetKind("Role")
		role.SetNamespace(binding.Namespace)
	}
	for _, s := range a.checked {
		if !s.borrowed && cluster.Among([]*unstructured.Unstructured{s.desired}, role.GetKind(), role) {
			return s.desired, nil
		}
	}
	if role.GetName() == "" || len(content.IsPathSegmentName(role.GetName())) > 0 {
		return nil, refuse("the binding %s refers to %q, which is no name for a role", binding.Name, role.GetName())
	}
	return a.cluster.Fetch(ctx, role)
}

// rulesOf returns what must be held in order to write a role, or else to bind it.
func rulesOf(object *unstructured.Unstructured, writing bool) ([]rbacv1.PolicyRule, error) {
	role, err := typed[rbacv1.ClusterRole](object)
	if err != nil {
		return nil, err
	}
	if writing && role.AggregationRule != nil && len(role.AggregationRule.ClusterRoleSelectors) > 0 {
		return fullAuthority, nil
	}
	if render.CountPermissions(role.Rules) > maxPermissions {
		return nil, refuse("the rules of %s stand for more than %d permissions, too many to compare with those of a service account", cluster.Describe(object), maxPermissions)
	}
	return role.Rules, nil
}

func (a audit) resourceOf(kind schema.GroupVersionKind) (schema.GroupVersionResource, error) {
	mapping, err := a.cluster.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		guess, _ := meta.UnsafeGuessKindToResource(kind) // right for each kind that a bundle may hold
		return guess, nil
	} else if err != nil {
		return schema.GroupVersionResource{}, fmt.Errorf("look up %s: %w", kind.Kind, err)
	}
	return mapping.Resource, nil
}

func typed[T any](object *unstructured.Unstructured) (*T, error) {
	result := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, result); err != nil {
		return nil, refuse("%s is malformed: %v", cluster.Describe(object), err)
	}
	return result, nil
}
