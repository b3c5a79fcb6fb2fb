package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/operon-dev/operon/internal/catalog/sources"
	"github.com/operon-dev/operon/internal/deploy"
	"github.com/operon-dev/operon/internal/image"
	"github.com/operon-dev/operon/internal/lifecycle"
	"github.com/operon-dev/operon/internal/lifecycle/apiroute"
	"github.com/operon-dev/operon/internal/lifecycle/election"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/service"
	"github.com/operon-dev/operon/internal/timeline/store"
	"github.com/operon-dev/operon/internal/version"
	"github.com/operon-dev/operon/operators"
)

type managerFlags struct {
	target                        *targetFlags
	image, cacheDir, pod          string
	healthAddress, metricsAddress string
	advertised                    net.IP
	apiPort                       uint16
	ordered                       bool
	timelineDir                   string
	limits                        *store.Limits
}

func managerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "manager",
		Short: "Run the manager of a cluster in the foreground",
		Long: `Run the manager on this machine, for a cluster that is elsewhere. 'operon setup' runs the same command in Pods.

It needs a cluster administrator's rights. Of all a cluster's managers one leads, and the others stand by.
It prints a line that starts with "ready" once it leads, and logs to stderr. Ctrl-C stops it, and no operator.
Without --advertise-address the cluster has no PackageManifests and no InstalledOperators, which only tenants need.`,
	}
	f := managerFlags{target: addClusterFlags(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.image, "image", version.Image, "`name` under which the nodes find Operon's image, for the built-in operators")
	flags.StringVar(&f.cacheDir, "cache-dir", "", "`folder` for fetched catalogs (default: one for the cluster, in the user's cache folder)")
	flags.IPVar(&f.advertised, "advertise-address", nil, "IPv4 address of this machine that the API server can reach, at which to serve PackageManifests")
	flags.Uint16Var(&f.apiPort, "api-port", 0, "`port` on which to serve them (default: any that is free)")
	flags.StringVar(&f.healthAddress, "health-address", "", "`HOST:PORT` for /healthz and /readyz (default: none)")
	flags.StringVar(&f.metricsAddress, "metrics-address", "", "`HOST:PORT` for /metrics (default: none)")
	flags.BoolVar(&f.ordered, "ordered", false, "start an operator only once those that it depends on run")
	flags.StringVar(&f.timelineDir, "timeline-dir", "", "`folder` in which to record the timeline while this manager leads (default: none is recorded)")
	f.limits = addLimitFlags(flags)
	flags.StringVar(&f.pod, "pod", "", "`name` of the Pod of 'operon setup' that this is")
	cmd.Flag("pod").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *managerFlags) run(cmd *cobra.Command) error {
	if _, err := image.ParseName(f.image); err != nil {
		return usageErrorf("--image: %w", err)
	}
	if f.pod == "" && f.advertised != nil && (f.advertised.To4() == nil || f.advertised.IsUnspecified()) {
		return usageErrorf("--advertise-address must be one IPv4 address of this machine, since it becomes the name in an ExternalName Service")
	}
	if f.timelineDir != "" && f.advertised == nil {
		return usageErrorf("--timeline-dir needs --advertise-address, since a timeline is read through the API server")
	}
	log := logToStderr(cmd)
	t, err := f.target.load()
	if err != nil {
		return err
	}
	if err := t.reach(cmd.Context()); err != nil {
		return err
	}
	t.announce(cmd.ErrOrStderr())
	options, err := f.options(t.Config)
	if err != nil {
		return err
	}
	var answering atomic.Bool
	options.Log, options.Answering = log, answering.Store
	parts, ctx := errgroup.WithContext(cmd.Context())
	ready := func() { say(cmd.OutOrStdout(), "ready: leading the cluster at %s", t.Config.Host) }
	if options.Ready = ready; f.timelineDir != "" {
		recording := service.Options{
			Config: t.Config, Log: log, Dir: f.timelineDir, Limits: *f.limits, Ready: ready,
			Route: apiroute.Direct{Host: f.advertised.String(), Service: timeline.ServiceName},
		}
		options.Ready = func() { parts.Go(func() error { return service.Run(ctx, recording) }) }
	}
	parts.Go(func() error { return f.serveProbes(ctx, &answering) })
	parts.Go(func() error { return f.serveMetrics(ctx) })
	parts.Go(func() error { return lifecycle.Run(ctx, options) })
	switch err := parts.Wait(); {
	case errors.Is(err, election.ErrUp):
		return fmt.Errorf("%w; name a cluster with --kubeconfig or --context", err)
	case cmd.Context().Err() == nil:
		return err
	}
	return nil // what was under way when the stop came did not fail
}

func (f *managerFlags) options(config *rest.Config) (lifecycle.Options, error) {
	options := lifecycle.Options{
		Config: config, Identity: election.OfProcess(), Route: apiroute.Absent{Service: deploy.Name}, Ordered: f.ordered,
		Opener: sources.Opener{Builtin: operators.CatalogWithImage(f.image), CacheDir: f.cacheDir},
	}
	if f.cacheDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return options, fmt.Errorf("%w; name a folder with --cache-dir", err)
		}
		// A manager deletes from its folder whatever its own cluster has no use for.
		options.Opener.CacheDir = filepath.Join(cache, "operon", "manager", fmt.Sprintf("%.8x", sha256.Sum256([]byte(config.Host))))
	}
	if err := os.MkdirAll(options.Opener.CacheDir, 0o700); err != nil {
		return options, fmt.Errorf("make the cache folder: %w; name another with --cache-dir", err)
	}
	direct := apiroute.Direct{Host: f.advertised.String(), Port: int(f.apiPort), Service: deploy.Name}
	if f.pod != "" {
		options.Identity, direct.Owner = election.OfPod(f.pod), deploy.Owner()
		options.Pod = client.ObjectKey{Namespace: deploy.Namespace, Name: f.pod}
	}
	switch {
	case f.advertised.To4() != nil:
		options.Route = direct
	case f.pod != "" && f.advertised == nil:
		options.Route = apiroute.Shared{
			Service: client.ObjectKey{Namespace: deploy.Namespace, Name: deploy.Name}, Selector: deploy.Selector(), Pod: f.pod, Port: direct.Port, Owner: direct.Owner,
		}
	}
	return options, nil
}

func (f *managerFlags) serveProbes(ctx context.Context, answering *atomic.Bool) error {
	if f.healthAddress == "" {
		return nil
	}
	probes := http.NewServeMux()
	probes.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	probes.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !answering.Load() {
			http.Error(w, "the manager has yet to read the cluster and its catalogs", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := manager.Server{Name: "probes", Server: &http.Server{Addr: f.healthAddress, Handler: probes, ReadHeaderTimeout: 30 * time.Second}}
	if err := server.Start(ctx); err != nil {
		return fmt.Errorf("--health-address: %w", err)
	}
	return nil
}

func (f *managerFlags) serveMetrics(ctx context.Context) error {
	if f.metricsAddress == "" {
		return nil
	}
	server, err := metricsserver.NewServer(metricsserver.Options{BindAddress: f.metricsAddress}, nil, nil)
	if err == nil && server != nil {
		err = server.Start(ctx)
	}
	if err != nil {
		return fmt.Errorf("--metrics-address: %w", err)
	}
	return nil
}
