package csv

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/require"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

const (
	// planPatience is how long a ClusterServiceVersion waits for its plan in silence. Most plans need less.
	planPatience = 3 * time.Second
	// unwatchedInterval is how often permissions that others have granted are checked again.
	unwatchedInterval = time.Minute
)

// An excerpt is the little that is needed of a stored release on every pass.
type excerpt struct {
	id, pkg string
	claims  claims
	// source is the CatalogSource that it came from.
	source client.ObjectKey
	// services are those among the bundle's objects.
	services []*unstructured.Unstructured
	bindings []require.Binding
	// served has the versions of each of the bundle's CRDs.
	served map[string][]string
}

// claims are the parts of a spec that take effect outside its namespace.
type claims struct {
	Webhooks    []v1alpha1.WebhookDescription
	APIServices []v1alpha1.APIServiceDescription
}

func claimsOf(csv *v1alpha1.ClusterServiceVersion) claims {
	var c claims
	for _, webhook := range csv.Spec.WebhookDefinitions {
		webhook.ContainerPort = cmp.Or(webhook.ContainerPort, render.DefaultPort) // as the API server fills it in
		c.Webhooks = append(c.Webhooks, webhook)
	}
	for _, api := range csv.Spec.APIServiceDefinitions.Owned {
		c.APIServices = append(c.APIServices, v1alpha1.APIServiceDescription{Group: api.Group, Version: api.Version, DeploymentName: api.DeploymentName})
	}
	return c
}

// findRelease tells a ClusterServiceVersion that a plan has installed from one that it is still installing,
// and from one that was applied by hand.
func (p *pass) findRelease(ctx context.Context) (v *verdict, err error) {
	if why := olm.Unreadable(p.csv); why != "" {
		return nil, cluster.Refuse(v1alpha1.CSVReasonInvalidStrategy, "its spec cannot be read: %s", why)
	}
	if _, copied := p.csv.Labels[v1alpha1.CopiedLabelKey]; copied {
		return &verdict{}, nil // OLM's notice of an operator elsewhere, and no operator
	}
	id := p.csv.Annotations[olm.ReleaseAnnotation]
	named := func(entry release.Entry) bool { return entry.ID == id }
	for _, reader := range []client.Reader{p.cluster, p.cluster.Live} {
		if p.releases, err = release.List(ctx, reader, p.csv.Namespace); err != nil {
			return nil, err
		}
		if entry := release.Installed(p.releases, p.csv); entry != nil {
			return nil, p.readExcerpt(ctx, entry)
		}
		if at := slices.IndexFunc(p.releases, named); at >= 0 {
			// Its plan may have been given up.
			if v, err := p.yield(ctx); v != nil || err != nil {
				return v, err
			}
			return p.awaitPlan(p.releases[at].Plan), nil
		} else if id == "" {
			break
		}
	}
	return nil, nil
}

func (p *pass) awaitPlan(plan string) *verdict {
	if time.Since(p.csv.CreationTimestamp.Time) < planPatience {
		p.lookAgain(planPatience)
		return &verdict{}
	}
	return &verdict{v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsUnknown, fmt.Sprintf("waiting for InstallPlan %s to create the rest of this release", plan)}
}

func (p *pass) readExcerpt(ctx context.Context, entry *release.Entry) error {
	key := client.ObjectKeyFromObject(p.csv)
	known, _ := p.excerpts.Load(key)
	if e, is := known.(*excerpt); is && e.id == entry.ID {
		p.installed = e
		return nil
	}
	stored, err := release.Load(ctx, p.cluster.Live, entry.ID)
	if err != nil {
		return err
	}
	objects, err := render.Install(stored.Bundle, olm.Group{Namespace: p.csv.Namespace, Targets: entry.Receipt.Targets}, stored.Replaces)
	if err != nil {
		return err
	}
	p.installed = &excerpt{id: entry.ID, pkg: stored.Bundle.Package, claims: claimsOf(stored.Bundle.CSV), bindings: require.BindingsOf(objects)}
	p.installed.source, p.installed.served = client.ObjectKey(stored.Source), map[string][]string{}
	for _, object := range objects {
		switch object.GetKind() {
		case bundle.CRDKind:
			p.installed.served[object.GetName()] = servedBy(object)
		case "Service":
			owners := object.GetOwnerReferences()
			owners[0].UID = p.csv.UID
			object.SetOwnerReferences(owners)
			p.installed.services = append(p.installed.services, object)
		}
	}
	p.excerpts.Store(key, p.installed)
	return nil
}

