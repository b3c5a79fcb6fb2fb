package console

import (
	"context"
	"errors"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/discovery"
	typedauthenticationv1 "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/admin"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/timeline"
)

// connectionLifetime is how long what a connection has learnt of kinds, rights and catalogs is used.
const connectionLifetime = 10 * time.Second

var scheme = sync.OnceValue(func() *runtime.Scheme {
	scheme := olm.NewScheme()
	offer.AddToScheme(scheme)
	return scheme
})

// A user is whoever holds some credentials.
type user struct {
	config *rest.Config
	// owner is the user's name in a shared console.
	owner string

	mu         sync.Mutex
	connection *connection
	// tasks are the latest, oldest first.
	tasks []*task
}

// A connection holds a user's clients, and what was read with them. Nothing that it holds is seen by another user.
type connection struct {
	client.Client
	discovery *discovery.DiscoveryClient
	admin     *admin.Admin
	timeline  *timeline.Client

	name string
	// home is the namespace to show first, or empty for all.
	home string
	// everywhere is set for a user who may look at all namespaces at once.
	everywhere bool
	remembered sync.Map
}

func (u *user) connect(ctx context.Context, options Options) (*connection, error) {
	u.mu.Lock()
	c := u.connection
	u.mu.Unlock()
	if c != nil {
		return c, nil
	}
	c, err := newConnection(ctx, u.config, options)
	if err != nil {
		return nil, err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.connection = c
	time.AfterFunc(connectionLifetime, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.connection = nil
	})
	return c, nil
}

func newConnection(ctx context.Context, config *rest.Config, options Options) (*connection, error) {
	config = rest.CopyConfig(config)
	config.UserAgent, config.QPS, config.WarningHandlerWithContext = fieldOwner, -1, rest.NoWarnings{}
	c := &connection{home: options.Namespace}
	var faults [4]error
	c.Client, faults[0] = client.New(config, client.Options{Scheme: scheme()})
	c.discovery, faults[1] = discovery.NewDiscoveryClientForConfig(config)
	c.admin, faults[2] = admin.New(config, options.Opener)
	c.timeline, faults[3] = timeline.NewClient(config)
	if err := errors.Join(faults[:]...); err != nil {
		return nil, err
	}
	// Only an answer that needs no discovery tells a refused token for what it is.
	review := new(authenticationv1.SelfSubjectReview)
	authentication, err := typedauthenticationv1.NewForConfig(config)
	if err == nil {
		review, err = authentication.SelfSubjectReviews().Create(ctx, review, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, err
	}
	c.name, c.everywhere = review.Status.UserInfo.Username, c.may(ctx, "list", offer.InstalledOperators.GroupResource(), "")
	switch namespace, _, err := serviceaccount.SplitUsername(c.name); {
	case options.NamespaceChosen:
	case c.everywhere:
		c.home = ""
	case err == nil && (options.shared || c.home == metav1.NamespaceDefault):
		c.home = namespace
	case options.shared:
		c.home = metav1.NamespaceDefault
	}
	return c, nil
}

// remember returns what a connection has read under a key, or else reads it.
func remember[T any](c *connection, key string, read func() (T, error)) (T, error) {
	if known, has := c.remembered.Load(key); has {
		return known.(T), nil
	}
	value, err := read()
	if err == nil {
		c.remembered.Store(key, value)
	}
	return value, err
}

// may only decides which controls to show. The API server decides what happens.
func (c *connection) may(ctx context.Context, verb string, resource schema.GroupResource, namespace string) bool {
	allowed, _ := remember(c, "may "+verb+" "+resource.String()+" "+namespace, func() (bool, error) {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: namespace},
		}}
		err := c.Create(ctx, review, client.DryRunAll)
		return review.Status.Allowed, err
	})
	return allowed
}
