package standalone

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/operon-dev/operon/etcd"
	"github.com/operon-dev/operon/internal/pause"
)

const (
	// rereadEvery is how often the config is read. An edit counts once two readings agree, so half a save never does.
	rereadEvery = 500 * time.Millisecond
	// retryEvery is how often a config that was refused is tried again. A try may run a program, or log in to hosts.
	retryEvery = 10 * time.Second
)

// A Log takes a sentence about what is happening. It may be called from several goroutines at once.
type Log func(sentence string)

// Run keeps the cluster until ctx ends, following edits of the file, and leaves the members running.
// It stands by while another process keeps it. It calls ready once, when the cluster is first settled.
func (c *Config) Run(ctx context.Context, log Log, ready func(endpoints []string, environmentFile string)) error {
	s := &supervisor{log: log, versions: versions{}}
	s.settled = func(status etcd.Status) { ready(status.Endpoints, c.place.folder.environment()) }
	// A fault is better told now than when it is this process's turn.
	if _, err := s.versions.complete(ctx, c); err != nil {
		return err
	}
	stoodBy := false
	unlock, err := c.place.folder.lock(ctx, func(other string) error {
		log(fmt.Sprintf("Standing by: %s keeps this cluster. This one takes over when that ends.", other))
		stoodBy = true
		return nil
	})
	if ctx.Err() != nil && err != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	defer s.stop()
	if stoodBy {
		// The other may have followed edits meanwhile, so what was read at the start must not be stored.
		log("Taking over.")
		err = s.resume(ctx, c)
	} else {
		err = s.apply(ctx, c)
	}
	if err == nil {
		s.followEdits(ctx)
		log("Ending. The members go on serving; 'operon etcd stop' stops them.")
	}
	return err
}

// A supervisor runs the engine for the latest good config. Its process has the folder's lock.
type supervisor struct {
	log      Log
	versions versions
	// settled is called at most once.
	settled func(etcd.Status)

	site *site
	spec etcd.Spec
	// end stops the engine, and waits for it.
	end func()
	// told is the state that was last logged.
	told string
}

// resume takes over with the file as it is now, or if that is faulty, with the stored spec and the place that c has.
func (s *supervisor) resume(ctx context.Context, c *Config) error {
	if now, err := Load(c.path); err == nil && now.place.folder == c.place.folder && s.apply(ctx, now) == nil {
		return nil
	}
	site, err := c.openInSight(ctx)
	if err == nil {
		s.start(ctx, site)
	}
	return err
}

// apply makes c the config that is followed. If it fails, the last good one stays.
func (s *supervisor) apply(ctx context.Context, c *Config) error {
	spec, err := s.versions.complete(ctx, c)
	switch {
	case err != nil:
		return err
	case s.site != nil && c.place.folder != s.site.place.folder:
		return fmt.Errorf("%s: the cluster's folder would change from %s to %s, which means another cluster: put folder or name back", c.path, s.site.place.folder, c.place.folder)
	case s.site != nil && reflect.DeepEqual(c.place, s.site.place) && reflect.DeepEqual(spec, s.spec):
		return nil
	}
	site, err := c.openInSight(ctx)
	if err != nil {
		return err
	}
	old := s.site
	moved := old == nil || !reflect.DeepEqual(c.place, old.place)
	if old != nil && moved {
		// No pass may see the new spec with the old hosts.
		s.end()
	}
	if err := site.store(ctx, spec); err != nil {
		site.close()
		if old != nil && moved {
			s.start(ctx, old)
		}
		return err
	}
	if s.spec = spec; old != nil {
		s.log(fmt.Sprintf("Following a change of %s, or of a file that it names.", c.path))
	}
	if !moved {
		site.close()
		return nil
	}
	if old != nil {
		old.close()
	}
	s.start(ctx, site)
	return nil
}

func (s *supervisor) start(ctx context.Context, site *site) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	s.site, s.end = site, func() { cancel(); running.Wait() }
	running.Go(func() {
		site.cluster.Run(ctx, func(status etcd.Status, err error) { s.report(ctx, site.place.folder, status, err) })
	})
	running.Go(func() {
		if err := site.checkHosts(ctx); err != nil && ctx.Err() == nil {
			s.log("Warning: " + err.Error())
		}
	})
}

func (s *supervisor) stop() {
	if s.site != nil {
		s.end()
		s.site.close()
	}
}

func (s *supervisor) report(ctx context.Context, f folder, status etcd.Status, err error) {
	if status.State != "" && state(status) != s.told {
		s.told = state(status)
		s.log(s.told)
	}
	for _, action := range status.Actions {
		s.log(action.Message)
	}
	if err != nil {
		s.log("Error, to be tried again: " + err.Error())
	}
	if err := f.publish(ctx, status); err != nil {
		s.log("Warning: the files for clients are out of date: " + err.Error())
	} else if status.State == etcd.Settled && s.settled != nil {
		s.settled(status)
		s.settled = nil
	}
}

func state(status etcd.Status) string {
	return fmt.Sprintf("%s (%s): %s", status.State, status.Reason, status.Message)
}

func (s *supervisor) followEdits(ctx context.Context) {
	var previous *Config
	var previousFault, toldFault string
	var retryAt time.Time
	for pause.For(ctx, rereadEvery) {
		c, err := Load(s.site.path)
		steady := reflect.DeepEqual(c, previous) && faultOf(err) == previousFault
		if previous, previousFault = c, faultOf(err); !steady {
			retryAt = time.Time{}
		}
		if !steady || time.Now().Before(retryAt) {
			continue
		}
		if err == nil {
			err = s.apply(ctx, c)
		}
		fault := faultOf(err)
		if fault != "" {
			retryAt = time.Now().Add(retryEvery)
		}
		switch {
		case fault == toldFault || ctx.Err() != nil:
		case fault == "":
			s.log(s.site.path + " is good again.")
		default:
			s.log("Warning: the last good config stays, because of this: " + fault)
		}
		toldFault = fault
	}
}

func faultOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Stop stops the members and keeps their data. It refuses while a process keeps the cluster.
func (c *Config) Stop(ctx context.Context) error {
	s, err := c.openExisting(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	unlock, err := c.place.folder.lock(ctx, func(other string) error {
		return fmt.Errorf("%s keeps this cluster, and would start the members again: end that 'operon etcd run' first", other)
	})
	if err != nil {
		return err
	}
	defer unlock()
	return s.cluster.Stop(ctx)
}
