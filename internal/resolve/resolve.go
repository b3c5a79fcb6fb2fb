// Package resolve decides what to install. It does no I/O.
//
// It keeps OLM's rules: one release of a package, one provider of an API, every installed operator keeps what it
// depends on, and of the answers that satisfy these, the first in OLM's order of preference. Unlike OLM it answers for
// one package at a time, so a request that cannot be met blocks only itself.
package resolve

import (
	"errors"
	"slices"

	"github.com/blang/semver/v4"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/catalog"
)

// A Request is what a Subscription asks for. Only Package is needed.
type Request struct {
	Package string
	// Source and SourceNamespace name the catalog that the package comes from. With no Source, any will do.
	Source, SourceNamespace string
	// Channel is the one to follow. Empty means every channel, the default first.
	Channel string
	// StartingCSV names the first release. It has no effect once the package is installed.
	StartingCSV string
	// Version pins the package to a version, such as "1.2.3", or a range, such as "1.2.x" or ">=1.2 <2".
	Version string
	// Avoid has releases that an upgrade is not to go to. What follows one of them may be installed in its stead.
	Avoid []Avoided
	// Stored is the release that the installed one is to be exchanged for, wherever the graph leads. It needs no catalog.
	Stored *bundle.Summary
}

// An Avoided is a release that has failed, or that is refused. The catalog need not have it any more.
type Avoided struct {
	Name    string
	Version semver.Version
	// From names a release that it is known to follow, if any.
	From string
}

// A Source is a catalog under the name of its CatalogSource.
type Source struct {
	Name, Namespace string
	Priority        int
	// Catalog is nil if it cannot be read. No dependency then comes from a source that is ranked lower.
	Catalog *catalog.Catalog
}

// State is the cluster as seen from the namespace that the operator is to live in.
type State struct {
	Namespace string
	// Sources are the catalogs visible there, in any order.
	Sources []Source
	// Installed are the operators that are there or on their way, one for each package.
	// The Package of one that was applied by hand may be empty.
	Installed []bundle.Summary
	// Upgrading has the requests of those installed operators that will take an upgrade as soon as they can.
	Upgrading []Request
	// Served holds the APIs that the cluster offers by other means, which meet a requirement with nothing installed.
	// It should leave out CRDs that remain from an uninstalled operator, since nothing acts on those.
	Served map[bundle.API]bool
}

// A Step is one release to install.
type Step struct {
	*catalog.Release
	Source  Source
	Channel string
	// Replaces names the installed release that this one upgrades, if any.
	Replaces string
	// RequiredBy names the release that needs this one. It is empty for the package that was asked for.
	RequiredBy string
}

// A Result is the answer to a request.
type Result struct {
	// Steps has dependencies before those that need them, and the requested package last.
	// It is empty if the package is installed and stays as it is.
	Steps []Step
	// Along has the upgrades of other operators that this one needs, and that need it in turn.
	// They are not among the steps: each is the answer to its own request.
	Along []Step
	// HeldBack says why the most preferred release was passed over, if it was.
	HeldBack string
	// Avoided names the releases that the upgrade could have gone to, were they not among those to avoid.
	Avoided []string
	// Stranded says why the installed release stays, if its channel neither has it nor leads on from it.
	Stranded string
}

// ErrUndecided matches an error of [Resolve] that is due to a catalog which cannot be read.
var ErrUndecided = errors.New("the answer depends on a catalog that cannot be read")

type undecidedError string

func (e undecidedError) Error() string { return string(e) }
func (undecidedError) Unwrap() error   { return ErrUndecided }

// Resolve returns what to install for a request or, if its package is installed, the next hop of its upgrade.
// An upgrade that cannot be satisfied is no error: it is held back. An error says in a sentence what cannot be met.
func Resolve(request Request, state State) (Result, error) { return newSearch(state).answer(request) }

func (s *search) answer(request Request) (Result, error) {
	current := s.current(request.Package)
	candidates, avoided, err := rootCandidates(request, s.Sources, current)
	if err != nil {
		return Result{}, err
	}
	if current != nil && len(candidates)+len(avoided) == 0 {
		return Result{Stranded: stranded(request, s.Sources, current)}, nil
	} else if current != nil {
		s.noteAwaited(candidates)
	}
	var heldBack string
	for _, candidate := range candidates {
		result, failed := s.attempt([]Step{candidate})
		if err := s.limit(request.Package); err != nil {
			return Result{}, err
		}
		if failed == nil {
			result.HeldBack, result.Avoided = heldBack, avoided
			return result, nil
		}
		if heldBack == "" || s.undecided {
			heldBack = failed.reason
		}
		if s.undecided || slices.ContainsFunc(candidate.Requires, func(r bundle.Requirement) bool { return s.fault(r) != "" }) {
			break // it may well be satisfiable, so an older release would be the wrong answer
		}
	}
	if current == nil && s.undecided {
		return Result{}, undecidedError(heldBack)
	} else if current == nil {
		return Result{}, errors.New(heldBack)
	}
	return Result{HeldBack: heldBack, Avoided: avoided}, nil
}
