// Package service runs a cluster's timeline: it records it, and serves it through the API server.
// Nothing that happens to the file ends it. It says what is wrong to whoever asks, and tries again.
package service

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/operon-dev/operon/internal/lifecycle/apiroute"
	"github.com/operon-dev/operon/internal/timeline"
	"github.com/operon-dev/operon/internal/timeline/recorder"
	"github.com/operon-dev/operon/internal/timeline/store"
)

const reopenTime = 2 * time.Second

// Options are what a timeline runs with.
type Options struct {
	// Config may read everything, review access, and write the route's objects.
	Config *rest.Config
	Log    logr.Logger
	Dir    string
	Limits store.Limits
	Route  apiroute.Route
	// Ready is called once the API server passes requests on, or that has failed.
	Ready func()
}

// An opening is the outcome of the latest attempt to open the file.
type opening struct {
	store    *store.Store
	recorder *recorder.Recorder
	err      error
}

// Run runs a timeline until ctx ends. It fails only if it cannot serve.
func Run(ctx context.Context, options Options) error {
	config := rest.CopyConfig(options.Config)
	config.UserAgent, config.QPS = "operon", -1
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	k := &keeper{Options: options}
	k.current.Store(&opening{err: errors.New("it is being opened")})
	var recording sync.WaitGroup
	defer recording.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	recording.Go(func() { k.run(ctx) })
	return options.Route.Serve(ctx, config, options.Log, apiroute.Offering{
		APIs: []schema.GroupVersion{timeline.Resource.GroupVersion()}, Handler: newHandler(cluster, options.Log, k.current.Load), Settled: options.Ready,
	})
}

// A keeper keeps a file open and a recorder running.
type keeper struct {
	Options
	current atomic.Pointer[opening]
	// lost is set from the time that a damaged file is set aside until its successor says so.
	lost bool
}

func (k *keeper) run(ctx context.Context) {
	for logged := ""; ; {
		err := k.record(ctx)
		if errors.Is(err, store.ErrDamaged) {
			var aside string
			cause := err
			if aside, err = store.SetAside(k.Dir); err == nil {
				k.Log.Error(cause, "The timeline begins anew", "damagedFile", aside)
				k.lost = true
				continue
			}
		}
		if ctx.Err() != nil {
			return
		}
		if k.current.Store(&opening{err: err}); fmt.Sprint(err) != logged {
			logged = fmt.Sprint(err)
			k.Log.Error(err, "The timeline is not being recorded")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reopenTime):
		}
	}
}

func (k *keeper) record(ctx context.Context) (err error) {
	s, err := store.Open(ctx, k.Dir, k.Limits)
	if err != nil {
		return err
	}
	defer func() {
		k.current.Store(&opening{err: errors.New("it is being opened again")})
		err = errors.Join(err, s.Close())
	}()
	if k.lost {
		if err := s.Write(ctx, func(tx *store.Tx) error {
			now := time.Now()
			tx.Miss(now, now, "the file was damaged, and the history before this is lost")
			return nil
		}); err != nil {
			return err
		}
		k.lost = false
	}
	r := recorder.New(s, k.Log)
	k.current.Store(&opening{store: s, recorder: r})
	return r.Run(ctx, k.Config)
}
