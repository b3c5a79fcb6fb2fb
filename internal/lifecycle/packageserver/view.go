package packageserver

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

const (
	examplesAnnotation = "alm-examples"
	// deepestExample keeps one operator's examples from nesting a whole list past what its clients can decode.
	deepestExample = 100
)

// causes puts the reasons of a ClusterServiceVersion in words that name nothing.
// Its own message may name the operator's other targets, or its Pods and Secrets.
var causes = map[v1alpha1.ConditionReason]string{
	v1alpha1.CSVReasonRequirementsUnknown:             "its requirements have yet to be checked",
	v1alpha1.CSVReasonRequirementsNotMet:              "an API, a service account or a permission that it needs is missing",
	v1alpha1.CSVReasonWaiting:                         "its Pods are not ready yet",
	olm.ReasonSoaking:                                 "it is running, and must stay healthy for a while",
	v1alpha1.CSVReasonInstallCheckFailed:              "its Pods did not become ready in time",
	v1alpha1.CSVReasonComponentUnhealthy:              "it was running, and a part of it no longer is",
	v1alpha1.CSVReasonComponentFailed:                 "a part of it cannot be created",
	v1alpha1.CSVReasonOwnerConflict:                   "an object that it needs belongs to something else",
	v1alpha1.CSVReasonInterOperatorGroupOwnerConflict: "another operator provides the same API",
	v1alpha1.CSVReasonBeingReplaced:                   "another release is taking over from it",
	v1alpha1.CSVReasonOperatorConditionNotUpgradeable: "the release before it has asked not to be upgraded",
	v1alpha1.CSVReasonNoOperatorGroup:                 "its namespace has no OperatorGroup",
	v1alpha1.CSVReasonTooManyOperatorGroups:           "its namespace has more than one OperatorGroup",
	v1alpha1.CSVReasonUnsupportedOperatorGroup:        "it does not fit its OperatorGroup",
	v1alpha1.CSVReasonNoTargetNamespaces:              "its OperatorGroup selects no namespace",
}

// viewOf shows an operator in a namespace that it serves, or in its own if none is given.
// Only a candid view has the message of the ClusterServiceVersion.
func viewOf(operator cluster.Operator, namespace string, candid bool) offer.InstalledOperator {
	csv := operator.CSV
	view := offer.InstalledOperator{
		ObjectMeta: metav1.ObjectMeta{
			Name: nameOf(csv), Namespace: cmp.Or(namespace, csv.Namespace), Generation: csv.Generation, CreationTimestamp: csv.CreationTimestamp,
			// It outlasts an upgrade, which a watch then sees as a change.
			UID: types.UID(csv.Namespace + "." + nameOf(csv)),
		},
		Status: offer.InstalledStatus{
			Package: olm.PackageOf(csv), DisplayName: csv.Spec.DisplayName, Version: csv.Spec.Version.String(), CSV: csv.Name,
			InstalledIn: csv.Namespace, AllNamespaces: operator.Group.Global(),
			Phase: string(cmp.Or(csv.Status.Phase, v1alpha1.CSVPhasePending)), Conditions: conditionsOf(csv, candid),
			ObservedGeneration: csv.Generation, Kinds: kindsOf(csv),
		},
	}
	view.Status.Examples, view.Status.ExamplesError = examplesOf(csv)
	return view
}

func conditionsOf(csv *v1alpha1.ClusterServiceVersion, candid bool) []metav1.Condition {
	reason := cmp.Or(csv.Status.Reason, v1alpha1.CSVReasonRequirementsUnknown)
	ready := metav1.Condition{
		Type: offer.Ready, Status: metav1.ConditionTrue, Reason: string(reason), Message: "it is running",
		LastTransitionTime: *cmp.Or(csv.Status.LastTransitionTime, &csv.CreationTimestamp), ObservedGeneration: csv.Generation,
	}
	if csv.Status.Phase == v1alpha1.CSVPhaseSucceeded {
		return []metav1.Condition{ready}
	}
	ready.Message = fmt.Sprintf("%s; an administrator can see more with 'operon status %s -n %s'", cmp.Or(causes[reason], "it is not running"), nameOf(csv), csv.Namespace)
	if candid {
		ready.Message = cmp.Or(csv.Status.Message, ready.Message)
	}
	abnormal := ready
	ready.Status, abnormal.Type = metav1.ConditionFalse, offer.Reconciling
	if csv.Status.Phase == v1alpha1.CSVPhaseFailed {
		abnormal.Type = offer.Stalled
	}
	return []metav1.Condition{ready, abnormal}
}

