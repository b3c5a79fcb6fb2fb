// Package pod runs instances as Pods of a Kubernetes cluster.
//
// An instance is a PersistentVolumeClaim, and each of its runs is a Pod that nothing restarts. A headless Service gives it
// a name in DNS, and a Secret holds the running program's files. Pods pass restricted Pod Security and get no token.
//
// The caller runs in the cluster, with these rights in the namespace:
//
//	pods                    get, list, watch, create, patch, delete
//	pods/log                get
//	persistentvolumeclaims  get, list, create, update, delete
//	secrets                 get, create, update, delete
//	services                get, create
package pod

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/driver"
	"github.com/operon-dev/operon/internal/kubeeffect"
)

// A Client is a connection to a Kubernetes cluster. Make one, and open every set of instances with it.
type Client struct {
	_    [0]func() // not comparable, so that it may gain any field
	core corev1client.CoreV1Interface
}

// NewClient makes no request. Each write is one effect, also if config is that of an operator's Manager.
// If config sets no rate limit there is none.
func NewClient(config *rest.Config) (*Client, error) {
	config = kubeeffect.Config(config)
	if config.QPS == 0 {
		config.QPS = -1 // client-go's default of 5 requests a second would let only two sets be polled.
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("prepare a client of Kubernetes: %w", err)
	}
	return &Client{core: core}, nil
}

// A Runtime is one set of instances. It keeps no state, and is safe for concurrent use.
type Runtime struct {
	options  Options
	claims   corev1client.PersistentVolumeClaimInterface
	pods     corev1client.PodInterface
	secrets  corev1client.SecretInterface
	services corev1client.ServiceInterface
}

var _ instance.Runtime = (*Runtime)(nil)

// Open checks the options and makes no request, so it can be called for each pass of a controller.
func (c *Client) Open(options Options) (*Runtime, error) {
	if err := options.validate(); err != nil {
		return nil, err
	}
	in := options.Namespace
	return &Runtime{options, c.core.PersistentVolumeClaims(in), c.core.Pods(in), c.core.Secrets(in), c.core.Services(in)}, nil
}

// Selector returns the labels that the instances' Pods have and no others do, for a Service or a disruption budget.
func (r *Runtime) Selector() map[string]string { return r.options.selector() }

// Publish makes the headless Service if it is missing. Create and Start do so too; call it to mend a deleted one sooner.
func (r *Runtime) Publish(ctx context.Context) error {
	service, err := r.services.Get(ctx, r.options.Service, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		service, err = r.services.Create(ctx, r.options.service(), metav1.CreateOptions{})
	}
	if apierrors.IsAlreadyExists(err) {
		service, err = r.services.Get(ctx, r.options.Service, metav1.GetOptions{})
	}
	if err == nil && !r.options.owns(service) {
		return clash("Service", service)
	}
	return err
}

// List makes two requests, which no cache of this process answers, and one more for the output of each program that has ended.
// Storage is Empty until its first Start or Fill, and once its claim is deleted or has lost its volume.
// An instance with neither a claim nor a Pod is gone.
func (r *Runtime) List(ctx context.Context) ([]instance.Instance, error) {
	ours := metav1.ListOptions{LabelSelector: labels.FormatLabels(r.Selector())}
	// They go side by side, since the API server may hold each for 100 ms while its own cache catches up.
	var (
		claims    *corev1.PersistentVolumeClaimList
		claimsErr error
		listing   sync.WaitGroup
	)
	listing.Go(func() { claims, claimsErr = r.claims.List(ctx, ours) })
	pods, err := r.pods.List(ctx, ours)
	listing.Wait()
	if err = cmp.Or(claimsErr, err); err != nil {
		return nil, fmt.Errorf("list instances: %w", err)
	}
	// The names are checked because a copy of an object has its labels.
	found := map[string]parts{}
	for _, claim := range claims.Items {
		if name := claim.Labels[nameLabel]; claim.Name == r.options.claimName(name) {
			found[name] = parts{name: name, claim: &claim}
		}
	}
	for _, pod := range pods.Items {
		if name := pod.Labels[nameLabel]; pod.Name == name {
			found[name] = parts{name: name, claim: found[name].claim, pod: &pod}
		}
	}
	var instances []instance.Instance
	for _, name := range slices.Sorted(maps.Keys(found)) {
		instances = append(instances, r.observe(ctx, found[name]))
	}
	return instances, nil
}

