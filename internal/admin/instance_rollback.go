package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declarative/revision"
)

// An InstanceRollback is the plan for returning an object to one of its revisions. It holds no secret.
type InstanceRollback struct {
	Object Ref `json:"object"`
	// From is the revision that is applied, and To the one to go to, whose release has Version.
	From    int64  `json:"from"`
	To      int64  `json:"to"`
	Version string `json:"version"`
	// Stays is set if the object is Ready at that revision already.
	Stays bool `json:"stays,omitempty"`
	// Edit is the change to the spec, if there is one.
	Edit        *Edit        `json:"edit,omitempty"`
	Differences []Difference `json:"differences"`
	Warnings    []string     `json:"warnings,omitempty"`

	live, wanted *unstructured.Unstructured
}

// PlanInstanceRollback plans the return to the revision of a number or, for 0, to the last good one.
// The API server checks the write, with the caller's rights, and does not make it.
func (a *Admin) PlanInstanceRollback(ctx context.Context, named Ref, to int64) (InstanceRollback, error) {
	in, err := a.instanceWithHistory(ctx, named)
	if err != nil {
		return InstanceRollback{}, err
	}
	revisions, err := a.readRevisions(ctx, in)
	if err != nil {
		return InstanceRollback{}, err
	}
	target, err := in.rollbackTarget(revisions, to)
	if err != nil {
		return InstanceRollback{}, fmt.Errorf("%s cannot be rolled back: %w; see 'operon history %s'", refOf(in), err, in.argument())
	}
	plan := InstanceRollback{
		Object: refOf(in), From: in.status.Revision, To: target.Number, Version: target.Version, Differences: []Difference{},
		Stays: target.Number == in.status.Revision && in.look().done, live: in.Unstructured, wanted: in.DeepCopy(),
	}
	if plan.Stays {
		return plan, nil
	}
	if err := in.history.RollBack(plan.wanted, target.Entry, target.Content); err != nil {
		return plan, err
	}
	secrets := secretsOf(revisions, specOf(plan.live))
	if edit := specDifference(secrets, plan.Object, specOf(plan.live), specOf(plan.wanted)); edit != nil {
		plan.Edit = &Edit{Object: plan.Object, Diff: edit[0].Diff, ManagedBy: applierOfObject(in)}
		plan.Warnings = plan.Edit.warnings()
	}
	if at, err := revisionAt(revisions, plan.From); err == nil {
		plan.Differences = append(plan.Differences, renderDifferences(secrets, revisions[at].Content, target.Content)...)
	}
	_, err = plan.write(ctx, client.NewDryRunClient(a.client))
	return plan, err
}

func specOf(object *unstructured.Unstructured) map[string]any {
	spec, _ := object.Object["spec"].(map[string]any)
	return spec
}

func (in *instance) rollbackTarget(revisions []storedRevision, number int64) (storedRevision, error) {
	if in.GetDeletionTimestamp() != nil {
		return storedRevision{}, errors.New("it is being deleted")
	}
	if number == 0 {
		var err error
		if number, err = lastGood(revisions, specOf(in.Unstructured), in.look().done); err != nil {
			return storedRevision{}, err
		}
	}
	at, err := revisionAt(revisions, number)
	if err == nil && !revisions[at].Stage.Reached(revision.Ready) {
		err = fmt.Errorf("revision %d has never succeeded", number)
	}
	return revisions[at], err
}

// lastGood returns the newest revision that succeeded before the present spec arrived. As with packages, each rollback
// goes further back, and one that was interrupted is taken up again.
func lastGood(revisions []storedRevision, spec map[string]any, ready bool) (int64, error) {
	newest := revisions[len(revisions)-1]
	before := newest.Number
	switch {
	case newest.fault != nil:
	case !ready && !equality.Semantic.DeepEqual(spec, newest.spec()):
		// The spec has no revision. It is a rollback that the operator has yet to see, or an edit that it has refused.
		encoded, _ := json.Marshal(spec) // It was decoded from JSON.
		for _, r := range slices.Backward(revisions) {
			if r.fault == nil && r.Stage.Reached(revision.Ready) && r.Restores(encoded) {
				return r.Number, nil
			}
		}
		before++
	case newest.Cause == revision.Rollback && !newest.Stage.Reached(revision.Ready):
		return newest.From, nil
	default:
		for _, r := range slices.Backward(revisions) {
			if r.Number == before && r.fault == nil && r.Cause == revision.Rollback && r.From > 0 {
				before = r.From
			}
		}
	}
	for _, r := range slices.Backward(revisions) {
		if r.Number < before && r.fault == nil && r.Stage.Reached(revision.Ready) {
			return r.Number, nil
		}
	}
	return 0, fmt.Errorf("no revision that is kept had succeeded before revision %d", before)
}

// write replaces the spec, unless someone has changed it since it was read. A new status is no obstacle.
func (plan InstanceRollback) write(ctx context.Context, writer client.Writer) (*unstructured.Unstructured, error) {
	request := operation{"add", "/metadata/annotations", plan.wanted.GetAnnotations()}
	if len(plan.live.GetAnnotations()) > 0 {
		request = operation{"add", annotationPath(revision.RollbackAnnotation), plan.wanted.GetAnnotations()[revision.RollbackAnnotation]}
	}
	patch, err := json.Marshal([]operation{
		{"test", "/metadata/uid", plan.live.GetUID()}, {"test", "/metadata/generation", plan.live.GetGeneration()},
		{"add", "/spec", specOf(plan.wanted)}, request,
	})
	if err != nil {
		return nil, err
	}
	written := plan.live.DeepCopy()
	err = writer.Patch(ctx, written, client.RawPatch(types.JSONPatchType, patch))
	// A failed test is reported as invalid, with no cause.
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsInvalid(err) && (status.ErrStatus.Details == nil || len(status.ErrStatus.Details.Causes) == 0) {
		return nil, fmt.Errorf("%s was not updated, as happens when someone else changes it at the same time: %w", plan.Object, err)
	} else if err != nil {
		return nil, fmt.Errorf("update %s: %w", plan.Object, err)
	}
	return written, nil
}

// InstanceRolledBack is the result of an [InstanceRollback].
type InstanceRolledBack struct {
	Served
	// Restores is the revision that it went to.
	Restores int64 `json:"restores"`
	// Edit is set once it has been written, even if the rollback then fails.
	Edit *Edit `json:"edit,omitempty"`
}

// RollBackInstance carries out a plan, and returns once the object is Ready.
func (a *Admin) RollBackInstance(ctx context.Context, plan InstanceRollback, progress Progress) (InstanceRolledBack, error) {
	result := InstanceRolledBack{Served: Served{Object: plan.Object, Version: plan.Version, Revision: plan.From}, Restores: plan.To}
	if plan.Stays {
		return result, nil
	}
	written, err := plan.write(ctx, a.client)
	if err != nil {
		return result, err
	}
	result.Edit = plan.Edit
	result.Served, err = a.awaitInstance(ctx, written, progress, func(in *instance) (look, error) {
		// Where only the annotation has changed, the status may be from before.
		return look{done: in.status.Revision > plan.From, state: "waiting for the operator of " + in.GetKind()}, nil
	})
	return result, err
}
