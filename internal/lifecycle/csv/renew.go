package csv

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// renewInPlace keeps up the certificates of a workload that the pass could not write. Its Pods run on, and a webhook
// that the API server stopped trusting would block requests. It changes nothing else, and creates nothing.
func (p *pass) renewInPlace(ctx context.Context) error {
	if !p.renewal.IsZero() {
		// Those were the dates of certificates that the pass may have issued and failed to store.
		p.renewal, p.status.CertsRotateAt, p.status.CertsLastUpdated = time.Time{}, p.csv.Status.CertsRotateAt, p.csv.Status.CertsLastUpdated
	}
	for _, server := range render.Servers(p.csv) {
		key := client.ObjectKey{Namespace: p.csv.Namespace, Name: server.Secret}
		secret := &corev1.Secret{}
		if err := p.cluster.Live.Get(ctx, key, secret); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("read Secret %s: %w", key.Name, err)
		} else if err != nil || !owns(secret, p.csv) {
			continue
		}
		// Renewing grants nothing, so it does not stop for want of a group. It keeps to the bound of one that is there.
		if group, err := cluster.GroupIn(ctx, p.cluster, p.csv.Namespace); err == nil {
			if p.cluster, err = p.cluster.For(group); err != nil {
				return err
			}
		} else if !cluster.Refused(err) {
			return err
		}
		if err := p.renewServer(ctx, server, secret); err != nil {
			return fmt.Errorf("renew the certificate of Service %s: %w", server.Service, err)
		}
	}
	return nil
}

func (p *pass) renewServer(ctx context.Context, server render.Server, secret *corev1.Secret) error {
	certificate, due, err := renewed(render.CertificateIn(secret), server, time.Now())
	if err != nil {
		return err
	}
	if err := p.edit(ctx, secret, func() { certificate.StoreIn(secret) }); err != nil {
		return err
	}
	p.noteRenewal(due)
	// A successor that has come to a halt shares the workload with those that it replaces.
	for _, owner := range append(slices.Clip(p.predecessors), p.csv) {
		if err := p.trustInCallers(ctx, owner, server, certificate.Authorities); err != nil {
			return err
		}
		if err := p.trustInConversions(ctx, owner, server, certificate.Authorities); err != nil {
			return err
		}
	}
	deployment := &appsv1.Deployment{}
	if err := p.cluster.Get(ctx, client.ObjectKey{Namespace: p.csv.Namespace, Name: server.Deployment}, deployment); err != nil || !p.isInLine(deployment) {
		return client.IgnoreNotFound(err)
	}
	template := &deployment.Spec.Template
	return p.edit(ctx, deployment, func() { template.Annotations = labels.Merge(template.Annotations, certificate.Annotation()) })
}

func (p *pass) trustInCallers(ctx context.Context, owner *v1alpha1.ClusterServiceVersion, server render.Server, authorities []byte) error {
	trust := func(config *admissionv1.WebhookClientConfig) {
		if config.Service != nil && config.Service.Name == server.Service {
			config.CABundle = authorities
		}
	}
	callers, err := p.callersOf(ctx, owner)
	if err != nil {
		return err
	}
	for _, caller := range callers {
		err := p.edit(ctx, caller, func() {
			switch caller := caller.(type) {
			case *admissionv1.MutatingWebhookConfiguration:
				for i := range caller.Webhooks {
					trust(&caller.Webhooks[i].ClientConfig)
				}
			case *admissionv1.ValidatingWebhookConfiguration:
				for i := range caller.Webhooks {
					trust(&caller.Webhooks[i].ClientConfig)
				}
			case *apiregistrationv1.APIService:
				if caller.Spec.Service != nil && caller.Spec.Service.Name == server.Service {
					caller.Spec.CABundle = authorities
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) trustInConversions(ctx context.Context, owner *v1alpha1.ClusterServiceVersion, server render.Server, authorities []byte) error {
	names, err := p.convertedBy(ctx, owner)
	if err != nil {
		return err
	}
	for _, name := range names {
		err := p.editCRD(ctx, p.cluster, name, func(crd *apiextensionsv1.CustomResourceDefinition) {
			if conversion := crd.Spec.Conversion; callsInto(conversion, owner.Namespace) && conversion.Webhook.ClientConfig.Service.Name == server.Service {
				conversion.Webhook.ClientConfig.CABundle = authorities
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// isInLine reports whether an object goes with this ClusterServiceVersion, or with one that it replaces.
func (p *pass) isInLine(object client.Object) bool {
	isOwner := func(csv *v1alpha1.ClusterServiceVersion) bool { return olm.OwnedBy(object, csv) }
	return isOwner(p.csv) || slices.ContainsFunc(p.predecessors, isOwner)
}

// edit writes what change does to an object, if anything, unless the object has changed since it was read.
func (p *pass) edit(ctx context.Context, object client.Object, change func()) error {
	before, _ := object.DeepCopyObject().(client.Object)
	if change(); equality.Semantic.DeepEqual(before, object) {
		return nil
	}
	return p.cluster.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}
