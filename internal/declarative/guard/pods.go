package guard

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	podsecurity "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
)

var podSecurity = sync.OnceValue(func() policy.Evaluator {
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		panic(err) // The library's own checks are well formed.
	}
	return evaluator
})

// addWorkload surveys each Pod template in an object. It goes by shape, so that it finds those of custom kinds too.
func (s *survey) addWorkload(object *unstructured.Unstructured) {
	ref := refOf(object)
	eachMapping("", object.Object, func(field string, fields map[string]any) {
		spec, _ := fields["spec"].(map[string]any)
		if _, isPod := spec["containers"].([]any); isPod {
			s.addPod(ref, fields, spec)
		} else if field == "volumeClaimTemplates" || field == "volumeClaimTemplate" {
			s.addClaim(ref, spec)
		}
	})
}

func (s *survey) addPod(ref Ref, template, spec map[string]any) {
	var pod corev1.PodTemplateSpec
	if !s.decode(ref, Host, map[string]any{"metadata": template["metadata"], "spec": spec}, &pod) {
		return
	}
	level := podsecurity.LevelVersion{Level: podsecurity.LevelBaseline, Version: podsecurity.LatestVersion()}
	if result := policy.AggregateCheckResults(podSecurity().EvaluatePod(level, &pod.ObjectMeta, &pod.Spec)); !result.Allowed {
		s.needs = append(s.needs, Need{Word: Host, Why: ref.String() + " reaches its node (" + result.ForbiddenReason() + ")"})
	}
	s.use(ref, accountKind, cmp.Or(pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount))
	// Each kind of volume has its own type for a Secret, and all use these names. A Secret for pulling images is never shown to the Pod.
	eachMapping("", spec, func(field string, fields map[string]any) {
		s.use(ref, SecretKind, textOf(fields["secretName"]))
		s.use(ref, claimKind, textOf(fields["claimName"]))
		if slices.Contains([]string{"secret", "secretRef", "secretKeyRef", "nodePublishSecretRef"}, field) {
			s.use(ref, SecretKind, textOf(fields["name"]))
		}
	})
}

// addClaim notes the claim that a claim is cloned from.
func (s *survey) addClaim(ref Ref, spec any) {
	eachMapping("", spec, func(field string, fields map[string]any) {
		if (field == "dataSource" || field == "dataSourceRef") && fields["kind"] == claimKind {
			s.use(ref, claimKind, textOf(fields["name"]))
		}
	})
}

// eachMapping visits each mapping in a value, with the name of the field that holds it or its list.
func eachMapping(field string, value any, visit func(field string, fields map[string]any)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			eachMapping(field, item, visit)
		}
	case map[string]any:
		visit(field, value)
		for _, key := range slices.Sorted(maps.Keys(value)) {
			eachMapping(key, value[key], visit)
		}
	}
}

func textOf(value any) string {
	text, _ := value.(string)
	return text
}

// CheckClaims returns what a StatefulSet needs for the claims of its namespace that it would take for its own, at any size.
// Those of the StatefulSet as it already is, which may be nil, are the instance's.
func (g Guard) CheckClaims(wanted, live *unstructured.Unstructured, claims []string) (needs []Need) {
	for _, claim := range claims {
		if takesClaim(wanted, claim) && (live == nil || !takesClaim(live, claim)) {
			needs = append(needs, g.borrow(refOf(wanted).String()+" would take", Ref{claimKind, wanted.GetNamespace(), claim})...)
		}
	}
	return g.lacking(needs)
}

// takesClaim reports whether a claim has the name TEMPLATE-STATEFULSET-ORDINAL.
func takesClaim(set *unstructured.Unstructured, claim string) bool {
	templates, _, _ := unstructured.NestedSlice(set.Object, "spec", "volumeClaimTemplates")
	return slices.ContainsFunc(templates, func(template any) bool {
		fields, _ := template.(map[string]any)
		name, _, _ := unstructured.NestedString(fields, "metadata", "name")
		ordinal, matches := strings.CutPrefix(claim, name+"-"+set.GetName()+"-")
		return matches && strings.Trim(ordinal, "0123456789") == ""
	})
}
