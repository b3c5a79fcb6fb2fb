package csv

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// deploy brings the workload up to date, and puts back what is missing of it.
func (p *pass) deploy(ctx context.Context) (*verdict, error) {
	err := p.writeWorkload(ctx)
	switch {
	case errors.Is(err, errRecreating):
		return &verdict{v1alpha1.CSVPhaseInstalling, v1alpha1.CSVReasonWaiting, err.Error()}, nil
	case apierrors.IsForbidden(err) && p.group.Account != "":
		p.lookAgain(p.pollInterval())
		return nil, cluster.Refuse(v1alpha1.CSVReasonComponentFailed, "OperatorGroup %s limits installs to the rights of service account %s: %v", p.group.Name, p.group.Account, err)
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err):
		return nil, cluster.Refuse(v1alpha1.CSVReasonComponentFailed, "%v", err)
	}
	return nil, err
}

func (p *pass) writeWorkload(ctx context.Context) error {
	certificates, err := p.certificates(ctx)
	if err != nil {
		return err
	}
	rewrite, err := sources.Rewriter(ctx, p.settings, p.origin())
	if err != nil {
		return err
	}
	canSleep, err := p.requirements.CanSleep(ctx)
	if err != nil {
		return err
	}
	workload, err := p.renderWorkload(ctx, render.Settings{Group: p.group.Group, Config: p.config, Certificates: certificates, Rewrite: rewrite, CanSleep: canSleep})
	if err != nil {
		return err
	}
	if err := p.keepWebhookNames(ctx, workload.Objects); err != nil {
		return err
	}
	if err := p.restoreServices(ctx); err != nil {
		return err
	}
	if err := p.providePullSecrets(ctx, workload.Objects); err != nil {
		return err
	}
	if err := p.handOver(ctx, workload); err != nil {
		return err
	}
	if p.installed == nil {
		if err := p.dropRegistrations(ctx, workload); err != nil {
			return err
		}
	}
	p.deployed = p.pending == ""
	return p.dropDeployments(ctx, workload.Objects)
}

// renderWorkload gives no sleep to a Deployment that is up to date without one. That alone is not worth a restart,
// which would come with an upgrade of Kubernetes or of the manager.
func (p *pass) renderWorkload(ctx context.Context, settings render.Settings) (render.Workload, error) {
	workload, err := render.WorkloadOf(p.csv, settings)
	if err != nil || !settings.CanSleep || len(workload.Conversions) == 0 {
		return workload, err
	}
	settings.CanSleep = false
	sleepless, err := render.WorkloadOf(p.csv, settings)
	for i, object := range sleepless.Objects {
		if object.GetKind() != "Deployment" {
			continue
		}
		if cached, err := p.cached(ctx, object); client.IgnoreNotFound(err) != nil {
			return workload, err
		} else if err == nil && cluster.UpToDate(cached, object) {
			workload.Objects[i] = object
		}
	}
	return workload, err
}

// handOver writes the workload, in an order that leaves no caller without an answer while it replaces another.
func (p *pass) handOver(ctx context.Context, workload render.Workload) error {
	for _, object := range workload.Objects {
		waits, err := p.mustWait(ctx, workload, object)
		if err == nil && !waits {
			err = p.ensure(ctx, object)
		}
		if err != nil {
			return err
		}
	}
	if err := p.dropRetired(ctx, workload); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(workload.Conversions)) {
		if err := p.startConversion(ctx, workload, name); err != nil {
			return err
		}
	}
	return p.dropFormerCallers(ctx, workload)
}

