// Package guard decides whether rendered objects give the author of an instance more than the operator's admin meant to.
// It does no I/O.
//
// An author decides what runs in the instance's Pods, and so has whatever those have. The guard therefore holds
// the Pods to what the release gives them with no values and no patches: its [Baseline].
package guard

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The kinds that objects refer to.
const (
	SecretKind  = "Secret"
	claimKind   = "PersistentVolumeClaim"
	accountKind = rbacv1.ServiceAccountKind
)

// A Ref names an object of one of Kubernetes' own kinds. In a look-up, no name stands for all.
type Ref struct{ Kind, Namespace, Name string }

func (r Ref) String() string { return r.Kind + " " + r.Name }

func refOf(object *unstructured.Unstructured) Ref {
	return Ref{object.GetKind(), object.GetNamespace(), object.GetName()}
}

// A Need is something that takes an allowance.
type Need struct {
	Word Word
	// Why is a clause that names the object, and holds no secret.
	Why string
	// Borrows, if it is set, is a Secret or a claim whose owner's consent does as well as the allowance.
	Borrows *Ref
	// Malformed says that the object could not be judged, which is most likely a mistake of its author's.
	Malformed bool
}

// A Baseline is what a release has by default. The zero value has nothing.
type Baseline struct {
	grants []grant
	// outside has what the release uses, or looks up, and does not define.
	outside sets.Set[Ref]
}

// Include adds one render with no values and no patches, and the Secrets that it looked up.
func (b *Baseline) Include(objects []*unstructured.Unstructured, lookedUp []Ref) {
	s := surveyOf(objects)
	b.grants = append(b.grants, s.grants()...)
	used := sets.New(lookedUp...)
	for _, use := range s.uses {
		used.Insert(use.target)
	}
	b.outside = b.outside.Union(used.Difference(s.own))
}

// A Guard judges the renders of one instance.
type Guard struct {
	// Namespace is the instance's.
	Namespace string
	Allowed   Allowances
	Baseline  Baseline
}

// Check returns what the objects need and lack. An object has a namespace if and only if its kind is namespaced.
// Its answer holds only if no object that it [CountsOn] has the name of someone else's.
func (g Guard) Check(objects []*unstructured.Unstructured) []Need {
	var needs []Need
	for _, object := range objects {
		needs = append(needs, g.reach(object)...)
	}
	s := surveyOf(objects)
	needs = append(needs, s.needs...)
	for _, use := range s.uses {
		switch target := use.target; {
		case s.own.Has(target) || g.Baseline.outside.Has(target):
		case target.Kind != accountKind:
			needs = append(needs, g.borrow(use.user.String()+" uses", target)...)
		case target.Name != "default": // Kubernetes gives that account nothing.
			needs = append(needs, Need{Word: RBAC, Why: fmt.Sprintf("%s uses %s, which is not the instance's", use.user, target)})
		}
	}
	for _, wanted := range s.grants() {
		if excess := g.Baseline.excess(wanted); excess != "" {
			needs = append(needs, Need{Word: RBAC, Why: fmt.Sprintf("%s gives %s, which the release does not by default", wanted.by, excess)})
		}
	}
	return g.lacking(needs)
}

// CountsOn is true of the objects that others may use or be bound to, because they are the instance's own.
func CountsOn(object *unstructured.Unstructured) bool {
	return slices.Contains([]string{accountKind, claimKind, SecretKind, "Role", "ClusterRole"}, object.GetKind())
}

// CheckLookup returns what a chart's look-up needs and lacks. The target has a namespace only if its kind is namespaced.
// A Secret that is absent, or is the instance's own, needs nobody's consent.
func (g Guard) CheckLookup(target Ref) []Need {
	switch {
	case target == Ref{Kind: "Namespace", Name: g.Namespace}:
		return nil
	case target.Namespace != g.Namespace && !g.Allowed.Has(Cluster, g.Namespace):
		return []Need{{Word: Cluster, Why: "the chart looks up a " + target.Kind + " outside the instance's namespace"}}
	case target.Kind != SecretKind || g.Baseline.outside.Has(target):
		return nil
	case target.Name == "" || target.Namespace == "":
		return g.lacking([]Need{{Word: Secrets, Why: "the chart lists Secrets"}})
	}
	return g.lacking(g.borrow("the chart looks up", target))
}

func (g Guard) borrow(how string, target Ref) []Need {
	read := rbacv1.PolicyRule{APIGroups: []string{corev1.GroupName}, Resources: []string{"secrets"}, ResourceNames: []string{target.Name}, Verbs: []string{"get"}}
	if target.Kind == SecretKind && g.Baseline.excess(grant{namespace: target.Namespace, holder: ownAccounts, rules: []rbacv1.PolicyRule{read}}) == "" {
		return nil // The instance's Pods could read it anyway.
	}
	return []Need{{Word: Secrets, Why: fmt.Sprintf("%s %s, which is not the instance's", how, target), Borrows: &target}}
}

