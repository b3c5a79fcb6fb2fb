package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/pause"
)

// watchEvery is how often a pass that takes a snapshot checks whether it has better things to do.
const watchEvery = time.Second

const (
	backUpFirst     verb = "back up"
	enableDowngrade verb = "enable the downgrade of"
	cancelDowngrade verb = "cancel the downgrade of"
)

var upgradeVerbs = verbs{
	backUpFirst:     {Action{"BackupTaken", "Took a snapshot of %s before changing its server"}, (*pass).backUpFirst},
	enableDowngrade: {Action{"DowngradeEnabled", "Had etcd begin to downgrade %s"}, (*pass).downgrade},
	cancelDowngrade: {Action{"DowngradeCancelled", "Cancelled the downgrade of %s"}, (*pass).downgrade},
}

func (p *pass) downgrade(ctx context.Context, s step) error {
	return p.ask(ctx, s, "cluster", func(ctx context.Context, via string) error {
		if s.verb == cancelDowngrade {
			return p.etcd.cancelDowngrade(ctx, via)
		}
		return p.etcd.enableDowngrade(ctx, via, s.version.minor())
	})
}

var errMemberEnded = errors.New("a member has ended or lost its data")

// backUpFirst takes as long as the data needs. So that no repair waits for it, it gives up if a member is lost meanwhile.
func (p *pass) backUpFirst(ctx context.Context, s step) error {
	before, err := p.intactCount(ctx)
	if err != nil {
		return err
	}
	watched, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for pause.For(watched, watchEvery) {
			if now, err := p.intactCount(watched); err == nil && now < before {
				cancel(errMemberEnded)
			}
		}
	})
	taken, err := p.backUp(watched, backupLabel.FindString("before-"+strings.ToLower(cmp.Or(string(s.version), "change"))))
	cancel(nil)
	watcher.Wait()
	switch {
	case err == nil:
		p.record.Upgrade.Snapshot = priorSnapshot{At: p.now(), File: taken.File}
	case errors.Is(context.Cause(watched), errMemberEnded):
		return fmt.Errorf("%w (%w)", errNotNow, errMemberEnded)
	default:
		p.record.Upgrade.Snapshot = priorSnapshot{At: p.now(), Error: err.Error()}
	}
	return errors.Join(err, p.save(ctx))
}

func (p *pass) intactCount(ctx context.Context) (int, error) {
	instances, err := p.Runtime.List(ctx)
	return len(slices.DeleteFunc(instances, func(i instance.Instance) bool { return i.State != instance.Running || i.Empty })), err
}
