// Package controlplane runs the real kube-apiserver on embedded etcd, the upstream controllers that operators
// rely on, and the local node.
//
// It links all of the API server, so only the command imports it; tests start the built binary.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/controlplane/images"
	"github.com/operon-dev/operon/internal/controlplane/node"
	"github.com/operon-dev/operon/internal/kubeversion"
	"github.com/operon-dev/operon/internal/updir"
)

const loopback = "127.0.0.1"

// Options say where and how the control plane runs.
type Options struct {
	Folder *updir.Claim
	// SimulatePods marks the Pods that the node cannot run as ready.
	SimulatePods bool
	// AllowedImages are those that the node may pull and run.
	AllowedImages images.Patterns
}

// Run starts the control plane, calls use with an administrator's config, and stops it all when use returns.
// The context of use ends when ctx does or a part fails. Being stopped through ctx is no error.
//
// Kubernetes keeps its logging, metrics and feature gates in globals, so a process can call Run only once.
func Run(ctx context.Context, options Options, use func(context.Context, *rest.Config) error) error {
	if err := kubeversion.Stamp(); err != nil {
		return err
	}
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p := &plane{Options: options, fail: fail}

	err := p.start(running)
	if err == nil {
		err = use(running, p.credentials.admin)
	}
	if ctx.Err() != nil {
		err = nil
	} else if running.Err() != nil {
		err = context.Cause(running)
	}
	for _, stop := range slices.Backward(p.stops) {
		err = errors.Join(err, stop())
	}
	return p.Folder.Explain(err)
}

// A plane is the parts that have been started. Each needs those before it, so they stop in reverse.
type plane struct {
	Options
	credentials *credentials
	standInCA   extraTrust
	fail        context.CancelCauseFunc
	stops       []func() error
}

func (p *plane) start(ctx context.Context) error {
	// The node stops its processes itself. This is for those of a run that was killed, if this one never gets that far.
	p.stops = append(p.stops, func() error { return node.StopProcesses(context.WithoutCancel(ctx), p.Folder.Dir) })

	if err := captureLogs(p.Folder.Dir); err != nil {
		return err
	}
	listener, err := p.listen(ctx)
	if err != nil {
		return fmt.Errorf("listen on loopback: %w", err)
	}
	if p.credentials, err = prepareCredentials(p.Folder.Dir, "https://"+listener.Addr().String()); err != nil {
		return fmt.Errorf("prepare credentials: %w", err)
	}
	clients, err := p.newClients()
	if err != nil {
		return err
	}
	local, err := p.prepareNode(ctx, clients)
	if err != nil {
		return fmt.Errorf("prepare the node: %w", err)
	}
	storage, err := p.startEtcd(ctx)
	if err != nil {
		return fmt.Errorf("start etcd: %w", err)
	}
	if err := p.startAPIServer(ctx, listener, storage, local); err != nil {
		return fmt.Errorf("start the API server: %w", err)
	}
	if err := p.resumeCRDs(ctx); err != nil {
		return fmt.Errorf("resume the installation of CRDs: %w", err)
	}
	if err := p.startControllers(ctx, clients); err != nil {
		return fmt.Errorf("start the controllers: %w", err)
	}
	return p.startNode(ctx, local)
}

// listen takes the last port again if it is free, so that clients and copies of the kubeconfig outlive a restart.
func (p *plane) listen(ctx context.Context) (net.Listener, error) {
	listener, err := listenOnLoopback(ctx, p.Folder.Port())
	if err != nil {
		if listener, err = listenOnLoopback(ctx, 0); err != nil {
			return nil, err
		}
	}
	return listener, p.Folder.SetPort(portOf(listener))
}

func listenOnLoopback(ctx context.Context, port int) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(loopback, strconv.Itoa(port)))
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

// spawn runs a part until its turn to stop comes, whatever becomes of ctx. If it ends sooner, the plane fails.
// The context that spawn returns ends when the part has.
func (p *plane) spawn(ctx context.Context, name string, run func(context.Context) error) context.Context {
	ctx = context.WithoutCancel(ctx)
	alive, ended := context.WithCancel(ctx)
	ctx, cancel := context.WithCancel(ctx)
	var stopErr error
	go func() {
		defer ended()
		switch err := run(ctx); {
		case ctx.Err() != nil && err != nil:
			stopErr = fmt.Errorf("stop %s: %w", name, err)
		case err != nil:
			p.fail(fmt.Errorf("%s failed: %w", name, err))
		case ctx.Err() == nil:
			p.fail(fmt.Errorf("%s stopped unasked", name))
		}
	}()
	p.stops = append(p.stops, func() error {
		cancel()
		<-alive.Done()
		return stopErr
	})
	return alive
}
