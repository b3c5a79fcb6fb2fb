package declarative

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/operon-dev/operon/internal/declarative/guard"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/operator"
)

const (
	reasonAdoptionRefused    = "AdoptionRefused"
	reasonChannelWentBack    = "ChannelWentBack"
	reasonKindUnavailable    = "KindUnavailable"
	reasonDeleting           = "Deleting"
	reasonHookFailed         = "HookFailed"
	reasonHookRunning        = "HookRunning"
	reasonInvalidChild       = "InvalidChild"
	reasonInvalidRelease     = "InvalidRelease"
	reasonNotAllowed         = "NotAllowed"
	reasonPermissionMissing  = "PermissionMissing"
	reasonReleaseNotFound    = "ReleaseNotFound"
	reasonRenderFailed       = "RenderFailed"
	reasonRevisionUnreadable = "RevisionUnreadable"
	reasonSourceUnavailable  = "SourceUnavailable"

	// recheck is how soon to look again at an obstacle that no watch covers.
	recheck = 10 * time.Second
)

// A pass is the engine at work on one instance.
type pass struct {
	Engine
	Instance
	kind            schema.GroupVersionKind
	namespace, name string
	history         *revision.History
	// server is nil until a render needs it.
	server *server
}

// A plan is a revision as one pass applies it: a copy that the guard has passed and the controller has transformed.
type plan struct {
	// entry is nil while the revision is on trial.
	entry *revision.Entry
	revision.Content
}

func (e Engine) begin(ctx context.Context, instance Instance) (*pass, error) {
	if e.services == nil || instance.Object == nil || instance.Status == nil || instance.Object.GetNamespace() == "" {
		panic("declarative: an Engine comes from New, and an Instance needs a Status and an Object that has a namespace")
	}
	p := &pass{Engine: e, Instance: instance, namespace: instance.Object.GetNamespace(), name: instance.Object.GetName()}
	var err error
	if p.kind, err = e.client.GroupVersionKindFor(instance.Object); err != nil {
		return nil, err
	}
	p.history, err = revision.Open(ctx, e.client, p.kind, instance.Object)
	return p, err
}

func (p *pass) reconcile(ctx context.Context) error {
	refusal := p.revise(ctx)
	var progress error
	newest := p.history.Latest(revision.PreHooks)
	// A revision that has yet to touch anything does not start once the spec has moved on from it.
	if newest != nil && newest.Stage == revision.PreHooks && refusal == nil {
		progress = p.start(ctx, newest)
	}
	if served := p.history.Latest(revision.Applying); served != nil {
		progress = errors.Join(progress, p.serve(ctx, served))
	}
	return errors.Join(refusal, progress)
}

// start does all that comes before a revision's objects, while the one before it goes on serving.
func (p *pass) start(ctx context.Context, entry *revision.Entry) error {
	plan, err := p.open(ctx, entry)
	if err != nil {
		return err
	}
	if plan.Cause == revision.Adoption {
		if err := p.takeFromHelm(ctx, plan); err != nil {
			return err
		}
	}
	if err := p.applyCRDs(ctx, plan); err != nil {
		return err
	}
	return p.runHooks(ctx, plan, hookEvents[plan.Cause].before, revision.Applying)
}

// serve applies a revision, which also repairs it, and takes it as far toward Ready as it can go.
func (p *pass) serve(ctx context.Context, entry *revision.Entry) error {
	stored, err := p.read(ctx, entry)
	if err != nil {
		return err
	}
	p.Status.Version, p.Status.Digest, p.Status.Revision = stored.Version, stored.Digest, entry.Number
	plan, err := p.open(ctx, entry)
	if err != nil {
		return err
	}
	leave, err := p.takenByNext(ctx, entry)
	if err != nil {
		return err
	}
	plan.CRDs, plan.Objects = slices.DeleteFunc(plan.CRDs, leave), slices.DeleteFunc(plan.Objects, leave)
	if err := p.applyCRDs(ctx, plan); err != nil {
		return err
	}
	children, err := p.applyObjects(ctx, plan)
	if err != nil {
		return err
	}
	if err := p.reach(ctx, entry, revision.PostHooks); err != nil {
		return err
	}
	if entry != p.history.Latest(revision.PreHooks) {
		return nil // It is only kept up until its successor's hooks have run.
	}
	if entry.Stage == revision.PostHooks {
		if err := p.runHooks(ctx, plan, hookEvents[plan.Cause].after, revision.Applied); err != nil {
			return err
		}
	}
	if err := p.children.Keep(ctx, slices.Concat(plan.Hooks, plan.Leftovers)...); err != nil {
		return err
	}
	if err := p.health(children); err != nil {
		return err
	}
	return p.reach(ctx, entry, revision.Ready)
}