func (g Guard) lacking(needs []Need) []Need {
	seen := sets.New[string]()
	return slices.DeleteFunc(needs, func(need Need) bool {
		defer seen.Insert(need.Why)
		return seen.Has(need.Why) || g.Allowed.Has(need.Word, g.Namespace)
	})
}

// reach returns what one object needs in order to have an effect outside the namespace.
func (g Guard) reach(object *unstructured.Unstructured) []Need {
	var why string
	addresses, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "externalIPs")
	listed, _ := addresses.([]any)
	switch kind := object.GroupVersionKind().GroupKind().String(); {
	case object.GetNamespace() == "":
		why = "is cluster-scoped"
	case object.GetNamespace() != g.Namespace:
		why = "is in namespace " + object.GetNamespace()
	case kind == "Service" && len(listed) > 0:
		why = "has externalIPs, which take the whole cluster's traffic to them"
	case kind == "Endpoints" || kind == "EndpointSlice.discovery.k8s.io":
		why = "can lead a Service to any address"
	default:
		return nil
	}
	return []Need{{Word: Cluster, Why: refOf(object).String() + " " + why}}
}

// A use is a reference from one object to a Secret, a claim or a service account.
type use struct{ user, target Ref }

// A survey is what a set of objects defines, uses and grants.
type survey struct {
	own      sets.Set[Ref]
	uses     []use
	roles    []role
	bindings []binding
	// needs are those that no baseline lifts.
	needs []Need
}

func surveyOf(objects []*unstructured.Unstructured) *survey {
	s := &survey{own: sets.New[Ref]()}
	for _, object := range objects {
		ref := refOf(object)
		switch object.GroupVersionKind().GroupKind().String() {
		case accountKind:
			s.own.Insert(ref)
		case claimKind:
			s.own.Insert(ref)
			s.addClaim(ref, object.Object["spec"])
		case SecretKind:
			s.own.Insert(ref)
			s.addSecret(object)
		case "Role." + rbacv1.GroupName, "ClusterRole." + rbacv1.GroupName:
			r := role{ref: ref}
			if s.decode(ref, RBAC, object.Object, &r.ClusterRole) {
				s.roles = append(s.roles, r)
			}
		case "RoleBinding." + rbacv1.GroupName, "ClusterRoleBinding." + rbacv1.GroupName:
			b := binding{ref: ref}
			if s.decode(ref, RBAC, object.Object, &b.RoleBinding) {
				s.bindings = append(s.bindings, b)
			}
		default:
			s.addWorkload(object)
		}
	}
	return s
}

// decode reads fields as a type of Kubernetes' own. What cannot be judged needs the allowance.
func (s *survey) decode(ref Ref, word Word, fields map[string]any, into any) bool {
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, into)
	if err != nil {
		// That decoder names no field, and might quote a value.
		field := "a field"
		encoded, _ := json.Marshal(fields) // They were decoded from JSON.
		if fault, named := errors.AsType[*json.UnmarshalTypeError](json.Unmarshal(encoded, into)); named {
			field = "a value for " + fault.Field
		}
		s.needs = append(s.needs, Need{Word: word, Why: fmt.Sprintf("%s has %s of the wrong type", ref, field), Malformed: true})
	}
	return err == nil
}

func (s *survey) use(user Ref, kind, name string) {
	if name != "" {
		s.uses = append(s.uses, use{user, Ref{kind, user.Namespace, name}})
	}
}

// addSecret notes one that Kubernetes fills with a token, or that Operon or Helm would take for a record of its own.
func (s *survey) addSecret(secret *unstructured.Unstructured) {
	ref, labels := refOf(secret), secret.GetLabels()
	secretType, _, _ := unstructured.NestedString(secret.Object, "type")
	switch {
	case secretType == string(corev1.SecretTypeServiceAccountToken):
		s.use(ref, accountKind, secret.GetAnnotations()[corev1.ServiceAccountNameKey])
	case secretType == string(corev1.SecretTypeBootstrapToken):
		s.needs = append(s.needs, Need{Word: RBAC, Why: ref.String() + " is a token with which a node joins"})
	case strings.HasPrefix(secretType, "operon.dev/") || strings.HasPrefix(secretType, "helm.sh/") || labels["owner"] == "helm" || labels["operon.dev/revision-of"] != "":
		s.needs = append(s.needs, Need{Word: Secrets, Why: ref.String() + " would pass for a record of Operon's or Helm's"})
	}
}
