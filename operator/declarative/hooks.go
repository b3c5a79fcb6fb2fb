package declarative

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/operator"
)

const (
	// retryAnnotation on an instance asks, by each new value, that a hook which has failed be run again.
	retryAnnotation = "operon.dev/retry"
	// runAnnotation on a hook's object tells it from that of another revision, stage or attempt.
	runAnnotation = "operon.dev/hook-run"
)

// hookEvents has the events around a revision's objects. An adoption has none.
var hookEvents = map[revision.Cause]struct{ before, after render.Event }{
	revision.Install:  {render.PreInstall, render.PostInstall},
	revision.Upgrade:  {render.PreUpgrade, render.PostUpgrade},
	revision.Rollback: {render.PreRollback, render.PostRollback},
}

var ttlField = []string{"spec", "ttlSecondsAfterFinished"}

func hooksFor(objects []*unstructured.Unstructured, event render.Event) (hooks []render.Hook) {
	for _, object := range objects {
		if hook, ok := render.ParseHook(object); ok && slices.Contains(hook.Events, event) {
			hooks = append(hooks, hook)
		}
	}
	return hooks
}

func hookObjects(objects []*unstructured.Unstructured, event render.Event) (found []*unstructured.Unstructured) {
	for _, hook := range hooksFor(objects, event) {
		found = append(found, hook.Object)
	}
	return found
}

// runs is true of the hooks that are waited for. Any other has succeeded once it is applied.
func runs(hook *unstructured.Unstructured) bool {
	return kindOf(hook) == "Job.batch" || kindOf(hook) == "Pod"
}

// runHooks runs the hooks of an event, one after another, and then takes the revision to the next stage.
//
// Each outcome is recorded in the revision before the hook's object may go, so that no restart runs one again.
func (p *pass) runHooks(ctx context.Context, plan *plan, event render.Event, next revision.Stage) error {
	entry, hooks := plan.entry, hooksFor(plan.Hooks, event)
	for entry.Succeeded < len(hooks) {
		hook, progress := hooks[entry.Succeeded], entry.Progress
		retry := p.Object.GetAnnotations()[retryAnnotation]
		switch {
		case progress.Failure != "" && (retry == "" || retry == progress.Retry):
			return p.hookFailed(ctx, entry, hook, event)
		case progress.Failure != "":
			progress.Retries, progress.Failure, progress.Retry = progress.Retries+1, "", ""
		default:
			failure, err := p.runHook(ctx, hook.Object, fmt.Sprintf("%d/%s/%d", entry.Number, event, progress.Retries), event)
			if err != nil {
				return err
			}
			if progress.Failure, progress.Retry = failure, retry; failure == "" {
				progress = revision.Progress{Stage: progress.Stage, Succeeded: progress.Succeeded + 1}
			}
		}
		if err := entry.Record(ctx, p.client, progress); err != nil {
			return err
		}
	}
	// As in Helm, none is deleted until all have run, since a Job needs the account that an earlier hook made.
	for _, hook := range slices.Backward(hooks) {
		if err := p.releaseHook(ctx, hook); err != nil {
			return err
		}
	}
	return p.reach(ctx, entry, next)
}

// runHook returns how a hook has failed, nothing if it has succeeded, or a Wait.
func (p *pass) runHook(ctx context.Context, object *unstructured.Unstructured, run string, event render.Event) (failure string, _ error) {
	object = object.DeepCopy()
	if !runs(object) {
		annotate(object, operator.RecreateAnnotation, "true")
		_, err := p.children.Apply(ctx, object)
		return "", stallIfMalformed(err)
	}
	live, err := p.children.Get(ctx, object)
	if err == nil && live.GetAnnotations()[runAnnotation] != run {
		if err := p.children.Delete(ctx, object); err != nil {
			return "", err
		}
		return "", operator.Wait(reasonHookRunning, "%s of an earlier run is being deleted", describe(object))
	}
	if apierrors.IsNotFound(err) {
		annotate(object, runAnnotation, run)
		// Kubernetes would delete the Job, and with it the outcome, perhaps before that is seen.
		unstructured.RemoveNestedField(object.Object, ttlField...)
		live, err = p.children.Apply(ctx, object)
	}
	if err != nil {
		return "", stallIfMalformed(err)
	}
	ended, failure, err := outcomeOf(live)
	if err == nil && !ended {
		err = operator.Wait(reasonHookRunning, "the %s hook %s is running", event, describe(object))
	}
	return failure, err
}

// outcomeOf reads the status of a Job or a Pod. It gives only reasons, since a Pod's message may be a piece of its log.
func outcomeOf(hook *unstructured.Unstructured) (ended bool, failure string, _ error) {
	var seen struct {
		Status struct {
			Phase      corev1.PodPhase        `json:"phase"`
			Conditions []batchv1.JobCondition `json:"conditions"`
		} `json:"status"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(hook.Object, &seen); err != nil {
		return false, "", fmt.Errorf("read the status of %s: %w", describe(hook), err)
	}
	for _, condition := range seen.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && condition.Type == batchv1.JobFailed {
			return true, "failed with " + cmp.Or(condition.Reason, "no reason"), nil
		} else if condition.Status == corev1.ConditionTrue && condition.Type == batchv1.JobComplete {
			return true, "", nil
		}
	}
	if seen.Status.Phase == corev1.PodFailed {
		return true, "failed", nil
	}
	return seen.Status.Phase == corev1.PodSucceeded, "", nil
}

func (p *pass) hookFailed(ctx context.Context, entry *revision.Entry, hook render.Hook, event render.Event) error {
	if slices.Contains(hook.DeletePolicies, render.HookFailed) {
		if err := p.children.Delete(ctx, hook.Object); err != nil {
			return err
		}
	}
	return operator.Stall(reasonHookFailed, "the %s hook %s of revision %d has %s; change the spec, or run it again by giving the annotation %s a new value",
		event, describe(hook.Object), entry.Number, entry.Failure, retryAnnotation)
}

// releaseHook lets a hook that has succeeded go in the ways that its author chose.
func (p *pass) releaseHook(ctx context.Context, hook render.Hook) error {
	live, err := p.children.Get(ctx, hook.Object)
	if apierrors.IsNotFound(err) || err == nil && (live.GetDeletionTimestamp() != nil || isIgnored(live)) {
		return nil
	} else if err != nil {
		return err
	}
	_, expires, _ := unstructured.NestedInt64(hook.Object.Object, ttlField...)
	if _, has, _ := unstructured.NestedInt64(live.Object, ttlField...); expires && !has && runs(live) {
		whole := hook.Object.DeepCopy()
		annotate(whole, runAnnotation, live.GetAnnotations()[runAnnotation])
		if _, err := p.children.Apply(ctx, whole); err != nil {
			return err
		}
	}
	if slices.Contains(hook.DeletePolicies, render.HookSucceeded) && !holdsData(live) {
		return p.children.Delete(ctx, hook.Object)
	}
	return nil
}