// joinGroup makes the ClusterServiceVersion a member of its namespace's OperatorGroup, and takes up its
// Subscription's configuration.
func (p *pass) joinGroup(ctx context.Context) (v *verdict, err error) {
	if p.group, err = cluster.GroupIn(ctx, p.cluster, p.csv.Namespace); cluster.Refused(err) {
		p.group, err = cluster.GroupIn(ctx, p.cluster.Live, p.csv.Namespace)
	}
	if err != nil {
		return nil, err
	}
	acting, err := p.cluster.For(p.group)
	if err != nil {
		return nil, err
	}
	p.cluster = acting
	if err := p.group.Admits(p.csv); err != nil {
		return nil, cluster.Refuse(v1alpha1.CSVReasonUnsupportedOperatorGroup, "%v%s", err, p.keptGrants())
	}
	config, err := p.findConfig(ctx)
	if err != nil {
		return nil, err
	}
	return nil, p.cluster.Unbound().EditMetadata(ctx, p.csv, func(m *metav1.ObjectMeta) {
		m.Annotations = labels.Merge(m.Annotations, p.group.Annotations())
		delete(m.Annotations, olm.ConfigAnnotation)
		if config != "" {
			m.Annotations[olm.ConfigAnnotation] = config
		}
		if p.installed == nil {
			return
		}
		m.Annotations[olm.PackageAnnotation] = p.installed.pkg
		metav1.SetMetaDataLabel(m, olm.PackageLabel(p.installed.pkg, m.Namespace), "")
		addFinalizer(m)
	})
}

// findConfig sets the configuration, and returns it as JSON. With no Subscription the last one's stays,
// so that deleting and recreating a Subscription restarts nothing.
func (p *pass) findConfig(ctx context.Context) (string, error) {
	subscriptions, err := cluster.Subscriptions(ctx, p.cluster, p.csv.Namespace)
	if err != nil {
		return "", err
	}
	if sub := subscriptions[olm.PackageOf(p.csv)]; sub != nil && p.installed != nil {
		if p.subscription, p.config = sub, sub.Spec.Config; p.config == nil {
			return "", nil
		}
		text, err := json.Marshal(p.config)
		return string(text), err
	}
	text := p.csv.Annotations[olm.ConfigAnnotation]
	if err := json.Unmarshal([]byte(cmp.Or(text, "null")), &p.config); err != nil {
		return "", cluster.Refuse(v1alpha1.CSVReasonInvalidStrategy, "its annotation %s is damaged, so remove it: %v", olm.ConfigAnnotation, err)
	}
	return text, nil
}

// checkClaims refuses what would reach further beyond the namespace than its plan allowed, or into another operator's APIs.
func (p *pass) checkClaims(ctx context.Context) (*verdict, error) {
	if p.installed != nil && !equality.Semantic.DeepEqual(claimsOf(p.csv), p.installed.claims) {
		return nil, cluster.Refuse(v1alpha1.CSVReasonInvalidWebhookDescription,
			"its webhooks or APIServices differ from those that its InstallPlan installed, and they act beyond this namespace: undo the edit, or delete it so that its Subscription installs it again")
	}
	if err := render.Validate(p.csv); err != nil {
		return nil, cluster.Refuse(v1alpha1.CSVReasonInvalidStrategy, "%v", err)
	}
	if err := p.group.MayProvide(render.Summary(p.csv).Provides); err != nil {
		return nil, err
	}
	others, err := p.cluster.Operators(ctx)
	if err != nil {
		return nil, err
	}
	// Of two that were installed at the same moment, the older goes on.
	if at := slices.IndexFunc(others, func(o cluster.Operator) bool { return o.CSV.UID == p.csv.UID }); at >= 0 {
		others = others[:at]
	}
	return nil, require.SoleProvider(p.csv, p.group.Group, others)
}

func (p *pass) checkRequirements(ctx context.Context) (*verdict, error) {
	var bindings []require.Binding
	if p.installed != nil {
		bindings = p.installed.bindings
	}
	report, err := p.requirements.Check(ctx, p.csv, p.group.Group, bindings...)
	if err != nil {
		return nil, err
	}
	p.status.RequirementStatus = report.Statuses
	if unmet := report.Unmet(); unmet != "" {
		p.lookAgain(p.pollInterval())
		return &verdict{v1alpha1.CSVPhasePending, v1alpha1.CSVReasonRequirementsNotMet, unmet + p.remedy(report)}, nil
	}
	if report.Unwatched {
		p.lookAgain(unwatchedInterval)
	}
	return nil, nil
}

func (p *pass) hasSucceeded() bool {
	return slices.ContainsFunc(p.status.Conditions, func(c v1alpha1.ClusterServiceVersionCondition) bool {
		return c.Phase == v1alpha1.CSVPhaseSucceeded
	})
}

// pollInterval is for what the manager does not watch. It grows with the time spent in the present phase.
func (p *pass) pollInterval() time.Duration {
	return min(max(time.Second, p.timeInPhase()/4), cluster.RetryInterval)
}

func (p *pass) timeInPhase() time.Duration {
	if p.status.LastTransitionTime == nil {
		return 0
	}
	return time.Since(p.status.LastTransitionTime.Time)
}
