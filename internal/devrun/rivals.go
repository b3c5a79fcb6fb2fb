package devrun

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/outside"
	"github.com/operon-dev/operon/internal/project"
)

const (
	// A run shows that it is alive by renewing a Lease.
	claimDuration = 10 * time.Second
	claimRenewal  = 2 * time.Second

	nameLabel = "app.kubernetes.io/name"
)

var errDisplaced = errors.New("this run has lost its Lease, most likely to another 'operon run' while it was suspended or cut off")

// checkNotInstalled refuses to run beside the same operator, with which it would fight over every object.
func (s *session) checkNotInstalled(ctx context.Context) error {
	var deployments appsv1.DeploymentList
	if err := s.client.List(ctx, &deployments); err != nil {
		return fmt.Errorf("look for an installed %s: %w", s.Project.Name, err)
	}
	for _, d := range deployments.Items {
		if !isOperator(&d, s.Project) {
			continue
		}
		if ptr.Deref(d.Spec.Replicas, 1) == 0 {
			s.say("Warning: %s is installed in namespace %s, and scaled to zero. This run changes its CRDs, and does not answer its webhooks.", s.Project.Name, d.Namespace)
			continue
		}
		remedy := "remove it or scale it to zero"
		if d.Labels[olm.OwnerLabel] != "" {
			remedy = fmt.Sprintf("run 'operon uninstall %s -n %s', which keeps its objects", s.Project.Name, d.Namespace)
		}
		return fmt.Errorf("%s is installed on this cluster, as Deployment %s in namespace %s, and the two would undo each other's work; %s, or use another cluster",
			s.Project.Name, d.Name, d.Namespace, remedy)
	}
	return nil
}

// isOperator goes by more than a name, which an operand or an unrelated program may share.
func isOperator(d *appsv1.Deployment, p *project.Project) bool {
	container := d.Spec.Template.Spec.Containers[0].Name
	return olm.PackageOf(d) == p.Name ||
		(d.Name == p.Name || d.Labels[nameLabel] == p.Name) && container == project.Container ||
		p.Kubebuilder && d.Name == p.Name+"-controller-manager"
}

// checkAPIsAreFree refuses to take an API from whoever serves it, since it could not be given back.
func (s *session) checkAPIsAreFree(ctx context.Context, config project.Config) error {
	for _, wanted := range config.CRDs {
		var crd apiextensionsv1.CustomResourceDefinition
		switch err := s.client.Get(ctx, client.ObjectKeyFromObject(wanted), &crd); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return err
		case olm.PackageOf(&crd) != "" && olm.PackageOf(&crd) != s.Project.Name:
			return fmt.Errorf("CRD %s belongs to %s; to hand it over with its data, set its annotation %s to %s", crd.Name, olm.PackageOf(&crd), olm.PackageAnnotation, s.Project.Name)
		case project.Converts(&crd) && crd.Labels[outside.OwnerLabel] != s.Site.Owner:
			return fmt.Errorf("the versions of CRD %s are converted by an installed operator; remove that, or use another cluster", crd.Name)
		}
	}
	for _, kind := range config.Aggregated {
		var api apiregistrationv1.APIService
		switch err := s.client.Get(ctx, client.ObjectKey{Name: declared.APIServiceName(kind.GroupVersion())}, &api); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return err
		case api.Labels[outside.OwnerLabel] != s.Site.Owner:
			return fmt.Errorf("APIService %s is served by something else; remove that, or use another cluster", api.Name)
		}
	}
	return nil
}

// claim makes this the cluster's one run of the project. The context that it returns ends if that ceases to be so.
func (s *session) claim(ctx context.Context) (held context.Context, release func(context.Context) error, err error) {
	mark := client.MatchingLabels{outside.OwnerLabel: s.Site.Owner}
	var earlier coordinationv1.LeaseList
	if err := s.client.List(ctx, &earlier, mark); err != nil {
		return nil, nil, fmt.Errorf("look for another run: %w", err)
	}
	for _, lease := range earlier.Items {
		if err := s.outwait(ctx, &lease); err != nil {
			return nil, nil, err
		}
	}
	host, _ := os.Hostname() // It is only for a message.
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Site.Namespace, Name: s.Site.Owner + "-run", Labels: mark},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new(fmt.Sprintf("process %d on %s", os.Getpid(), host)),
			RenewTime:      new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(claimDuration.Seconds())),
		},
	}
	if err := s.client.Create(ctx, lease); err != nil {
		return nil, nil, fmt.Errorf("claim the cluster for this run: %w", err)
	}
	held, lose := context.WithCancelCause(ctx)
	// The claim lasts through the clean-up, which follows the end of ctx.
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	go func() { lose(s.renew(renewing, lease.DeepCopy())) }()
	return held, func(ctx context.Context) error {
		stop()
		return client.IgnoreNotFound(s.client.Delete(ctx, lease, client.Preconditions{UID: &lease.UID}))
	}, nil
}

// outwait removes the Lease of a run that was killed, and refuses if it is renewed.
func (s *session) outwait(ctx context.Context, lease *coordinationv1.Lease) error {
	wait := min(claimDuration, time.Until(ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Add(claimDuration)))
	if wait > 0 {
		s.say("Checking whether an earlier run is still alive")
	}
	for deadline, version := time.Now().Add(wait), lease.ResourceVersion; lease.ResourceVersion == version; {
		if time.Now().After(deadline) {
			return client.IgnoreNotFound(s.client.Delete(ctx, lease, client.Preconditions{ResourceVersion: &version}))
		}
		time.Sleep(claimRenewal / 10)
		if err := s.client.Get(ctx, client.ObjectKeyFromObject(lease), lease); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return fmt.Errorf("another 'operon run' of %s is using this cluster, as %s; stop that first", s.Project.Name, ptr.Deref(lease.Spec.HolderIdentity, "an unknown process"))
}

// renew outlasts a cluster that does not answer, as when "operon up" is restarted.
func (s *session) renew(ctx context.Context, lease *coordinationv1.Lease) error {
	for uid, ticks := lease.UID, time.Tick(claimRenewal); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"renewTime":%q}}`, uid, time.Now().Format(metav1.RFC3339Micro))
		err := s.client.Patch(ctx, lease, client.RawPatch(types.MergePatchType, patch))
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
			return errDisplaced
		}
	}
}