// takenByNext tells the objects that a later revision writes before it is served, so that the two do not undo each other.
func (p *pass) takenByNext(ctx context.Context, served *revision.Entry) (func(*unstructured.Unstructured) bool, error) {
	var taken []*unstructured.Unstructured
	if newest := p.history.Latest(revision.PreHooks); newest != served {
		next, err := p.read(ctx, newest)
		if err != nil {
			return nil, err
		}
		taken = slices.Concat(next.CRDs, hookObjects(next.Hooks, hookEvents[next.Cause].before))
	}
	return func(object *unstructured.Unstructured) bool { return holds(taken, object) }, nil
}

// reach records that a revision has come to a stage, unless it has before.
func (p *pass) reach(ctx context.Context, entry *revision.Entry, stage revision.Stage) error {
	if entry.Stage.Reached(stage) {
		return nil
	}
	return entry.Record(ctx, p.client, revision.Progress{Stage: stage})
}

func (p *pass) finalize(ctx context.Context) error {
	entry := p.history.Latest(revision.Applying)
	if entry == nil || entry.Stage == revision.Deleted || slices.Contains(p.Object.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		return nil
	}
	stored, err := p.read(ctx, entry)
	if err != nil {
		return err
	}
	// Only the hooks are applied, so only they and what they may use are judged. A Secret that the rest borrowed may be gone.
	hooks := slices.Concat(hookObjects(stored.Hooks, render.PreDelete), hookObjects(stored.Hooks, render.PostDelete))
	if len(hooks) == 0 {
		return nil
	}
	needless := func(object *unstructured.Unstructured) bool {
		return !guard.CountsOn(object) && !slices.Contains(hooks, object)
	}
	judged := *stored
	judged.CRDs, judged.Objects, judged.Hooks = nil, slices.DeleteFunc(slices.Clone(stored.Objects), needless), slices.DeleteFunc(slices.Clone(stored.Hooks), needless)
	plan, err := p.planOf(ctx, &judged)
	if err == nil {
		plan.entry, plan.Objects = entry, stored.Objects
		err = p.uninstall(ctx, plan)
	}
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil // No hook can start, and waiting would hold the namespace for ever.
	}
	return err
}

func (p *pass) uninstall(ctx context.Context, plan *plan) error {
	if err := p.reach(ctx, plan.entry, revision.PreDelete); err != nil {
		return err
	}
	if plan.entry.Stage == revision.PreDelete {
		if err := p.runHooks(ctx, plan, render.PreDelete, revision.PostDelete); err != nil {
			return err
		}
	}
	if len(hooksFor(plan.Hooks, render.PostDelete)) > 0 {
		if err := p.deleteObjects(ctx, plan); err != nil {
			return err
		}
	}
	return p.runHooks(ctx, plan, render.PostDelete, revision.Deleted)
}

// read returns a revision's content, which is shared and must not be altered.
func (p *pass) read(ctx context.Context, entry *revision.Entry) (*revision.Content, error) {
	return remember(p.contents, entry.UID(), func() (*revision.Content, error) { return p.history.Read(ctx, entry) })
}

// open makes a plan of a stored revision. It is judged each time, since allowances change and a Secret can be forged.
func (p *pass) open(ctx context.Context, entry *revision.Entry) (*plan, error) {
	stored, err := p.read(ctx, entry)
	if err != nil {
		return nil, err
	}
	plan, err := p.planOf(ctx, stored)
	if err != nil {
		return nil, err
	}
	plan.entry = entry
	return plan, nil
}

func (p *pass) planOf(ctx context.Context, content *revision.Content) (*plan, error) {
	plan := &plan{Content: *content}
	plan.CRDs, plan.Objects, plan.Hooks = copies(content.CRDs), copies(content.Objects), copies(content.Hooks)
	if err := p.checkRights(ctx, plan); err != nil {
		return nil, err
	}
	if p.Transform != nil {
		if err := p.Transform(ctx, plan.All()); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

// explainHistory gives the faults of stored revisions their outcomes.
func explainHistory(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, revision.ErrNewerFormat):
		return operator.Stall(reasonRevisionUnreadable, "%w; upgrade the operator", err)
	case errors.Is(err, revision.ErrDamaged):
		operator.RequeueAfter(ctx, recheck)
		return operator.Stall(reasonRevisionUnreadable, "%w; restore that Secret or delete it", err)
	}
	return err
}
