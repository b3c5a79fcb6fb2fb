package render

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// An Event is a moment at which hooks run.
type Event string

// The events, as the annotation helm.sh/hook spells them.
const (
	PreInstall   Event = "pre-install"
	PostInstall  Event = "post-install"
	PreUpgrade   Event = "pre-upgrade"
	PostUpgrade  Event = "post-upgrade"
	PreRollback  Event = "pre-rollback"
	PostRollback Event = "post-rollback"
	PreDelete    Event = "pre-delete"
	PostDelete   Event = "post-delete"
	Test         Event = "test"
)

var events = []Event{PreInstall, PostInstall, PreUpgrade, PostUpgrade, PreRollback, PostRollback, PreDelete, PostDelete, Test}

// A DeletePolicy says when a hook's object is deleted.
type DeletePolicy string

// The policies, as the annotation helm.sh/hook-delete-policy spells them.
const (
	BeforeHookCreation DeletePolicy = "before-hook-creation"
	HookSucceeded      DeletePolicy = "hook-succeeded"
	HookFailed         DeletePolicy = "hook-failed"
)

const hookAnnotation = "helm.sh/hook"

// A Hook is an object that is created at an event, and not kept up afterwards.
type Hook struct {
	Object *unstructured.Unstructured
	Events []Event
	Weight int
	// DeletePolicies is never empty: as in Helm, the default is BeforeHookCreation.
	DeletePolicies []DeletePolicy
}

// IsTest reports whether only "helm test" would run the hook.
func (h Hook) IsTest() bool {
	return !slices.ContainsFunc(h.Events, func(event Event) bool { return event != Test })
}

// ParseHook reads an object's hook annotations. It returns false if it names no event, or one that Helm does not know.
func ParseHook(object *unstructured.Unstructured) (Hook, bool) {
	annotations := object.GetAnnotations()
	hook := Hook{Object: object, Events: words[Event](annotations[hookAnnotation])}
	for i, event := range hook.Events {
		if event == "test-success" { // Helm 2's spelling.
			hook.Events[i] = Test
		} else if !slices.Contains(events, event) {
			return Hook{}, false
		}
	}
	if weight, err := strconv.Atoi(annotations["helm.sh/hook-weight"]); err == nil {
		hook.Weight = weight
	}
	hook.DeletePolicies = []DeletePolicy{BeforeHookCreation}
	if policies, given := annotations["helm.sh/hook-delete-policy"]; given {
		hook.DeletePolicies = words[DeletePolicy](policies)
	}
	return hook, true
}

func words[Word ~string](list string) []Word {
	var found []Word
	for word := range strings.SplitSeq(list, ",") {
		found = append(found, Word(strings.ToLower(strings.TrimSpace(word))))
	}
	return found
}
