package admin

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declarative/revision"
)

// An instance is an object whose operator uses the declarative engine, as it was at one moment.
type instance struct {
	*unstructured.Unstructured
	history *revision.History
	status  struct {
		ObservedGeneration int64              `json:"observedGeneration"`
		Conditions         []metav1.Condition `json:"conditions"`
		Version            string             `json:"version"`
		Revision           int64              `json:"revision"`
	}
}

// kindNamed resolves a kind as kubectl does: by its plural, singular, short or own name, with or without version and group.
func (a *Admin) kindNamed(name string) (schema.GroupVersionKind, error) {
	served := memory.NewMemCacheClient(a.discovery)
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(served), served, nil)
	var kind schema.GroupVersionKind
	var err error
	versioned, resource := schema.ParseResourceArg(strings.ToLower(name))
	if versioned != nil {
		kind, _ = mapper.KindFor(*versioned)
	}
	if kind.Empty() {
		kind, err = mapper.KindFor(resource.WithVersion(""))
	}
	if meta.IsNoMatchError(err) {
		return kind, fmt.Errorf("this cluster has no kind %q; 'operon kubectl api-resources' lists them", name)
	} else if err != nil {
		return kind, err
	}
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err == nil && mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		err = fmt.Errorf("a %s is in no namespace, so it is no instance of a chart or of manifests", kind.Kind)
	}
	return kind, err
}

func (a *Admin) readInstance(ctx context.Context, kind schema.GroupVersionKind, key client.ObjectKey) (*instance, error) {
	in := &instance{Unstructured: &unstructured.Unstructured{}}
	in.SetGroupVersionKind(kind)
	err := a.client.Get(ctx, key, in.Unstructured)
	if err != nil {
		return nil, err
	}
	if status, ok := in.Object["status"].(map[string]any); ok {
		// The status of another sort of kind may not fit, and it has no revisions either.
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(status, &in.status)
	}
	if in.history, err = revision.Open(ctx, a.client, kind, in); apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("revisions are kept in Secrets, since they may hold some: %w", err)
	}
	return in, err
}

// instanceWithHistory reads an object, and refuses one that has no revision.
func (a *Admin) instanceWithHistory(ctx context.Context, named Ref) (*instance, error) {
	kind, err := a.kindNamed(named.Kind)
	if err != nil {
		return nil, err
	}
	in, err := a.readInstance(ctx, kind, client.ObjectKey{Namespace: named.Namespace, Name: named.Name})
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no %s %s in namespace %s; name another with -n", kind.Kind, named.Name, named.Namespace)
	case err != nil:
		return nil, err
	case len(in.history.Entries) == 0:
		return nil, fmt.Errorf("%s has no revisions: its operator has yet to render it, or does not use Operon's engine for charts and manifests", refOf(in))
	}
	return in, nil
}

// argument is how a command line names the instance.
func (in *instance) argument() string {
	return fmt.Sprintf("%s/%s -n %s", strings.ToLower(in.GetKind()), in.GetName(), in.GetNamespace())
}

// look says how far the operator is with the instance's present spec.
func (in *instance) look() look {
	ready, stalled := meta.FindStatusCondition(in.status.Conditions, "Ready"), meta.FindStatusCondition(in.status.Conditions, "Stalled")
	switch {
	case in.GetDeletionTimestamp() != nil:
		return look{state: refOf(in).String() + " is being deleted", final: true}
	case ready == nil || in.status.ObservedGeneration < in.GetGeneration():
		return look{state: "waiting for the operator of " + in.GetKind()}
	case stalled != nil && stalled.Status == metav1.ConditionTrue:
		return look{state: fmt.Sprintf("%s is stalled (%s): %s", refOf(in), stalled.Reason, stalled.Message), patience: patience}
	}
	return look{done: ready.Status == metav1.ConditionTrue, state: cmp.Or(ready.Message, ready.Reason)}
}

// Served is the state in which a command has left an instance.
type Served struct {
	Object   Ref    `json:"object"`
	Version  string `json:"version"`
	Revision int64  `json:"revision"`
}

// awaitInstance waits until an object, as it was just written, is Ready and lacks nothing more.
// Lacks returns a look that is done if there is nothing.
func (a *Admin) awaitInstance(ctx context.Context, written *unstructured.Unstructured, progress Progress, lacks func(*instance) (look, error)) (served Served, err error) {
	err = await(ctx, progress, func() (look, error) {
		in, err := a.readInstance(ctx, written.GroupVersionKind(), client.ObjectKeyFromObject(written))
		switch {
		case apierrors.IsNotFound(err) || err == nil && in.GetUID() != written.GetUID():
			return look{state: refOf(written).String() + " was deleted", final: true}, nil
		case err != nil:
			return look{}, err
		case in.GetGeneration() > written.GetGeneration() && in.GetDeletionTimestamp() == nil:
			return look{state: "someone else has changed the spec of " + refOf(in).String() + " meanwhile", final: true}, nil
		}
		served = Served{Object: refOf(in), Version: in.status.Version, Revision: in.status.Revision}
		if seen := in.look(); !seen.done {
			return seen, nil
		}
		return lacks(in)
	})
	return served, err
}
