package service

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"

	"github.com/operon-dev/operon/internal/gate"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/store"
)

const (
	// verdictLifetime is how long a right that was granted or revoked may take to count.
	verdictLifetime = 10 * time.Second
	mostVerdicts    = 10_000
	reviewsAtOnce   = 8
)

// A judge asks the cluster's authorizer what a caller may see. The history of a resource is for those who may list it,
// in the namespace of the query or, if that has none, in all.
type judge struct {
	gate     *gate.Gate
	cluster  kubernetes.Interface
	verdicts *cache.LRUExpireCache
}

func newJudge(g *gate.Gate, cluster kubernetes.Interface) *judge {
	return &judge{gate: g, cluster: cluster, verdicts: cache.NewLRUExpireCache(mostVerdicts)}
}

func (j *judge) allows(ctx context.Context, caller authenticationv1.UserInfo, verb, resource, namespace, name string) (bool, error) {
	parsed := schema.ParseGroupResource(resource)
	wanted := authorizationv1.ResourceAttributes{Verb: verb, Group: parsed.Group, Resource: parsed.Resource, Namespace: namespace, Name: name}
	question, _ := json.Marshal([]any{caller, wanted}) // both are API types
	key := sha256.Sum256(question)
	if allowed, known := j.verdicts.Get(key); known {
		return allowed.(bool), nil
	}
	allowed, err := j.gate.Allows(ctx, caller, wanted)
	if err == nil {
		j.verdicts.Add(key, allowed, verdictLifetime)
	}
	return allowed, err
}

// admit repeats the API server's own check.
func (j *judge) admit(ctx context.Context, caller authenticationv1.UserInfo, namespace, view string) error {
	resource := timeline.Resource
	return j.gate.Authorize(ctx, caller, authorizationv1.ResourceAttributes{
		Verb: "get", Group: resource.Group, Version: resource.Version, Resource: resource.Resource, Namespace: namespace, Name: view,
	})
}

func (j *judge) rights(ctx context.Context, caller authenticationv1.UserInfo, q timeline.Query, s *store.Store) (rights store.Rights, err error) {
	if rights.Since, err = j.tenancy(ctx, caller, q.Namespace); err != nil {
		return rights, err
	}
	if rights.All, err = j.allows(ctx, caller, "list", "*.*", q.Namespace, ""); err != nil || rights.All {
		return rights, err
	}
	resources, err := s.Resources(ctx)
	if err != nil {
		return rights, err
	}
	allowed := make([]bool, len(resources))
	var reviews errgroup.Group
	reviews.SetLimit(reviewsAtOnce)
	for i, resource := range resources {
		reviews.Go(func() (err error) {
			allowed[i], err = j.allows(ctx, caller, "list", resource, q.Namespace, "")
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return rights, err
	}
	for i, resource := range resources {
		if allowed[i] {
			rights.Resources = append(rights.Resources, resource)
		}
	}
	own, err := s.ResourceOf(ctx, q.Object)
	if err != nil || own == "" {
		return rights, err
	}
	if mayGet, err := j.allows(ctx, caller, "get", own, q.Namespace, q.Object.Name); err != nil || !mayGet {
		return rights, err
	}
	rights.OfObject = own
	return rights, nil
}

// tenancy returns when a namespace was made, unless the caller may see the whole cluster's timeline.
// An earlier namespace of that name may have been somebody else's.
func (j *judge) tenancy(ctx context.Context, caller authenticationv1.UserInfo, namespace string) (time.Time, error) {
	if namespace == "" {
		return time.Time{}, nil
	}
	if everywhere, err := j.allows(ctx, caller, "get", timeline.Resource.GroupResource().String(), "", ""); err != nil || everywhere {
		return time.Time{}, err
	}
	current, err := j.cluster.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return time.Now(), nil
	} else if err != nil {
		return time.Time{}, fmt.Errorf("read namespace %s: %w", namespace, err)
	}
	return current.CreationTimestamp.Time, nil
}