// revisionsOf leaves out the catalog and, unless it is candid, the messages.
func revisionsOf(history []release.Revision, candid bool) (revisions []offer.Revision) {
	ifSet := func(at metav1.Time) *metav1.Time {
		if at.IsZero() {
			return nil
		}
		return &at
	}
	for _, r := range history {
		revision := offer.Revision{
			Number: r.Number, CSV: r.CSV, Version: r.Version, Cause: string(r.Cause), Why: r.Why, Outcome: string(r.Outcome),
			Started: r.Started, Finished: ifSet(r.Finished), Repaired: ifSet(r.Repaired), Current: r.Current,
		}
		if candid {
			revision.Message = r.Message
		}
		revisions = append(revisions, revision)
	}
	return revisions
}

func kindsOf(csv *v1alpha1.ClusterServiceVersion) (kinds []offer.Kind) {
	for _, crd := range csv.Spec.CustomResourceDefinitions.Owned {
		resource, group, _ := strings.Cut(crd.Name, ".")
		kinds = append(kinds, offer.Kind{
			Group: group, Version: crd.Version, Kind: crd.Kind, Resource: resource, DisplayName: crd.DisplayName, Description: crd.Description,
			SpecDescriptors: descriptorsOf(crd.SpecDescriptors), StatusDescriptors: descriptorsOf(crd.StatusDescriptors),
		})
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		kinds = append(kinds, offer.Kind{
			Group: api.Group, Version: api.Version, Kind: api.Kind, Resource: api.Name, DisplayName: api.DisplayName, Description: api.Description,
			SpecDescriptors: descriptorsOf(api.SpecDescriptors), StatusDescriptors: descriptorsOf(api.StatusDescriptors),
		})
	}
	return kinds
}

func descriptorsOf[D v1alpha1.SpecDescriptor | v1alpha1.StatusDescriptor](given []D) (descriptors []offer.Descriptor) {
	for _, one := range given {
		d := v1alpha1.SpecDescriptor(one)
		descriptors = append(descriptors, offer.Descriptor{Path: d.Path, DisplayName: d.DisplayName, Description: d.Description, Capabilities: d.XDescriptors})
	}
	return descriptors
}

func examplesOf(csv *v1alpha1.ClusterServiceVersion) (examples []map[string]any, fault string) {
	text := strings.TrimSpace(csv.Annotations[examplesAnnotation])
	if text == "" {
		return nil, ""
	}
	if err := json.Unmarshal([]byte(text), &examples); err != nil {
		return nil, cluster.Clip(fmt.Sprintf("the annotation %s of %s is not a JSON list of objects: %v", examplesAnnotation, csv.Name, err))
	}
	if slices.ContainsFunc(examples, func(example map[string]any) bool { return deeperThan(example, deepestExample) }) {
		return nil, fmt.Sprintf("the annotation %s of %s is nested more than %d deep", examplesAnnotation, csv.Name, deepestExample)
	}
	return slices.DeleteFunc(examples, func(example map[string]any) bool { return len(example) == 0 }), ""
}

func deeperThan(value any, limit int) bool {
	inner, _ := value.([]any)
	if fields, is := value.(map[string]any); is {
		inner = slices.Collect(maps.Values(fields))
	}
	return limit < 0 || slices.ContainsFunc(inner, func(item any) bool { return deeperThan(item, limit-1) })
}