// Create makes the claim. Its volume may not exist until the first Start or Fill.
func (r *Runtime) Create(ctx context.Context, name string, ports []instance.Port) (instance.Instance, error) {
	var created instance.Instance
	err := r.with(ctx, "create", name, func(p parts) (err error) {
		if err := r.Publish(ctx); err != nil {
			return err
		}
		// A deleted claim that no Pod holds is about to vanish, and must not be returned as the instance.
		if p.pod == nil && (p.claim == nil || p.claim.DeletionTimestamp != nil) {
			if p.claim, err = r.usableClaim(ctx, p, newRecord(ports)); err != nil {
				return err
			}
		}
		created = r.observe(ctx, p)
		return nil
	})
	return created, err
}

// Stop deletes the Pod, and fails if its node does not confirm the end. It never forces the deletion.
func (r *Runtime) Stop(ctx context.Context, name string) error {
	return r.with(ctx, "stop", name, func(p parts) error {
		last, err := r.clear(ctx, p)
		if err != nil || last == nil || p.lost() {
			return err
		}
		code := -1
		if exit := exitOf(last); exit != nil {
			code = exit.Code
		}
		_, err = r.amend(ctx, p.claim, func(rec *record) error { rec.ExitCode = &code; return nil })
		return driver.UnlessGone(err)
	})
}

// Remove deletes the claim. What becomes of its volume is for the StorageClass to say.
func (r *Runtime) Remove(ctx context.Context, name string) error {
	return r.with(ctx, "remove", name, func(p parts) error {
		if _, err := r.clear(ctx, p); err != nil {
			return err
		}
		if err := r.endFill(ctx, name); err != nil || p.claim == nil {
			return err
		}
		return r.deleteClaim(ctx, p.claim, metav1.Preconditions{UID: &p.claim.UID})
	})
}

// parts are the objects of one instance. Either may be nil.
type parts struct {
	name  string
	claim *corev1.PersistentVolumeClaim
	pod   *corev1.Pod
}

// with reads an instance's objects for a change, and names that change in its error.
func (r *Runtime) with(ctx context.Context, verb, name string, change func(parts) error) error {
	if err := driver.CheckName(name); err != nil {
		return err
	}
	claim, claimErr := own(ctx, r, r.claims.Get, r.options.claimName(name))
	pod, podErr := own(ctx, r, r.pods.Get, name)
	err := cmp.Or(claimErr, podErr)
	if err == nil {
		err = change(parts{name, claim, pod})
	}
	if err != nil {
		return fmt.Errorf("%s instance %s: %w", verb, name, err)
	}
	return nil
}

// own returns the set's object of a name. It is nil if there is none, or if that name is another's.
func own[T metav1.Object](ctx context.Context, r *Runtime, get func(context.Context, string, metav1.GetOptions) (T, error), name string) (T, error) {
	object, err := get(ctx, name, metav1.GetOptions{})
	if err != nil || !r.options.owns(object) {
		var none T
		return none, unlessMissing(err)
	}
	return object, nil
}

// create makes an object that [own] did not find, and so explains a name that is taken.
func create[T metav1.Object](ctx context.Context, kind string, do func(context.Context, T, metav1.CreateOptions) (T, error), object T) (T, error) {
	made, err := do(ctx, object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = clash(kind, object)
	}
	return made, err
}

func clash(kind string, object metav1.Object) error {
	return fmt.Errorf("%s %s/%s was made by someone else, and is left alone: delete it, or choose another name",
		kind, object.GetNamespace(), object.GetName())
}

func unlessMissing(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// exactly keeps a deletion from striking a later object of the same name.
func exactly(object metav1.Object) metav1.DeleteOptions {
	return *metav1.NewPreconditionDeleteOptions(string(object.GetUID()))
}
