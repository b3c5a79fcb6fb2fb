package declarative

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/internal/declarative/releases"
	"github.com/operon-dev/operon/internal/declarative/revision"
	"github.com/operon-dev/operon/operator"
)

// renewAnnotation asks, by each new value, for a render though nothing else has changed.
const renewAnnotation = "operon.dev/render"

// A wish is what an instance's spec comes to at present.
type wish struct {
	release releases.Release
	config  Config
	// inputs is a digest of all that its render is made from.
	inputs string
}

// revise stores a new revision if the newest is not what the instance asks for. An error refuses the change.
func (p *pass) revise(ctx context.Context) error {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(p.Object)
	if err != nil {
		return err
	}
	spec, err := json.Marshal(object["spec"])
	if err != nil {
		return err
	}
	last := &revision.Content{}
	if newest := p.history.Latest(revision.PreHooks); newest != nil {
		if last, err = p.read(ctx, newest); err != nil {
			return err
		}
		if last.Cause == revision.Adoption && !newest.Stage.Reached(revision.PostHooks) && bytes.Equal(last.Spec, spec) {
			return nil // Only what has been adopted can be pruned by a successor.
		}
	}
	next, err := p.decide(ctx, last, spec)
	if next == nil {
		return err
	}
	annotations := p.Object.GetAnnotations()
	next.Spec, next.Request, next.Renewal = spec, annotations[revision.RollbackAnnotation], annotations[renewAnnotation]
	next.Adopted, next.Leftovers = max(next.Adopted, last.Adopted), leftovers(last, next)
	return p.add(ctx, next)
}

// decide returns the content of the next revision, or nil if the last, which may be blank, will do.
func (p *pass) decide(ctx context.Context, last *revision.Content, spec json.RawMessage) (*revision.Content, error) {
	annotations := p.Object.GetAnnotations()
	if request := annotations[revision.RollbackAnnotation]; request != last.Request {
		if next, err := p.rollback(ctx, request, spec); next != nil || err != nil {
			return next, err
		}
	}
	want, err := p.wish(ctx)
	withdrawn := errors.Is(err, releases.ErrNotOffered) && p.Spec.Version != ""
	if err != nil && !withdrawn {
		return nil, err
	}
	if len(p.history.Entries) == 0 {
		if next, err := p.adoption(ctx, want); next != nil || err != nil {
			return next, err
		}
	}
	// Taking the annotation away asks for nothing.
	renewed := annotations[renewAnnotation] != "" && annotations[renewAnnotation] != last.Renewal
	switch {
	case withdrawn && !renewed && last.Cause != "" && last.Restores(spec):
		return nil, nil // A stored render needs no release.
	case withdrawn:
		return nil, err
	case want.inputs == last.Inputs && !renewed:
		return nil, nil
	case p.channelWentBack(last, want.release.Version):
		return nil, operator.Stall(reasonChannelWentBack, "the channel now leads to version %s, which is lower than %s; to go there, or to stay, set spec.version",
			want.release.Version, last.Version)
	}
	cause := revision.Install
	if p.history.Latest(revision.Applied) != nil || last.Cause != "" && last.Cause != revision.Install || last.Cause == "" && p.Status.Revision > 0 {
		cause = revision.Upgrade
	}
	return p.render(ctx, want, cause)
}

// channelWentBack reports whether a downgrade is none of the author's doing, as when a source is taken away.
func (p *pass) channelWentBack(last *revision.Content, version string) bool {
	var before Spec
	if json.Unmarshal(last.Spec, &before) != nil || before.Version+p.Spec.Version != "" || before.Channel != p.Spec.Channel {
		return false
	}
	from, err := semver.NewVersion(last.Version)
	return err == nil && semver.MustParse(version).LessThan(from)
}

func (p *pass) wish(ctx context.Context) (*wish, error) {
	release, err := p.store.Resolve(ctx, p.Spec.Version, p.Spec.Channel)
	switch {
	case errors.Is(err, releases.ErrNotOffered) || errors.Is(err, releases.ErrChanged):
		return nil, operator.Stall(reasonReleaseNotFound, "%w", err)
	case err != nil:
		operator.RequeueAfter(ctx, recheck)
		return nil, operator.Wait(reasonSourceUnavailable, "%w", err)
	}
	want := &wish{release: release}
	if p.Configure != nil {
		if want.config, err = p.Configure(ctx, Release(release)); err != nil {
			return nil, err
		}
	}
	if want.inputs, err = inputsOf(release, want.config, p.Spec.Patches); err != nil {
		return nil, fmt.Errorf("encode the controller's values and objects: %w", err)
	}
	return want, nil
}

// inputsOf is part of a revision's format: another digest for the same inputs would render every instance anew.
func inputsOf(release releases.Release, config Config, patches []Patch) (string, error) {
	// To omitempty, values that are empty are the same as none.
	inputs, err := json.Marshal(struct {
		Version, Digest string
		Values          map[string]any               `json:",omitempty"`
		Objects         []runtime.ApplyConfiguration `json:",omitempty"`
		Patches         []Patch                      `json:",omitempty"`
	}{release.Version, release.Digest, config.Values, config.Objects, patches})
	return fmt.Sprintf("%x", sha256.Sum256(inputs)), err
}

// rollback returns the render that a request asks for, or nil if the spec is not the one that goes with it.
func (p *pass) rollback(ctx context.Context, request string, spec json.RawMessage) (*revision.Content, error) {
	entry := p.history.Find(revision.Requested(request))
	if entry == nil {
		return nil, nil
	}
	earlier, err := p.read(ctx, entry)
	if err != nil || !earlier.Restores(spec) {
		return nil, err
	}
	next := *earlier
	next.Cause, next.From = revision.Rollback, entry.Number
	return &next, nil
}

// add tries a revision, and stores it.
func (p *pass) add(ctx context.Context, content *revision.Content) error {
	plan, err := p.planOf(ctx, content)
	if err != nil {
		return err
	}
	if err := p.try(ctx, plan); err != nil {
		return err
	}
	if err := p.history.DropStrays(ctx, p.client); err != nil {
		return err
	}
	entry, err := p.history.Add(ctx, p.client, p.nextNumber(), content)
	if errors.Is(err, revision.ErrTooLarge) {
		return operator.Stall(reasonRenderFailed, "release %s cannot be installed: %w", content.Version, err)
	} else if err != nil {
		return err
	}
	operator.Event(ctx, "Revised", "Revision %d is stored: %s, at version %s.", entry.Number, strings.ToLower(string(content.Cause)), content.Version)
	return nil
}

// nextNumber goes on counting even if the revisions have been deleted.
func (p *pass) nextNumber() int64 { return max(p.history.Highest(), p.Status.Revision) + 1 }

// leftovers names what earlier hooks may have made and the next revision does not mention. Helm leaves those too.
func leftovers(last, next *revision.Content) (left []*unstructured.Unstructured) {
	const most = 100
	mentioned := slices.Concat(next.Objects, next.Hooks)
	for _, hook := range slices.Concat(last.Leftovers, last.Hooks) {
		if len(left) < most && !runs(hook) && !holds(mentioned, hook) && !holds(left, hook) {
			left = append(left, named(hook.GetAPIVersion(), hook.GetKind(), hook.GetNamespace(), hook.GetName()))
		}
	}
	return left
}
