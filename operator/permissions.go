package operator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/explore/rig"
)

// permissionRecheck is how often a parent that lacks a permission tries again.
const permissionRecheck = 5 * time.Second

type permission = authorizationv1.ResourceAttributes

// checkRules names what the operator's account lacks. Without it, a watch that is forbidden would only hang.
// Rules that are not for the whole cluster are checked in the given namespaces, or in all if there is none.
func checkRules(ctx context.Context, c client.Client, rules []declared.Rule, namespaces []string) error {
	if rig.From(ctx).Permitted {
		return nil
	}
	missing, err := missingAmong(ctx, c, permissionsOf(rules, namespaces))
	if err != nil || len(missing) == 0 {
		return err
	}
	return missing
}

// missingPermissions is the error of an account that lacks them.
type missingPermissions []permission

func (m missingPermissions) Error() string {
	texts := make([]string, len(m))
	for i, p := range m {
		texts[i] = describe(p)
	}
	slices.Sort(texts)
	return "the operator's account lacks the permission to " + strings.Join(slices.Compact(texts), "; ")
}

func missingAmong(ctx context.Context, c client.Client, needed []permission) (missingPermissions, error) {
	missing := make(missingPermissions, len(needed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, p := range needed {
		group.Go(func() error {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &p}}
			// A review stores nothing, and saying so keeps it from counting as an effect.
			if err := c.Create(ctx, review, client.DryRunAll); err != nil {
				return fmt.Errorf("check the permission to %s: %w", describe(p), err)
			}
			if !review.Status.Allowed {
				missing[i] = p
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(missing, func(p permission) bool { return p.Verb == "" }), err
}

func (k *kind) permissions(namespace string, verbs ...string) []permission {
	permissions := make([]permission, len(verbs))
	for i, verb := range verbs {
		permissions[i] = permission{Verb: verb, Group: k.Group, Resource: k.Resource, Namespace: namespace}
	}
	return permissions
}

// stallForPermissions has the pass repeated, since no watch tells when a permission is granted.
func (p *pass) stallForPermissions(cause error) error {
	p.requeueWithin(permissionRecheck)
	return Stall(reasonPermissionMissing, "%w; ask its administrator to grant that", cause)
}

// explain turns the error of a request about a child into a stall, if a permission is the cause and not, say, a quota.
// It is for controllers with a Dynamic field, whose permissions could not be checked at the start.
func (p *pass) explain(ctx context.Context, ref reference, err error, verbs ...string) error {
	if !p.hasDynamic || !apierrors.IsForbidden(err) {
		return err
	}
	if missing, reviewErr := missingAmong(ctx, p.client, ref.kind.permissions(ref.Namespace, verbs...)); reviewErr == nil && len(missing) > 0 {
		return p.stallForPermissions(missing)
	}
	// RBAC lets an account give only what it has. The refusal lists the rules, and has no reason of its own.
	if _, rules, escalates := strings.Cut(err.Error(), "is attempting to grant RBAC permissions not currently held:"); escalates {
		where := "the cluster"
		if ref.Namespace != "" {
			where = "namespace " + ref.Namespace
		}
		return p.stallForPermissions(fmt.Errorf("the operator's account cannot give in %s what it lacks itself: %s", where, strings.Join(strings.Fields(rules), " ")))
	}
	return err
}

// permissionsOf relies on each rule having one group, one resource and at most one name.
func permissionsOf(rules []declared.Rule, namespaces []string) []permission {
	var permissions []permission
	for _, rule := range rules {
		places := namespaces
		if rule.Scope == declared.Cluster || len(namespaces) == 0 {
			places = []string{metav1.NamespaceAll}
		}
		p := permission{Group: rule.APIGroups[0], Name: strings.Join(rule.ResourceNames, "")}
		p.Resource, p.Subresource, _ = strings.Cut(rule.Resources[0], "/")
		for _, p.Namespace = range places {
			for _, p.Verb = range rule.Verbs {
				permissions = append(permissions, p)
			}
		}
	}
	return permissions
}

func describe(p permission) string {
	text := p.Verb + " " + p.Resource
	if p.Group != "" {
		text += "." + p.Group
	}
	if p.Subresource != "" {
		text += "/" + p.Subresource
	}
	if p.Namespace != "" {
		text += " in namespace " + p.Namespace
	}
	return text
}
