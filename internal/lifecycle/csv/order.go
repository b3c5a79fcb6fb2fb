package csv

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// A neighbour is an operator that another could depend on.
type neighbour struct {
	bundle.Summary
	running bool
}

// awaitDependencies holds back an operator's first Pods until the operators that it depends on run.
// One that has a Deployment already is never held, so a dependency that fails later stops nothing.
func (p *pass) awaitDependencies(ctx context.Context) (*verdict, error) {
	if !p.ordered {
		return nil, nil
	}
	for _, described := range p.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		err := p.cluster.Get(ctx, client.ObjectKey{Namespace: p.csv.Namespace, Name: described.Name}, &appsv1.Deployment{})
		if err == nil || client.IgnoreNotFound(err) != nil {
			return nil, err
		}
	}
	operators, err := p.cluster.Operators(ctx)
	if err != nil {
		return nil, err
	}
	self := render.Summary(p.csv)
	var others []neighbour
	for _, operator := range operators {
		if operator.CSV.UID != p.csv.UID && operator.Group.Serves(p.group.Group) {
			others = append(others, neighbour{render.Summary(operator.CSV), operator.CSV.Status.Phase == v1alpha1.CSVPhaseSucceeded})
		}
	}
	// The cache may lack the Subscriptions that this operator's plan has just made.
	subscriptions, err := cluster.Subscriptions(ctx, p.cluster.Live, p.csv.Namespace)
	if err != nil {
		return nil, err
	}
	entry := release.Installed(p.releases, p.csv)
	for _, pkg := range slices.Sorted(maps.Keys(subscriptions)) {
		if entry != nil && subscriptions[pkg].Annotations[olm.GeneratedByAnnotation] == entry.Plan {
			self.Requires = append(self.Requires, bundle.Requirement{Package: pkg})
		}
		if pkg != self.Package && !slices.ContainsFunc(others, func(n neighbour) bool { return n.Package == pkg }) {
			others = append(others, neighbour{Summary: bundle.Summary{Name: pkg, Package: pkg}})
		}
	}
	awaited := firstAwaited(self, others)
	if awaited == "" {
		return nil, nil
	}
	p.lookAgain(p.pollInterval())
	return &verdict{v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet, fmt.Sprintf("waiting for %s, which it depends on, to run", awaited)}, nil
}

// firstAwaited names a dependency that has yet to run, or returns "". Operators that depend on each other start together.
func firstAwaited(self bundle.Summary, others []neighbour) string {
	for _, need := range self.Requires {
		providers := slices.DeleteFunc(slices.Clone(others), func(n neighbour) bool { return !provides(n.Summary, need) })
		if len(providers) > 0 && !provides(self, need) && !slices.ContainsFunc(providers, func(n neighbour) bool {
			return n.running || dependsOn(n.Summary, self, others, map[string]bool{})
		}) {
			return providers[0].Name
		}
	}
	return ""
}

// provides takes a package at any version: which one fits was settled by resolution.
func provides(s bundle.Summary, need bundle.Requirement) bool {
	need.Range = ""
	return need.MetBy(&s)
}

func dependsOn(from, to bundle.Summary, others []neighbour, visited map[string]bool) bool {
	if visited[from.Name] {
		return false
	}
	visited[from.Name] = true
	return slices.ContainsFunc(from.Requires, func(need bundle.Requirement) bool {
		return provides(to, need) || slices.ContainsFunc(others, func(n neighbour) bool {
			return provides(n.Summary, need) && dependsOn(n.Summary, to, others, visited)
		})
	})
}
