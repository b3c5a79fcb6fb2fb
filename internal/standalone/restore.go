package standalone

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/etcd/backup"
	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/pause"
)

// ErrHasData refuses a restore over a cluster's data that nobody agreed to.
var ErrHasData = errors.New("the cluster has data, and a restore would replace all of it")

const watchEvery = 250 * time.Millisecond

// A RestoreRequest is what "operon etcd restore" is given.
type RestoreRequest struct {
	// Source is the name of a file where backups go, or a path.
	Source string
	// ReplaceData is the consent to restore over a cluster that has started.
	ReplaceData bool
	// Timeout bounds the wait for the cluster, once the snapshot is verified and in place.
	Timeout time.Duration
}

// Restore replaces the cluster's data with a snapshot's, or makes the cluster from it, and waits until it is settled.
// Unless another process keeps the cluster, this one does for so long.
func (c *Config) Restore(ctx context.Context, request RestoreRequest, log Log) (Status, error) {
	s, err := c.open()
	if err != nil {
		return Status{}, err
	}
	defer s.close()
	restore, location, err := s.find(ctx, request.Source)
	if err != nil {
		return Status{}, err
	}
	before, err := s.cluster.Observe(ctx)
	if err != nil {
		return Status{}, err
	}
	instances, err := s.cluster.Runtime.List(ctx)
	if err != nil {
		return Status{}, err
	}
	// In the midst of a recovery there are no members, and yet there is data.
	hasData := len(before.Members) > 0 || slices.ContainsFunc(instances, mayHaveRun)
	if hasData && !request.ReplaceData {
		return Status{}, ErrHasData
	}
	awaiting, keeper := *c, &supervisor{log: log, versions: versions{}}
	awaiting.spec.Recovery.AwaitRestore = c.spec.Recovery.AwaitRestore || !hasData
	spec, err := keeper.versions.complete(ctx, &awaiting)
	if err != nil {
		return Status{}, err
	}

	log("Verifying and unpacking " + location)
	if _, err := s.cluster.Restore(ctx, spec, restore); err != nil {
		return Status{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, request.Timeout, fmt.Errorf("the cluster is not settled after %v", request.Timeout))
	defer cancel()
	status, err := s.await(ctx, restore.ID, keeper, &awaiting)
	if err != nil {
		return Status{}, fmt.Errorf("%w. The restore is recorded: 'operon etcd run' finishes it, and 'operon etcd status' shows how far it is", err)
	}
	if len(before.Endpoints) > 0 && !slices.Equal(before.Endpoints, status.Endpoints) {
		status.Warnings = append(status.Warnings, "the endpoints have changed, and clients with a fixed list need the new ones")
	}
	return status, nil
}

func mayHaveRun(inst instance.Instance) bool {
	return inst.State != instance.Stopped || inst.Exit != nil
}

// find takes a source with no slash for a file where backups go, or failing that for one in the working folder.
func (s *site) find(ctx context.Context, source string) (request etcd.RestoreRequest, location string, err error) {
	request = etcd.RestoreRequest{ID: rand.Text(), File: source}
	if !strings.Contains(source, "/") {
		files, err := s.cluster.Backups.List(ctx)
		if slices.ContainsFunc(files, func(f backup.File) bool { return f.Name == source }) {
			return request, s.place.locate(source), nil
		}
		if _, absent := os.Stat(source); absent != nil {
			return request, "", cmp.Or(err, fmt.Errorf("there is no backup %q in %s; 'operon etcd backups' lists them", source, s.place.locate("")))
		}
	}
	path, err := filepath.EvalSymlinks(source)
	if errors.Is(err, fs.ErrNotExist) {
		return request, "", fmt.Errorf("there is no file %s", source)
	} else if err != nil {
		return request, "", err
	}
	request.File = filepath.Base(path)
	request.From, err = s.place.encrypted(backup.Folder(filepath.Dir(path)))
	return request, source, err
}

// await returns once the restore is carried out and the cluster is settled. It has keeper follow c whenever no other
// process keeps the cluster.
func (s *site) await(ctx context.Context, id string, keeper *supervisor, c *Config) (Status, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var keeping sync.WaitGroup
	defer keeping.Wait()
	defer cancel(nil)
	var inCharge atomic.Bool
	keeping.Go(func() {
		unlock, err := s.place.folder.lock(ctx, func(string) error { return nil })
		if err == nil {
			defer unlock()
			defer keeper.stop()
			inCharge.Store(true)
			err = keeper.apply(ctx, c)
		}
		if err != nil {
			cancel(err)
		}
		<-ctx.Done()
	})

	var last etcd.Status
	for pause.For(ctx, watchEvery) {
		seen, err := s.cluster.Observe(ctx)
		switch {
		case err != nil:
		case seen.State == etcd.Settled && seen.Restored != nil && seen.Restored.ID == id:
			status := s.describe(seen)
			if inCharge.Load() {
				status.Warnings = append(status.Warnings, notRunning)
				return status, s.place.folder.publish(ctx, seen)
			}
			status.Supervisor = s.place.folder.supervisor()
			return status, nil
		case seen.Message != last.Message:
			if last = seen; !inCharge.Load() {
				keeper.log(state(seen))
			}
		}
	}
	if last.State == "" {
		return Status{}, context.Cause(ctx)
	}
	return Status{}, fmt.Errorf("%w (%s)", context.Cause(ctx), last.Message)
}