// restoreServices puts back the bundle's own Services. One that exists is left alone: it is a plan's to write.
func (p *pass) restoreServices(ctx context.Context) error {
	if p.installed == nil {
		return nil
	}
	for _, service := range p.installed.services {
		_, err := p.cached(ctx, service)
		if apierrors.IsNotFound(err) {
			err = p.ensure(ctx, service)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ensure writes an object unless it is up to date, which the cache can tell.
func (p *pass) ensure(ctx context.Context, desired *unstructured.Unstructured) error {
	if cached, err := p.cached(ctx, desired); client.IgnoreNotFound(err) != nil || err == nil && cluster.UpToDate(cached, desired) {
		return err
	}
	live, err := p.cluster.Fetch(ctx, desired)
	if err != nil {
		return err
	}
	if p.inherits(live, desired) {
		return p.accept(ctx, live, desired)
	}
	// An OperatorCondition is ours by its name, whatever the operator has done to its labels.
	if live != nil && !cluster.UpToDate(live, desired) && desired.GroupVersionKind() != olm.ConditionKind && !p.isInLine(live) {
		return cluster.Taken(live)
	}
	if err := p.checkStillWanted(ctx); err != nil {
		return err
	}
	p.written = true
	if live != nil && desired.GetKind() == "Deployment" && len(p.predecessors) > 0 && cluster.MustRecreate(live, desired) {
		return p.retire(ctx, live)
	}
	writer := p.cluster
	if desired.GetNamespace() == "" {
		writer = p.registrar
	}
	_, err = writer.Write(ctx, live, desired)
	return err
}

// checkStillWanted fails with a conflict if the cache is behind on the ClusterServiceVersion, which may have been
// removed or replaced since. Nothing would ever clean up what was written for it then.
func (p *pass) checkStillWanted(ctx context.Context) error {
	if p.written {
		return nil
	}
	live := cluster.Metadata(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.ClusterServiceVersionKind))
	if err := p.cluster.Live.Get(ctx, client.ObjectKeyFromObject(p.csv), live); client.IgnoreNotFound(err) != nil {
		return err
	}
	if live.ResourceVersion != p.csv.ResourceVersion {
		return apierrors.NewConflict(v1alpha1.Resource("clusterserviceversions"), p.csv.Name, errors.New("the cache is behind"))
	}
	return nil
}

func (p *pass) cached(ctx context.Context, like *unstructured.Unstructured) (client.Object, error) {
	kind := like.GroupVersionKind()
	var object client.Object = cluster.Metadata(kind)
	if kind != cluster.SecretKind && kind != olm.ConditionKind {
		typed, err := p.cluster.Scheme().New(kind)
		if err != nil {
			return nil, err
		}
		object, _ = typed.(client.Object)
	}
	return object, p.cluster.Get(ctx, client.ObjectKeyFromObject(like), object)
}

// callersOf returns copies of the webhook configurations and APIServices that go with a ClusterServiceVersion.
func (p *pass) callersOf(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) ([]client.Object, error) {
	var callers []client.Object
	for _, list := range []client.ObjectList{
		&admissionv1.MutatingWebhookConfigurationList{}, &admissionv1.ValidatingWebhookConfigurationList{}, &apiregistrationv1.APIServiceList{},
	} {
		if err := p.cluster.List(ctx, list, client.MatchingLabels(olm.OwnerLabels(csv))); err != nil {
			return nil, err
		}
		err := meta.EachListItem(list, func(item runtime.Object) error {
			callers = append(callers, item.(client.Object))
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return callers, nil
}

// dropDeployments deletes those that an edit has taken out of the spec.
func (p *pass) dropDeployments(ctx context.Context, keep []*unstructured.Unstructured) error {
	var owned appsv1.DeploymentList
	if err := p.cluster.List(ctx, &owned, client.InNamespace(p.csv.Namespace), client.MatchingLabels(olm.OwnerLabels(p.csv))); err != nil {
		return err
	}
	for i := range owned.Items {
		if deployment := &owned.Items[i]; !cluster.Among(keep, "Deployment", deployment) {
			if err := p.cluster.Unbound().Delete(ctx, deployment); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("delete Deployment %s: %w", deployment.Name, err)
			}
		}
	}
	return nil
}
