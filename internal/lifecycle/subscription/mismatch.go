package subscription

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/release"
)

// findMismatch notes if the operator has upgraded along with another of the namespace, and only that one has gone back.
func (p *pass) findMismatch(ctx context.Context) error {
	if p.head == nil || p.head.Outcome != release.Succeeded || p.csvOf(p.head) == nil {
		return nil
	}
	for _, pkg := range slices.Sorted(maps.Keys(p.peers)) {
		peer := release.LineOf(p.releases, pkg).Current()
		if peer == nil || peer.Cause != release.Recovery || pkg == p.sub.Spec.Package {
			continue
		}
		state, err := p.state(ctx, new(render.Summary(p.csvOf(p.head))))
		if err != nil {
			return err
		}
		lack, err := p.lackOf(ctx, state.Installed, p.head, peer)
		if lack == "" && err == nil {
			lack, err = p.lackOf(ctx, state.Installed, peer, p.head)
		}
		if err != nil {
			return err
		} else if lack != "" {
			p.mismatch = fmt.Sprintf("%s, since %s; wait for a later release of %s, or go back too: operon rollback %s -n %s", lack, peer.Why, pkg, p.sub.Spec.Package, p.sub.Namespace)
			p.lookAgain(cluster.RetryInterval)
			return nil
		}
	}
	return nil
}

// lackOf names something that one revision needs, that no operator has, and that the revision before another had.
func (p *pass) lackOf(ctx context.Context, installed []bundle.Summary, dependent, provider *release.Entry) (string, error) {
	at := slices.IndexFunc(installed, func(s bundle.Summary) bool { return s.Name == dependent.CSV })
	if at < 0 {
		return "", nil
	}
	unmet := slices.DeleteFunc(slices.Clone(installed[at].Requires), func(need bundle.Requirement) bool {
		return slices.ContainsFunc(installed, func(s bundle.Summary) bool { return need.MetBy(&s) })
	})
	if len(unmet) == 0 {
		return "", nil
	}
	former, err := release.Load(ctx, p.cluster.Live, provider.Previous)
	if errors.Is(err, release.ErrNotStored) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	for _, need := range unmet {
		if need.MetBy(new(former.Bundle.Summary())) {
			return fmt.Sprintf("%s needs %s, and runs beside %s", dependent.CSV, need, provider.CSV), nil
		}
	}
	return "", nil
}
