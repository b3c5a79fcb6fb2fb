package csv

import (
	"context"
	"fmt"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/migrate"
	"github.com/operon-dev/operon/internal/lifecycle/stage"
	"github.com/operon-dev/operon/internal/olm"
)

// settle wraps the step that judges the workload. Once the release has succeeded and nothing is left of those before it,
// its CRDs get their final form. The operator works meanwhile, so what is left to do shows only in the message.
func (p *pass) settle(judge func(context.Context) (*verdict, error)) func(context.Context) (*verdict, error) {
	return func(ctx context.Context) (*verdict, error) {
		v, err := judge(ctx)
		if err != nil || v == nil || v.phase != v1alpha1.CSVPhaseSucceeded || !p.counts(p.csv) || p.installed == nil || len(p.predecessors) > 0 {
			return v, err
		}
		crds, err := cluster.ListMetadata(ctx, p.cluster, cluster.CRDKind, client.HasLabels{olm.PackageLabel(p.installed.pkg, p.csv.Namespace)})
		if err != nil {
			return nil, err
		}
		for i := range crds {
			if rest := stage.RestOf(&crds[i]); rest == nil || rest.For != p.key() {
				continue
			}
			switch progress, err := p.finishCRD(ctx, crds[i].Name); {
			case cluster.Refused(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err):
				v.message += fmt.Sprintf("; %s keeps its former versions for now: %v", crds[i].Name, err)
				p.lookAgain(cluster.RetryInterval)
			case client.IgnoreNotFound(err) != nil:
				return nil, err
			case progress != nil:
				v.message += "; " + progress.Message
				p.lookAgain(progress.Again)
			}
		}
		return v, nil
	}
}

// finishCRD switches the storage version, migrates the objects, and drops the versions that the release lacks.
func (p *pass) finishCRD(ctx context.Context, name string) (*migrate.Progress, error) {
	operators, err := p.cluster.Operators(ctx)
	if err != nil {
		return nil, err
	}
	var rest *stage.Rest
	job := migrate.Job{Cluster: p.cluster}
	err = p.editCRD(ctx, p.cluster, name, func(crd *apiextensionsv1.CustomResourceDefinition) {
		if rest = stage.RestOf(crd); rest != nil && rest.For == p.key() {
			rest.Spare(func(version string) bool { return p.isUsedElsewhere(crd, version, operators) })
			rest.Switch(crd)
			job.CRD, job.Dropped = crd, rest.Drop
		}
	})
	if err != nil || job.CRD == nil {
		return nil, err
	}
	if p.group.Account != "" {
		job.Tenant = p.group.Namespace
	}
	if progress, err := p.migrator.Advance(ctx, job); progress != nil || err != nil {
		return progress, err
	}
	if err := p.dropAPIRoles(ctx, job.CRD, rest.Drop); err != nil {
		return nil, err
	}
	return nil, p.editCRD(ctx, p.cluster, name, func(crd *apiextensionsv1.CustomResourceDefinition) {
		if crd.Generation == job.CRD.Generation && crd.Annotations[stage.Annotation] == job.CRD.Annotations[stage.Annotation] {
			rest.Finish(crd)
			delete(crd.Annotations, olm.AppliedAnnotation)
		}
	})
}

// dropAPIRoles removes the users' roles for versions that go. Under a bound they may be all that the users have.
func (p *pass) dropAPIRoles(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition, versions []string) error {
	if p.group.Account != "" || !p.csv.OwnsCRD(crd.Name) {
		return nil
	}
	for _, version := range versions {
		for _, name := range render.APIRoleNames(crd.Name, version) {
			var role rbacv1.ClusterRole
			err := p.cluster.Get(ctx, client.ObjectKey{Name: name}, &role)
			if err == nil && slices.ContainsFunc(role.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == crd.UID }) {
				err = p.cluster.Delete(ctx, &role, client.Preconditions{UID: &role.UID})
			}
			if client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("remove ClusterRole %s: %w", name, err)
			}
		}
	}
	return nil
}

// isUsedElsewhere reports whether another operator, such as an earlier release in another namespace, lists a served version.
func (p *pass) isUsedElsewhere(crd *apiextensionsv1.CustomResourceDefinition, version string, operators []cluster.Operator) bool {
	return stage.Serves(crd, version) && slices.ContainsFunc(operators, func(o cluster.Operator) bool {
		return !isNextTo(o.CSV, p.csv) && slices.ContainsFunc(o.CSV.GetAllCRDDescriptions(), func(d v1alpha1.CRDDescription) bool {
			return d.Name == crd.Name && d.Version == version
		})
	})
}

// serveUnconverted has a CRD serve only what needs no conversion, since a write through any other version would
// drop the fields that differ. That is its storage version, once every object is stored in it. If that cannot be
// brought about, it is nothing: the objects then lie untouched until the operator is installed again.
// If another release is there to take over the conversion, the other versions are only withheld until it does.
func (p *pass) serveUnconverted(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition, withhold bool) {
	err := migrate.Job{Cluster: p.cluster, CRD: crd}.StoreAll(ctx)
	if err != nil {
		log.FromContext(ctx).Error(err, "The kind is not served until its operator is back", "crd", crd.Name)
	}
	var unserved []string
	for i, version := range crd.Spec.Versions {
		if version.Served && (!version.Storage || err != nil) || olm.Withholds(crd, version.Name) {
			crd.Spec.Versions[i].Served, unserved = false, append(unserved, version.Name)
		}
	}
	if withhold {
		setWithheld(crd, unserved)
	}
}
