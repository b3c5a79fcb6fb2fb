package admin

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/phrase"
	"github.com/operon-dev/operon/internal/preflight"
	"github.com/operon-dev/operon/internal/resolve"
)

// An InstallRequest asks for a package. All else is optional.
type InstallRequest struct {
	Package string
	// Namespace defaults to that of global operators.
	Namespace        string
	Catalog, Channel string
	// Version pins the operator to a version or a range.
	Version string
	// Watch names the namespaces that the operator is to serve, or is [WatchAll].
	Watch []string
	// Adopt takes over those of the package's CRDs that are somebody else's.
	Adopt bool
	// Accept holds the IDs of findings that are not to refuse it, such as those about objects that an earlier install has left.
	Accept []string
}

// WatchAll in [InstallRequest.Watch] stands for all namespaces.
const WatchAll = "*"

// An Installation is the plan of an install. It has no Changes and no Releases if the package is installed already.
type Installation struct {
	Package   string   `json:"package"`
	Namespace string   `json:"namespace"`
	Changes   []Change `json:"changes"`
	// Releases are what the manager will install, dependencies first.
	Releases []Release `json:"releases"`
	// FromManifest is set if the bundles could not be read. Releases then has the package alone, with no objects or permissions.
	FromManifest bool `json:"fromManifest,omitempty"`
	// Adoptions are the CRDs that it takes from others.
	Adoptions []installplan.Adoption `json:"adoptions,omitempty"`
	Warnings  []string               `json:"warnings,omitempty"`

	// subscription is the package's, as it will be.
	subscription *v1alpha1.Subscription
	accepted     []string
}

// A Release is one bundle of an [Installation].
type Release struct {
	Package     string                 `json:"package"`
	Version     string                 `json:"version"`
	CSV         string                 `json:"csv"`
	Catalog     string                 `json:"catalog"`
	Channel     string                 `json:"channel"`
	RequiredBy  string                 `json:"requiredBy,omitempty"`
	Objects     []Ref                  `json:"objects"`
	Permissions []preflight.Permission `json:"permissions"`
	// Findings are about its CRDs that are there already, and their objects.
	Findings []preflight.Finding `json:"findings,omitempty"`

	bundle *bundle.Bundle
}

// String says what the release is and where it comes from.
func (r Release) String() string {
	text := fmt.Sprintf("%s %s from catalog %s, channel %s", r.Package, r.Version, r.Catalog, r.Channel)
	if r.RequiredBy != "" {
		text += ", which " + r.RequiredBy + " needs"
	}
	return text
}

// PlanInstall checks all that can be checked before an install, and changes nothing.
// With an error it still returns the warnings, which may explain it.
func (a *Admin) PlanInstall(ctx context.Context, request InstallRequest) (Installation, error) {
	plan := Installation{Package: request.Package, Namespace: cmp.Or(request.Namespace, olm.OperatorsNamespace), Changes: []Change{}, Releases: []Release{}}
	plan.accepted = preflight.SplitIDs(strings.Join(request.Accept, ","))
	s, err := a.survey(ctx, plan.Namespace)
	if err != nil {
		return plan, err
	}
	plan.Warnings = s.warnings
	if err := a.checkTargets(ctx, s, request.Watch); err != nil {
		return plan, err
	}
	if err := a.decideAnyhow(ctx, &plan, request, s); err != nil {
		return plan, err
	}
	if err := a.rehearse(ctx, plan.Changes); err != nil || plan.FromManifest {
		return plan, s.explain(err)
	}
	return plan, a.foresee(ctx, &plan)
}

// decide fills in the plan. It reads bundles, but nothing of the cluster beyond the site.
func (plan *Installation) decide(ctx context.Context, request InstallRequest, s *site) error {
	if err := s.watch(request.Watch, request.Package); err != nil {
		return err
	}
	existing := cmp.Or(find(s.records, request.Package, s.namespace), &record{})
	wanted := resolve.Request{Package: request.Package, Source: request.Catalog, Channel: request.Channel, Version: request.Version}
	if csv := existing.csv(); csv != nil {
		return plan.keep(wanted, existing, s)
	}
	if sub := existing.subscription(); sub != nil {
		wanted = inherit(wanted, sub)
	}
	result, group, err := s.place(ctx, wanted)
	if err != nil {
		return err
	}
	if result.HeldBack != "" {
		plan.Warnings = append(plan.Warnings, "not installing the newest release: "+result.HeldBack)
	}
	for _, step := range result.Steps {
		if err := plan.addRelease(ctx, step, olm.GroupOf(group)); err != nil {
			return err
		}
	}
	plan.Changes = append(plan.Changes, s.prepare(group)...)
	var adopted []string
	for _, object := range plan.Releases[len(plan.Releases)-1].Objects {
		if request.Adopt && object.Kind == bundle.CRDKind {
			adopted = append(adopted, object.Name)
		}
	}
	return plan.subscribe(existing.subscription(), result.Steps[len(result.Steps)-1], wanted.Version, adopted, s)
}

