package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/operon-dev/operon/internal/pause"
)

// An Access is what a client needs to reach a cluster, kept up to date. It is safe for concurrent use.
type Access struct {
	_      [0]func() // not comparable, so that it may gain any field
	latest atomic.Pointer[accessState]
	done   <-chan struct{}
}

type accessState struct {
	endpoints   []string
	credentials *Credentials
	// outdated is closed once there is a later state.
	outdated chan struct{}
}

// Follow waits until clients may connect. It then observes the cluster every second until ctx ends, and keeps the
// Access up to date. While the cluster cannot be observed, the Access stays as it was. It changes nothing.
func (c *Cluster) Follow(ctx context.Context) (*Access, error) {
	a := &Access{done: ctx.Done()}
	for {
		err := a.refresh(ctx, c)
		if err == nil {
			break
		}
		if !pause.For(ctx, inMotion) {
			return nil, fmt.Errorf("wait for the cluster: %w", errors.Join(ctx.Err(), err))
		}
	}
	go func() {
		for pause.For(ctx, atRest) {
			_ = a.refresh(ctx, c)
		}
	}()
	return a, nil
}

func (a *Access) refresh(ctx context.Context, c *Cluster) error {
	status, err := c.Observe(ctx)
	if err != nil {
		return err
	}
	if status.Credentials == nil || len(status.Endpoints) == 0 {
		return errors.New(status.Message)
	}
	next := &accessState{endpoints: status.Endpoints, credentials: status.Credentials, outdated: make(chan struct{})}
	if previous := a.latest.Swap(next); previous != nil {
		close(previous.outdated)
	}
	return nil
}

// Endpoints returns a URL for each voter.
func (a *Access) Endpoints() []string { return slices.Clone(a.latest.Load().endpoints) }

// Changes yields the endpoints at once, and again whenever they change, until the context of [Cluster.Follow] ends.
// A slow reader skips to the latest.
func (a *Access) Changes() iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		var told []string
		for {
			state := a.latest.Load()
			if !slices.Equal(state.endpoints, told) && !yield(slices.Clone(state.endpoints)) {
				return
			}
			told = state.endpoints
			select {
			case <-a.done:
				return
			case <-state.outdated:
			}
		}
	}
}

// TLS returns a client's settings, or nil if the cluster serves clients without TLS. Each handshake uses the certificate
// and the authorities of its moment, so a client needs no restart when they are renewed or rotated.
func (a *Access) TLS() *tls.Config {
	if len(a.latest.Load().credentials.CA) == 0 {
		return nil
	}
	return followingTLS(func() (*Credentials, []string) {
		state := a.latest.Load()
		return state.credentials, state.endpoints
	})
}
