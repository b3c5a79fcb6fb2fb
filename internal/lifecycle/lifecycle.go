// Package lifecycle is the manager: the controllers that install and run operators through OLM's kinds.
//
// A CatalogSource offers bundles. A Subscription resolves one, stores it whole as a release, and makes an InstallPlan.
// The plan creates the CRDs, the RBAC and the ClusterServiceVersion, and that runs the operator.
// Each kind has a package beneath this one.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/kubeeffect"
	"github.com/operon-dev/operon/internal/lifecycle/apiroute"
	"github.com/operon-dev/operon/internal/lifecycle/catalogsource"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/components"
	"github.com/operon-dev/operon/internal/lifecycle/csv"
	"github.com/operon-dev/operon/internal/lifecycle/election"
	"github.com/operon-dev/operon/internal/lifecycle/installplan"
	"github.com/operon-dev/operon/internal/lifecycle/operatorcondition"
	"github.com/operon-dev/operon/internal/lifecycle/operatorgroup"
	"github.com/operon-dev/operon/internal/lifecycle/packageserver"
	"github.com/operon-dev/operon/internal/lifecycle/retention"
	"github.com/operon-dev/operon/internal/lifecycle/subscription"
	"github.com/operon-dev/operon/internal/offer"
	"github.com/operon-dev/operon/internal/olm"
	"github.com/operon-dev/operon/internal/takeover"
	"github.com/operon-dev/operon/internal/timeline"
)

// Options are what a manager runs with.
type Options struct {
	// Config has an administrator's rights.
	Config *rest.Config
	Log    logr.Logger
	Opener sources.Opener
	// Identity names this manager among those of the cluster, of which one leads and the others stand by.
	Identity election.Identity
	// Pod is the manager's own, if it runs in one.
	Pod client.ObjectKey
	// Route is how the API server reaches the package server.
	Route apiroute.Route
	// Ordered has an operator's first Pods wait until the operators that it depends on run.
	Ordered bool
	// Folders each get a CatalogSource. They are what [CheckFolders] returned.
	Folders []string
	// Answering, if set, is called once the package server's answers are whole, whether or not this manager leads,
	// and with false when it has stood down for OLM.
	Answering func(bool)
	// Ready is called once this manager leads, OLM's kinds and the package server are served, and the stock objects exist.
	// Catalogs may not be indexed yet.
	Ready func()
}

// A run is one manager, from its start to its stop.
type run struct {
	Options
	client   client.Client
	packages *packageserver.Server
}

// Run runs a manager until ctx ends. It serves what is on offer from the start; once it leads, it sets up the cluster
// and runs the controllers. It fails if it loses the lead. While OLM's controllers run, it does none of that.
func Run(ctx context.Context, options Options) (err error) {
	r := &run{Options: options}
	r.Config = kubeeffect.Config(options.Config)
	r.Config.UserAgent = "operon"
	r.Config.QPS = -1 // the API server's own fairness is the limit
	if r.client, err = client.New(r.Config, client.Options{Scheme: olm.NewScheme()}); err != nil {
		return err
	}
	r.Ready = sync.OnceFunc(options.Ready)
	return takeover.Guard(ctx, r.Config, r.Log, r.manage)
}

// manage lasts for as long as OLM stays away.
func (r *run) manage(ctx context.Context) (err error) {
	defer func() {
		if r.Answering != nil && takeover.Displaced(ctx) {
			r.Answering(false)
		}
	}()
	if r.packages, err = packageserver.New(r.Config, r.Log); err != nil {
		return fmt.Errorf("start the package server: %w", err)
	}
	if r.Identity == election.Up {
		if err := election.Reserve(ctx, r.client); err != nil {
			return err
		}
		if err := takeover.Run(ctx, r.Config, r.Log); err != nil {
			return err
		}
		won := make(chan struct{})
		close(won)
		return r.work(ctx, won)
	}
	if holder, err := election.Holder(ctx, r.client); err != nil {
		return err
	} else if holder == election.Up {
		return election.ErrUp
	}
	if err := prepare(ctx, r.client); err != nil {
		return fmt.Errorf("set up the manager: %w", err)
	}
	return election.Run(ctx, r.Config, r.Log, r.Identity, r.work)
}

