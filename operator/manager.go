package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/explore/rig"
	"github.com/operon-dev/operon/internal/kubeeffect"
	"github.com/operon-dev/operon/operator/internal/serving"
)

// leaseRenewDeadline is controller-runtime's default, which the lock needs in order to bound its requests.
const leaseRenewDeadline = 10 * time.Second

// newManager also returns the Manager's webhook server, since asking the Manager for it would have it started.
func (o Operator) newManager(ctx context.Context, s settings) (manager.Manager, *serving.Server, error) {
	config, contextNamespace, err := loadKubeconfig(s.kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme)
	if o.AddToScheme != nil {
		kinds.Register(o.AddToScheme)
	}
	if err := kinds.AddToScheme(scheme); err != nil {
		return nil, nil, fmt.Errorf("register kinds: %w", err)
	}
	leaseNamespace := cmp.Or(s.leaseNamespace, contextNamespace)
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, leaseNamespace, o.Name,
		resourcelock.ResourceLockConfig{Identity: leaderIdentity()}, config, leaseRenewDeadline)
	if err != nil {
		return nil, nil, fmt.Errorf("prepare leader election: %w", err)
	}
	webhooks, err := serving.New(serving.Options{
		Operator: o.Name, Address: s.webhookAddress, CertificateDir: s.webhookCertDir,
		Service: client.ObjectKey{Namespace: cmp.Or(os.Getenv("POD_NAMESPACE"), leaseNamespace), Name: s.webhookService},
	})
	if err != nil {
		return nil, nil, err
	}
	rigged := rig.From(ctx)
	config.Wrap(rigged.Transport)
	mgr, err := manager.New(kubeeffect.Config(config), manager.Options{
		Scheme:      scheme,
		Logger:      withoutFalseAlarm(log.Log),
		BaseContext: func() context.Context { return context.WithoutCancel(ctx) },
		Cache:       cache.Options{DefaultNamespaces: cacheNamespaces(s.namespaces), NewInformer: rigged.NewInformer},
		MapperProvider: func(config *rest.Config, httpClient *http.Client) (meta.RESTMapper, error) {
			if rigged.Mapper != nil {
				return rigged.Mapper, nil
			}
			return apiutil.NewDynamicRESTMapper(config, httpClient)
		},
		NewCache: func(config *rest.Config, options cache.Options) (cache.Cache, error) {
			inner, err := cache.New(config, options)
			return scopedCache{inner, s.namespaces, rigged.NewInformer, client.ObjectKey{Namespace: leaseNamespace, Name: o.Name}}, err
		},
		LeaderElection:                      s.leaderElect,
		LeaderElectionID:                    o.Name,
		LeaderElectionResourceLockInterface: lock,
		LeaderElectionReleaseOnCancel:       true,
		RenewDeadline:                       new(leaseRenewDeadline),
		HealthProbeBindAddress:              s.healthAddress,
		Metrics:                             metricsserver.Options{BindAddress: s.metricsAddress},
		WebhookServer:                       webhooks,
	})
	if err != nil {
		return nil, nil, err
	}
	if s.leaderElect {
		if err := checkRules(ctx, mgr.GetClient(), declared.LeaseRules(o.Name), []string{leaseNamespace}); err != nil {
			return nil, nil, fmt.Errorf("prepare leader election: %w", err)
		}
	}
	return mgr, webhooks, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping), webhooks.Attach(mgr))
}

func loadKubeconfig(path string) (config *rest.Config, namespace string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil)
	if config, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
	} else if err != nil {
		return nil, "", fmt.Errorf("read kubeconfig: %w", err)
	}
	config.QPS = -1 // The API server's own priority and fairness does this better.
	namespace, _, err = loader.Namespace()
	return config, namespace, err
}

// leaderIdentity is the Pod's UID where the Deployment supplies it. A container never runs twice in one Pod,
// so after a crash it may take up its lease at once, and not wait for it to expire.
func leaderIdentity() string {
	return hostname() + "_" + cmp.Or(os.Getenv("POD_UID"), string(uuid.NewUUID()))
}

// A scopedCache tells [Add] how its Manager's cache was made, which a Manager has no way to say.
type scopedCache struct {
	cache.Cache
	namespaces  []string
	newInformer rig.NewInformer
	home        client.ObjectKey
}

// Home is for package home.
func (c scopedCache) Home() client.ObjectKey { return c.home }

// cacheOptions are those that every cache of a Manager's controllers starts from.
func cacheOptions(mgr manager.Manager) cache.Options {
	scoped, _ := mgr.GetCache().(scopedCache)
	return cache.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: mgr.GetHTTPClient(), NewInformer: scoped.newInformer}
}

func namespacesOf(mgr manager.Manager) []string {
	scoped, _ := mgr.GetCache().(scopedCache)
	return scoped.namespaces
}

func cacheNamespaces(namespaces []string) map[string]cache.Config {
	if len(namespaces) == 0 {
		return nil
	}
	configs := map[string]cache.Config{}
	for _, namespace := range namespaces {
		configs[namespace] = cache.Config{}
	}
	return configs
}

// ownNamespace is that of the operator's Pod.
func ownNamespace() string {
	if namespace := os.Getenv("POD_NAMESPACE"); namespace != "" {
		return namespace
	}
	_, namespace, _ := loadKubeconfig("") // If it is empty, the request that needs it says so.
	return namespace
}
