// Package packageserver serves the kinds of package offer, as aggregated APIs, from what the manager holds in memory.
//
// It is an HTTP handler and knows nothing of how the API server reaches it: that is package apiroute's job.
package packageserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-logr/logr"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/lifecycle/catalogsource"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/operator/aggregated"
)

const (
	// noListener is the port with which controller-runtime's webhook server only collects handlers.
	noListener = -1

	startPollInterval = 20 * time.Millisecond
	frontProxyTimeout = time.Minute
	firstReadPatience = time.Minute
)

// A Server answers discovery as soon as it is made, and requests for objects once it is attached.
// It has a Manager of its own, so that it can be announced while the cluster is still being set up for the controllers.
type Server struct {
	mgr     manager.Manager
	backing *backing
}

// A backing is what the kinds are computed from. Its other fields may be read once attached is closed.
type backing struct {
	attached  chan struct{}
	cluster   *cluster.Cluster
	informers cache.Informers
	catalogs  *catalogsource.Registry
}

func (b *backing) await(ctx context.Context) error {
	select {
	case <-b.attached:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// New returns a server for the cluster of a config.
func New(config *rest.Config, log logr.Logger) (*Server, error) {
	scheme := runtime.NewScheme()
	offer.AddToScheme(scheme)
	mgr, err := manager.New(config, manager.Options{
		Scheme:        scheme,
		Logger:        log,
		Metrics:       metricsserver.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(webhook.Options{Port: noListener}),
	})
	if err != nil {
		return nil, err
	}
	b := &backing{attached: make(chan struct{})}
	packages := &manifests{backing: b}
	return &Server{mgr: mgr, backing: b}, errors.Join(
		aggregated.Add(mgr, packages, aggregated.Describe(manifestDefinition)),
		aggregated.Add(mgr, icons{packages}),
		aggregated.Add(mgr, installed{b}, aggregated.Describe(installedDefinition)),
	)
}

// Handler returns what to serve, over TLS that asks for a client's certificate. It checks that certificate itself.
func (s *Server) Handler() http.Handler { return s.mgr.GetWebhookServer().WebhookMux() }

// Attach has the server answer from the controllers' Manager, once that has filled its cache.
func (s *Server) Attach(mgr manager.Manager, c *cluster.Cluster, catalogs *catalogsource.Registry) error {
	s.backing.cluster, s.backing.informers, s.backing.catalogs = c, mgr.GetCache(), catalogs
	return mgr.Add(manager.RunnableFunc(func(context.Context) error {
		close(s.backing.attached)
		return nil
	}))
}

// AwaitCatalogs returns once the server is attached and every catalog has been tried, so that its answers are whole.
// It gives up on a catalog that takes longer than firstReadPatience.
func (s *Server) AwaitCatalogs(ctx context.Context) error {
	if err := s.backing.await(ctx); err != nil {
		return err
	}
	all := &manifests{backing: s.backing}
	_ = wait.PollUntilContextTimeout(ctx, startPollInterval, firstReadPatience, true, func(ctx context.Context) (bool, error) {
		sources, err := all.visible(ctx, "")
		return err == nil && !slices.ContainsFunc(sources, source.Unread), nil
	})
	return ctx.Err()
}

// Run keeps watches informed until ctx ends, and then ends them.
func (s *Server) Run(ctx context.Context) error {
	core, err := typedcorev1.NewForConfigAndClient(s.mgr.GetConfig(), s.mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	// A new API server is ready a moment before it has said how to recognise it. If it never does, the start says so.
	_ = wait.PollUntilContextTimeout(ctx, startPollInterval, frontProxyTimeout, true, func(ctx context.Context) (bool, error) {
		_, err := core.ConfigMaps(declared.AuthenticationNamespace).Get(ctx, declared.AuthenticationConfigMap, metav1.GetOptions{})
		return err == nil, nil
	})
	if err := s.mgr.Start(ctx); err != nil {
		return fmt.Errorf("serve what is on offer: %w", err)
	}
	return nil
}

// ViewRole returns the ClusterRole through which Kubernetes' view, edit and admin roles can read these kinds,
// and the timeline, which shows each of them no more than they may read.
func ViewRole() *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "operon-offer-view", Labels: map[string]string{}}}
	for _, level := range []string{"view", "edit", "admin"} {
		role.Labels[rbacv1.GroupName+"/aggregate-to-"+level] = "true"
	}
	for _, served := range []schema.GroupVersionResource{offer.PackageManifests, offer.InstalledOperators, offer.PackageIcons, timeline.Resource} {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{
			APIGroups: []string{served.Group}, Resources: []string{served.Resource}, Verbs: []string{"get", "list", "watch"},
		})
	}
	return role
}