func (r *run) work(ctx context.Context, won <-chan struct{}) error {
	routed, acting := make(chan struct{}), make(chan struct{})
	var announcing <-chan struct{} = acting
	if r.Identity == election.Up {
		announcing = won // while the cluster is set up, so that it adds nothing to the time of a start
	}
	parts, ctx := errgroup.WithContext(ctx)
	// The package server outlasts the route, by which requests arrive for a moment after a stop.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	parts.Go(func() error { return r.packages.Run(serving) })
	parts.Go(func() error {
		defer stopServing()
		return r.Route.Serve(ctx, r.Config, r.Log, apiroute.Offering{
			APIs: offer.Versions(), Handler: r.packages.Handler(), Leading: announcing, Settled: func() { close(routed) },
			Deserted: func() bool { return takeover.Displaced(ctx) },
		})
	})
	if r.Identity != election.Up {
		// A recorder that dies with its node cannot withdraw its own API.
		parts.Go(func() error {
			return apiroute.Absent{Service: timeline.ServiceName}.Serve(ctx, r.Config, r.Log, apiroute.Offering{
				APIs: []schema.GroupVersion{timeline.Resource.GroupVersion()}, Leading: acting, Settled: func() {},
			})
		})
	}
	parts.Go(func() error { return r.runControllers(ctx, won, acting) })
	parts.Go(func() error {
		if r.Answering != nil && r.packages.AwaitCatalogs(ctx) == nil {
			r.Answering(true)
		}
		return nil
	})
	for _, reached := range []chan struct{}{routed, acting} {
		select {
		case <-reached:
		case <-ctx.Done():
			return parts.Wait()
		}
	}
	r.Ready()
	return parts.Wait()
}

// runControllers closes acting once the manager has won and has set up the cluster. Until then it only reads.
func (r *run) runControllers(ctx context.Context, won <-chan struct{}, acting chan struct{}) error {
	lead := sync.OnceValue(func() error {
		if r.Identity != election.Up { // that one has taken over before it announced its package server
			if err := takeover.Run(ctx, r.Config, r.Log); err != nil {
				return err
			}
		}
		if err := setUp(ctx, r.client, r.Folders); err != nil {
			return fmt.Errorf("set up the manager: %w", err)
		}
		if r.Pod.Name != "" {
			if err := shareLogins(ctx, r.client, r.Pod); err != nil {
				r.Log.Error(err, "The built-in operators do not get the manager's pull secrets")
			}
		}
		close(acting)
		return nil
	})
	if r.Identity == election.Up {
		if err := lead(); err != nil {
			return err
		}
	}
	mgr, c, err := cluster.NewManager(ctx, r.Config, r.Log)
	if err != nil {
		return fmt.Errorf("start the manager: %w", err)
	}
	catalogs, err := catalogsource.Register(mgr, c, r.Opener, acting)
	if err := errors.Join(
		err,
		Register(heldBack{mgr, acting}, c, catalogs, r.Ordered),
		r.packages.Attach(mgr, c, catalogs),
		mgr.Add(after(won, func(context.Context) error { return lead() })),
	); err != nil {
		return fmt.Errorf("start the manager: %w", err)
	}
	return mgr.Start(ctx)
}

// Register adds the controllers that only the leader runs, which are all but that of CatalogSources.
// The test of crashes runs those that are listed here.
func Register(mgr manager.Manager, c *cluster.Cluster, catalogs *catalogsource.Registry, ordered bool) error {
	return errors.Join(
		operatorgroup.Register(mgr, c),
		subscription.Register(mgr, c, catalogs),
		installplan.Register(mgr, c),
		csv.Register(mgr, c, ordered),
		operatorcondition.Register(mgr, c),
		retention.Register(mgr, c),
		components.Register(mgr, c),
	)
}

// heldBack is a Manager whose controllers start only once a channel is closed.
type heldBack struct {
	manager.Manager
	until <-chan struct{}
}

func (m heldBack) Add(controller manager.Runnable) error {
	return m.Manager.Add(after(m.until, controller.Start))
}

func after(signal <-chan struct{}, start manager.RunnableFunc) manager.RunnableFunc {
	return func(ctx context.Context) error {
		select {
		case <-signal:
			return start(ctx)
		case <-ctx.Done():
			return nil
		}
	}
}
