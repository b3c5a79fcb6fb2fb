package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/operon-dev/operon/internal/console"
	"github.com/operon-dev/operon/internal/controlplane"
	"github.com/operon-dev/operon/internal/controlplane/images"
	"github.com/operon-dev/operon/internal/kubeeffect"
	"github.com/operon-dev/operon/internal/lifecycle/apiroute"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/service"
	"github.com/operon-dev/operon/internal/timeline/store"
	"github.com/operon-dev/operon/internal/updir"
)

type upFlags struct {
	dir           string
	catalogs      []string
	demo          bool
	simulatePods  bool
	allowedImages images.Patterns
	limits        *store.Limits
	consolePort   uint16
}

func upCommand() *cobra.Command {
	var f upFlags
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a control plane and the manager on this machine",
		Long: `Run a real Kubernetes API server, its controllers, a local node, the manager and the web console,
in the foreground and on loopback.

Everything is kept in one folder and outlives a restart. Ctrl-C stops every process that was started.
The local node isolates nothing: whoever can create a Pod has your access to this machine.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.dir, "dir", "", "`folder` to keep everything in (default: $OPERON_DIR, $XDG_DATA_HOME/operon, ~/.local/share/operon)")
	flags.StringArrayVar(&f.catalogs, "catalog", nil, "catalog to offer: a `SRC` is a folder, an image, a git URL or grpc://HOST:PORT; may be repeated")
	flags.BoolVar(&f.demo, "demo", false, "install the etcd operator, and watch it replace a member that is destroyed")
	flags.BoolVar(&f.simulatePods, "simulate-pods", false, "mark Pods that cannot run here as ready, without running them")
	flags.Var(&f.allowedImages, "allow-image", "pull and run images that match `pattern`, in which * stands for any text; may be repeated")
	flags.Uint16Var(&f.consolePort, "console-port", 0, "loopback `port` of the web console (default: any that is free)")
	f.limits = addLimitFlags(flags)
	return cmd
}

func (f *upFlags) run(cmd *cobra.Command) (err error) {
	dir, err := f.folder(cmd)
	if err != nil {
		return err
	}
	if f.catalogs, err = checkCatalogs(f.catalogs); err != nil {
		return err
	}
	listener, err := listenOnLoopback(cmd.Context(), "--console-port", f.consolePort)
	if err != nil {
		return err
	}
	defer listener.Close()
	// Neither a second Ctrl-C nor a closed terminal may cut the stop short: processes would be left behind.
	signal.Notify(make(chan os.Signal, 1), append(stopSignals(), syscall.SIGPIPE)...)

	claim, err := dir.Claim(cmd.Context())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, claim.Release()) }()

	cmd.PrintErrf("Starting in %s\n", dir)
	defer context.AfterFunc(cmd.Context(), func() { cmd.PrintErrln("Stopping") })()
	options := controlplane.Options{Folder: claim, SimulatePods: f.simulatePods, AllowedImages: f.allowedImages}
	err = controlplane.Run(cmd.Context(), options, func(ctx context.Context, admin *rest.Config) error {
		return f.serve(ctx, cmd, dir, admin, listener)
	})
	if err != nil {
		return fmt.Errorf("%w (logs are in %s)", err, dir.Logs())
	}
	return claim.MarkStopped()
}

func (f *upFlags) folder(cmd *cobra.Command) (updir.Dir, error) {
	switch {
	case f.dir != "":
		return updir.At(f.dir)
	case cmd.Flags().Changed("dir"):
		return "", usageErrorf("--dir is empty; name a folder, or leave the flag out")
	default:
		return updir.Default()
	}
}

// serve runs the manager, the timeline, the console, and the demo if it was asked for, until ctx ends.
func (f *upFlags) serve(ctx context.Context, cmd *cobra.Command, dir updir.Dir, admin *rest.Config, listener net.Listener) error {
	log := controlplane.NewLogger(dir.Log("manager"))
	ctrllog.SetLogger(log)
	ready, recording := make(chan struct{}), make(chan struct{})
	web, link := console.NewLocal(consoleOptions(kubeeffect.Config(admin), metav1.NamespaceDefault, log), listener.Addr())
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return web.Serve(running, listener) })
	group.Go(func() error {
		return service.Run(running, service.Options{
			Config: admin, Log: log, Dir: dir.Timeline(), Limits: *f.limits, Ready: func() { close(recording) },
			Route: apiroute.Direct{Host: "127.0.0.1", Service: timeline.ServiceName, Certain: true},
		})
	})
	group.Go(func() error {
		return runManager(running, managerOptions{
			Config:   rest.CopyConfig(admin),
			Log:      log,
			Catalogs: f.catalogs,
			CacheDir: dir.Cache("manager"),
			Ready:    sync.OnceFunc(func() { close(ready) }),
		})
	})
	group.Go(func() error {
		for _, reached := range []chan struct{}{ready, recording} {
			select {
			case <-running.Done():
				return nil
			case <-reached:
			}
		}
		_, _ = fmt.Fprintf(cmd.OutOrStdout(), "ready: %s, kubeconfig %s\nconsole: %s\n", admin.Host, dir.Kubeconfig(), link)
		group.Go(func() error {
			warnOfCatalogs(running, cmd, admin, f.catalogs)
			return nil
		})
		if !f.demo {
			return nil
		}
		// Staying up lets the user look into a failure, and do what its message asks.
		if err := runDemo(running, rest.CopyConfig(admin), dir, cmd.OutOrStdout()); err != nil && running.Err() == nil {
			cmd.PrintErrf("operon: %v\nThe control plane stays up; Ctrl-C stops it.\n", err)
		}
		return nil
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil // what was under way when the stop came did not fail
}
