package installplan

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/release"
)

// A latecomers controller creates the objects that a plan went without, once the cluster serves their kinds.
// A new plan would need approval again, and would grant again what has been revoked.
//
// Its requests name a namespace and the ID of a release.
type latecomers struct{ cluster *cluster.Cluster }

func registerLatecomers(mgr manager.Manager, c *cluster.Cluster) error {
	waiting := func(entries []release.Entry, concerned func(bundle.API) bool) (requests []reconcile.Request) {
		for _, entry := range entries {
			if entry.Receipt != nil && slices.ContainsFunc(entry.Receipt.Unserved, concerned) {
				requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKey{Namespace: entry.Namespace, Name: entry.ID}})
			}
		}
		return requests
	}
	return builder.ControllerManagedBy(mgr).Named("latecomers").
		Watches(cluster.Metadata(cluster.SecretKind), handler.EnqueueRequestsFromMapFunc(func(_ context.Context, secret client.Object) []reconcile.Request {
			entry, _ := release.EntryOf(secret)
			return waiting([]release.Entry{entry}, func(bundle.API) bool { return true })
		})).
		Watches(cluster.Metadata(cluster.CRDKind), handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, crd client.Object) []reconcile.Request {
			if _, group, _ := strings.Cut(crd.GetName(), "."); !render.AddOnGroup(group) {
				return nil
			}
			entries, err := release.List(ctx, c, "")
			if err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "Cannot tell which releases wait for a CRD", "crd", crd.GetName())
			}
			return waiting(entries, func(api bundle.API) bool { return crdName(api) == crd.GetName() })
		})).
		WithOptions(cluster.ControllerOptions()).
		Complete(&latecomers{cluster: c})
}

// crdName is right for each add-on kind that a bundle may hold.
func crdName(api bundle.API) string {
	resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind(api))
	return resource.GroupResource().String()
}

func (l *latecomers) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	entries, err := release.List(ctx, l.cluster, request.Namespace)
	at := slices.IndexFunc(entries, func(entry release.Entry) bool { return entry.ID == request.Name && entry.Receipt != nil })
	if err != nil || at < 0 {
		return reconcile.Result{}, err
	}
	var arrived bool
	var again time.Duration
	for _, api := range entries[at].Receipt.Unserved {
		crd := cluster.Metadata(cluster.CRDKind)
		if l.cluster.Get(ctx, client.ObjectKey{Name: crdName(api)}, crd) != nil {
			continue // its event will come
		}
		served, err := serves(ctx, l.cluster, api)
		if err != nil {
			return reconcile.Result{}, err
		}
		// Discovery follows a CRD with no event of its own.
		arrived, again = arrived || served, min(time.Since(crd.CreationTimestamp.Time)/4+100*time.Millisecond, maxRest)
	}
	if !arrived {
		return reconcile.Result{RequeueAfter: again}, nil
	}
	if err = l.complete(ctx, entries[at]); cluster.Refused(err) {
		return reconcile.Result{RequeueAfter: again}, nil
	}
	return cluster.Retry(0, err)
}

// complete creates what an installed release lacks, under the same checks as its plan.
func (l *latecomers) complete(ctx context.Context, entry release.Entry) error {
	stored, err := release.Load(ctx, l.cluster.Live, entry.ID)
	if err != nil {
		return err
	}
	group, err := cluster.GroupIn(ctx, l.cluster.Live, entry.Namespace)
	if err != nil {
		return err
	}
	in, err := newInstall(l.cluster, stored, entry.ID, group)
	if err != nil {
		return err
	}
	defer l.cluster.Lock(in.csv)()
	if current, err := l.isCurrent(ctx, in.csv, entry); err != nil || !current {
		return err
	}
	// The ClusterServiceVersion is among the steps for its UID, which the others name as their owner's.
	in.steps = slices.DeleteFunc(in.steps, func(s *step) bool {
		if s.borrowed = s.desired.GetKind() == v1alpha1.ClusterServiceVersionKind; s.borrowed {
			s.live = s.desired.DeepCopy()
			s.live.SetUID(entry.Receipt.CSV)
		}
		return !s.borrowed && !slices.Contains(entry.Receipt.Unserved, s.api())
	})
	outcome := in.omitUnserved(ctx)
	if outcome == nil {
		in.checked = slices.Clone(in.steps)
		outcome = in.checkSteps(ctx, nil)
	}
	if outcome == nil {
		outcome = in.create(ctx)
	}
	if err := l.report(ctx, entry, in, outcome); err != nil || outcome != nil {
		return errors.Join(outcome, err)
	}
	receipt := *entry.Receipt
	receipt.Unserved = in.unserved()
	return release.Acknowledge(ctx, l.cluster, entry.ID, receipt)
}

// isCurrent reports whether a release is the one that its package runs, and is neither leaving nor being replaced.
func (l *latecomers) isCurrent(ctx context.Context, csv *v1alpha1.ClusterServiceVersion, entry release.Entry) (bool, error) {
	csvs, err := cluster.ListMetadata(ctx, l.cluster.Live, csv.GroupVersionKind(), client.InNamespace(csv.Namespace),
		client.HasLabels{olm.PackageLabel(olm.PackageOf(csv), csv.Namespace)})
	if err != nil {
		return false, err
	}
	if len(csvs) > 1 {
		return false, refuse("an upgrade is under way")
	}
	return len(csvs) == 1 && csvs[0].UID == entry.Receipt.CSV && csvs[0].DeletionTimestamp == nil && csvs[0].Annotations[olm.ReleaseAnnotation] == entry.ID, nil
}

// report brings the release's plan, if that still exists, up to date on the steps that it went without.
func (l *latecomers) report(ctx context.Context, entry release.Entry, in *install, outcome error) error {
	var plan v1alpha1.InstallPlan
	if err := l.cluster.Live.Get(ctx, client.ObjectKey{Namespace: entry.Namespace, Name: entry.Plan}, &plan); err != nil {
		return client.IgnoreNotFound(err)
	}
	if plan.Status.Phase != v1alpha1.InstallPlanPhaseComplete {
		return refuse("InstallPlan %s has yet to finish", plan.Name)
	}
	status := plan.Status.DeepCopy()
	var sentences []string
	if outcome != nil {
		sentences = append(sentences, "cannot add the objects whose kind is served now: "+outcome.Error())
	}
	// What was rejected earlier is not tried again, so what the message says of it stays.
	var rejections string
	if at := strings.Index(status.Message, in.rejectionStem()); at >= 0 {
		rejections = status.Message[at:]
	}
	sentences = append(append(sentences, slices.DeleteFunc(in.omissions(), func(s string) bool { return strings.Contains(rejections, s) })...), rejections)
	status.Message = cluster.Clip(strings.TrimSuffix(strings.Join(sentences, "; "), "; "))
	for _, listed := range status.Plan {
		for _, s := range in.steps {
			if outcome == nil && !s.borrowed && s.desired.GetKind() == listed.Resource.Kind && s.desired.GetName() == listed.Resource.Name {
				listed.Status = s.status
			}
		}
	}
	return writeStatus(ctx, l.cluster, &plan, *status)
}