// inherit fills what a request leaves open from the Subscription that is there, so that repeating changes nothing.
func inherit(wanted resolve.Request, sub *v1alpha1.Subscription) resolve.Request {
	if wanted.Source == "" || wanted.Source == sub.Spec.CatalogSource {
		wanted.Source, wanted.SourceNamespace = sub.Spec.CatalogSource, sub.Spec.CatalogSourceNamespace
	}
	wanted.Channel = cmp.Or(wanted.Channel, sub.Spec.Channel)
	wanted.Version = cmp.Or(wanted.Version, sub.Annotations[olm.VersionAnnotation])
	return wanted
}

// keep plans for a package that is installed. An install never moves a running operator.
func (plan *Installation) keep(wanted resolve.Request, existing *record, s *site) error {
	csv, sub := existing.csv(), existing.subscription()
	if csv.DeletionTimestamp != nil {
		return fmt.Errorf("%s is still being removed from namespace %s; try again once 'operon list' no longer shows it", wanted.Package, s.namespace)
	}
	if sub == nil {
		// The new Subscription adopts the release, which the catalog must therefore have.
		wanted.StartingCSV = csv.Name
		group, _ := groupOf(csv)
		result, err := resolve.Resolve(wanted, s.stateFor(wanted.Package, group))
		if err != nil {
			return fmt.Errorf("%s is installed with no Subscription, and cannot be given this one: %w; uninstall it first", csv.Name, err)
		}
		return plan.subscribe(nil, result.Steps[len(result.Steps)-1], wanted.Version, nil, s)
	}
	if reflect.DeepEqual(inherit(wanted, sub), inherit(resolve.Request{Package: wanted.Package}, sub)) {
		return nil
	}
	pin := "not pinned"
	if version := sub.Annotations[olm.VersionAnnotation]; version != "" {
		pin = "pinned to " + version
	}
	return fmt.Errorf("%s %s is already installed in namespace %s (catalog %s, channel %s, %s); %s",
		wanted.Package, csv.Spec.Version, s.namespace, sub.Spec.CatalogSource, cmp.Or(sub.Spec.Channel, "any"), pin, adviceToMove(wanted, sub))
}

// adviceToMove says how an installed operator comes to be as an install asks.
func adviceToMove(wanted resolve.Request, sub *v1alpha1.Subscription) string {
	if wanted.Source != "" && wanted.Source != sub.Spec.CatalogSource {
		return "to take it from another catalog, uninstall it first, which keeps its data, or change spec.source of the Subscription " + sub.Name
	}
	command := fmt.Sprintf("operon upgrade %s -n %s", wanted.Package, sub.Namespace)
	if wanted.Channel != "" {
		command += " --channel " + wanted.Channel
	}
	if resolve.Exact(wanted.Version) {
		command += " --version " + wanted.Version
	} else if wanted.Version != "" {
		command += " --version " + strconv.Quote(wanted.Version)
	}
	return "to move it, run: " + command
}

// warnOf adds the first few warnings about a release. A problem of its package may be a newer release that is malformed.
func (plan *Installation) warnOf(step resolve.Step, b *bundle.Bundle) {
	const shown = 3
	warnings := slices.Clone(b.Warnings)
	for _, problem := range problemsOf(step.Source.Catalog.Problems(), step.Package) {
		if !slices.Contains(warnings, problem.Message) {
			warnings = append(warnings, problem.Message)
		}
	}
	if extra := len(warnings) - shown; extra > 0 {
		warnings = append(warnings[:shown], fmt.Sprintf("%s has %s, which 'operon status' shows", step.Package, phrase.Count(extra, "more problem")))
	}
	for _, warning := range warnings {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("catalog %s: %s", step.Source.Name, warning))
	}
}

