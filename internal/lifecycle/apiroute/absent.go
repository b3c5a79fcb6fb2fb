package apiroute

import (
	"context"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/lifecycle/cluster"
)

// Absent is the route of a process that the API server has no way to. It serves nothing. While it leads, it takes
// away what another route of the same Service has left, once that leads nowhere.
type Absent struct{ Service string }

// Serve implements [Route].
func (a Absent) Serve(ctx context.Context, config *rest.Config, log logr.Logger, offering Offering) error {
	k, err := newKeeper(config, log, offering.APIs, client.ObjectKey{Name: a.Service})
	if err != nil || !offering.awaitLead(ctx) {
		return err
	}
	offering.Settled()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		failure, err := k.lastingFailure(ctx)
		if failure != "" {
			log.Info("Withdrawing the APIs that another process has left", "failure", failure)
			err = k.withdraw(ctx)
		}
		if ctx.Err() == nil {
			k.report(err)
		}
	}, cluster.RetryInterval)
	return nil
}
