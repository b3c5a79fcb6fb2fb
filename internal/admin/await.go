package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
)

// A Progress is told each new thing that long work does or waits for, as a phrase.
type Progress func(string)

// A look is one observation of something awaited.
type look struct {
	done bool
	// state says what is being waited for.
	state string
	// patience, if set, says that the state is a failure, which is believed once it has lasted that long.
	patience time.Duration
	// final says that it is a failure which nothing will change.
	final bool
	// meanwhile, if set, is reported in place of a state that is likely from before the work began.
	meanwhile string
}

// await observes until the work is done, has failed, or ctx ends. Errors that may pass are waited out.
func await(ctx context.Context, progress Progress, observe func() (look, error)) error {
	const interval = 100 * time.Millisecond
	var last string
	var failingSince time.Time
	var lastPatience time.Duration
	for pause := interval; ; pause = min(pause+interval/4, 10*interval) {
		seen, err := observe()
		switch {
		case ctx.Err() != nil && !seen.done:
			if last == "" {
				return context.Cause(ctx)
			}
			return fmt.Errorf("%w; the last state was: %s", context.Cause(ctx), last)
		case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
			return err
		case err != nil:
			seen = look{state: err.Error()}
		case seen.done:
			return nil
		case seen.final:
			return errors.New(seen.state)
		}
		switch {
		case seen.patience == 0:
			failingSince = time.Time{}
		case failingSince.IsZero() || seen.patience != lastPatience:
			failingSince = time.Now()
		case time.Since(failingSince) >= seen.patience:
			return errors.New(seen.state)
		}
		if lastPatience = seen.patience; seen.state != last {
			last, pause = seen.state, interval
			progress(cmp.Or(seen.meanwhile, last))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// How long a failure must last to be believed. The manager may be a moment behind. If it cannot resolve what was just
// resolved here, it has yet to notice a change in a catalog, and at a huge one it looks only once a minute.
const (
	patience        = 3 * time.Second
	catalogPatience = 75 * time.Second
	// recheckPatience outlasts the pause after which the manager tries again what was refused.
	recheckPatience = cluster.RetryInterval * 3 / 2
)

// notSatisfiable is the reason of a resolution that has failed for what the catalogs and the cluster hold.
const notSatisfiable = "ConstraintsNotSatisfiable"

// Install carries out a plan, and returns once the operator and the dependencies that came with it have succeeded.
// If it fails after its first write, the Subscription stays, and the manager goes on trying.
func (a *Admin) Install(ctx context.Context, plan Installation, progress Progress) (Operator, error) {
	if err := a.carryOut(ctx, plan.Changes, progress); err != nil {
		return Operator{}, err
	}
	var installed Operator
	err := await(ctx, progress, func() (seen look, err error) {
		installed, seen, err = a.lookAtInstall(ctx, plan)
		return seen, err
	})
	if err != nil {
		return installed, fmt.Errorf("%s is not running: %w\nThe manager goes on trying. Follow it with 'operon status %[1]s -n %[3]s', or give up with 'operon uninstall %[1]s -n %[3]s'",
			plan.Package, err, plan.Namespace)
	}
	return installed, nil
}

func (a *Admin) lookAtInstall(ctx context.Context, plan Installation) (Operator, look, error) {
	records, err := a.records(ctx, plan.Namespace)
	if err != nil {
		return Operator{}, look{}, err
	}
	root := find(records, plan.Package, plan.Namespace)
	if root == nil {
		return Operator{}, look{state: "its Subscription has been deleted", patience: patience}, nil
	}
	var awaited []*record
	for _, release := range plan.Releases {
		if r := find(records, release.Package, plan.Namespace); r != nil && r != root {
			awaited = append(awaited, r)
		}
	}
	if plan.FromManifest {
		awaited = slices.DeleteFunc(records, func(r *record) bool { return !r.broughtBy(root) })
	}
	var h health
	seen := look{done: true}
	for _, r := range append(awaited, root) {
		if h, err = a.health(ctx, r); err != nil {
			return Operator{}, look{}, err
		}
		if r == root && plan.consentsTo(h.message) {
			h = health{message: "waiting for the manager to take over its CRDs"}
		}
		if h.ready || !seen.done && !h.failed {
			continue
		}
		if seen = (look{state: h.message}); r != root {
			seen.state = "its dependency " + r.pkg + ": " + h.message
		}
		if h.failed {
			if seen.patience = patience; !plan.FromManifest {
				seen.patience = r.patience()
			}
			break
		}
	}
	return root.operator(h), seen, nil
}

// consentsTo reports whether a message is the refusal that the plan's adoptions answer.
// A Subscription that was refused says so until the manager has carried out its plan.
func (plan Installation) consentsTo(message string) bool {
	return slices.ContainsFunc(plan.Adoptions, func(adoption installplan.Adoption) bool { return adoption.Answers(message) })
}

// patience is for a package that was just resolved here, so that a failure to resolve it may be from before.
func (r *record) patience() time.Duration {
	sub := r.subscription()
	if sub == nil {
		return patience
	}
	switch unresolved := sub.Status.GetCondition(v1alpha1.SubscriptionResolutionFailed); {
	case unresolved.Status != corev1.ConditionTrue:
		return patience
	case unresolved.Reason == notSatisfiable:
		return catalogPatience
	default:
		return resolutionPatience // The manager may have yet to read the catalog again.
	}
}