// warnOfDeprecations takes the catalog's messages on a step's package and channel, and on a release.
func (plan *Installation) warnOfDeprecations(step resolve.Step, ofPackage, ofChannel, release, ofRelease string) {
	warn := func(what, message string) {
		if message != "" {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is deprecated: %s", what, strings.TrimSpace(message)))
		}
	}
	warn("the package "+step.Package, ofPackage)
	warn(fmt.Sprintf("the channel %s of %s", step.Channel, step.Package), ofChannel)
	warn("the release "+release, ofRelease)
}

func (plan *Installation) warnOfRelease(step resolve.Step, b *bundle.Bundle) {
	plan.warnOf(step, b)
	pkg := step.Source.Catalog.Package(step.Package)
	plan.warnOfDeprecations(step, pkg.Deprecation, cmp.Or(pkg.Channel(step.Channel), &catalog.Channel{}).Deprecation, step.Name, step.Deprecation)
}

func (plan *Installation) addRelease(ctx context.Context, step resolve.Step, group olm.Group) error {
	b, err := step.Source.Catalog.Load(ctx, step.Release)
	if err != nil {
		return err
	}
	plan.warnOfRelease(step, b)
	objects, err := render.Install(b, group, "")
	if err != nil {
		return err
	}
	release := Release{
		Package: step.Package, Version: step.Version.String(), CSV: step.Name,
		Catalog: step.Source.Name, Channel: step.Channel, RequiredBy: step.RequiredBy,
		Permissions: preflight.Permissions(objects), bundle: b,
	}
	for _, object := range objects {
		release.Objects = append(release.Objects, refOf(object))
	}
	for _, deployment := range b.CSV.Spec.InstallStrategy.StrategySpec.DeploymentSpecs {
		release.Objects = append(release.Objects, Ref{"Deployment", group.Namespace, deployment.Name})
	}
	plan.Releases = append(plan.Releases, release)
	return nil
}

// subscribe adds the change, if one is needed, that makes the package's Subscription ask for root.
// It names the CRDs that may be adopted, so that the consent covers none that a later release brings.
func (plan *Installation) subscribe(existing *v1alpha1.Subscription, root resolve.Step, pin string, adopted []string, s *site) error {
	sub := existing.DeepCopy()
	if existing == nil {
		if err := s.checkSubscriptionName(root.Package); err != nil {
			return err
		}
		sub = &v1alpha1.Subscription{
			ObjectMeta: metav1.ObjectMeta{Name: root.Package, Namespace: s.namespace},
			Spec:       &v1alpha1.SubscriptionSpec{Package: root.Package, InstallPlanApproval: v1alpha1.ApprovalAutomatic},
		}
	}
	sub.Spec.CatalogSource, sub.Spec.CatalogSourceNamespace, sub.Spec.Channel = root.Source.Name, root.Source.Namespace, root.Channel
	// The manager may not have noticed a bundle that was just added. This way it installs the release that was checked.
	// An exact pin does so too, and can then be moved in a manifest with nothing to contradict it.
	if sub.Spec.StartingCSV = root.Name; resolve.Exact(pin) {
		sub.Spec.StartingCSV = ""
	}
	if pin != "" {
		metav1.SetMetaDataAnnotation(&sub.ObjectMeta, olm.VersionAnnotation, pin)
	}
	if len(adopted) > 0 {
		metav1.SetMetaDataAnnotation(&sub.ObjectMeta, olm.AdoptAnnotation, strings.Join(adopted, ","))
	}
	accept(sub, plan.accepted)
	plan.subscription = sub
	if existing == nil {
		plan.Changes = append(plan.Changes, changeOf(create, sub))
	} else if !equality.Semantic.DeepEqual(sub, existing) {
		plan.Changes = append(plan.Changes, updateOf(existing, sub))
	}
	return nil
}

func (s *site) checkSubscriptionName(pkg string) error {
	if faults := validation.IsDNS1123Subdomain(pkg); len(faults) > 0 {
		return fmt.Errorf("a Subscription cannot be named after the package %q: %s", pkg, strings.Join(faults, "; "))
	}
	for _, r := range s.records {
		if r.namespace == s.namespace && slices.ContainsFunc(r.subscriptions, func(sub *v1alpha1.Subscription) bool { return sub.Name == pkg }) {
			return fmt.Errorf("the Subscription %s/%s exists and is for another package, %s; rename it, or choose another namespace with -n", s.namespace, pkg, r.pkg)
		}
	}
	return nil
}
