package etcd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/operon-dev/operon/etcd/backup"
)

// A Backup is a snapshot in a repository.
type Backup struct {
	// File is its name there. Unless that ends in ".age", it is what "etcdctl snapshot save" writes.
	File string `json:"file"`
	// Size is that of the file.
	Size int64 `json:"size"`
	// Taken is when it was begun. It holds every write that was acknowledged before, up to Revision at least.
	Taken    time.Time `json:"taken"`
	Revision int64     `json:"revision"`
	// Label is "scheduled", "manual", "before-" and a change, or what was given to [Cluster.Backup].
	Label string `json:"label"`
}

const (
	scheduledLabel = "scheduled"
	manualLabel    = "manual"
	labelPattern   = `[a-z0-9][-.a-z0-9]{0,99}`
	takenLayout    = "20060102T150405.000Z"
)

var (
	backupLabel = regexp.MustCompile(`^` + labelPattern)
	// backupName is the format of a backup's name: the cluster, its lineage, the time, the revision and the label.
	backupName = regexp.MustCompile(`^[-a-z0-9]+_[0-9a-f]{12}_([0-9T.]+Z)_r([0-9]+)_(` + labelPattern + `)\.db(\.age)?$`)

	errNoRepository = errors.New("no folder or bucket is set for backups")
	errNotStarted   = errors.New("the cluster has not started yet")
)

// Backup streams a snapshot from a healthy voter into [Cluster.Backups]. One that fails its checksum leaves no file.
//
// A label makes the call repeatable: if the cluster has a backup with that label, that one is returned.
// It has at most 100 lower-case letters, digits, dashes and dots. With none, a new backup is always taken.
//
// Like BackUpIfDue, Restore and RecoverIfDue, it takes as long as the data needs.
// Call it beside the loop that calls Reconcile.
func (c *Cluster) Backup(ctx context.Context, label string) (Backup, error) {
	switch {
	case label == scheduledLabel || label == manualLabel:
		return Backup{}, fmt.Errorf("the label %q is reserved: choose another", label)
	case backupLabel.FindString(label) != label:
		return Backup{}, fmt.Errorf("%q cannot label a backup: use at most 100 lower-case letters, digits, dashes and dots", label)
	}
	p, err := c.begin(ctx)
	if err != nil {
		return Backup{}, err
	}
	if label != "" {
		if b, err := p.findBackup(ctx, func(b Backup) bool { return b.Label == label }); err != nil || b.File != "" {
			return b, err
		}
	}
	return p.backUp(ctx, cmp.Or(label, manualLabel))
}

// ListBackups returns this cluster's backups, oldest first. It leaves out those of an earlier cluster of the same name,
// which the repository's own List shows.
func (c *Cluster) ListBackups(ctx context.Context) ([]Backup, error) {
	p, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	return p.listBackups(ctx)
}

func (p *pass) backUp(ctx context.Context, label string) (Backup, error) {
	switch {
	case p.Backups == nil:
		return Backup{}, errNoRepository
	case p.record == nil || !p.record.bootstrapped():
		return Backup{}, errNotStarted
	}
	taken := p.now().UTC()
	seen, err := p.observe(ctx)
	if err != nil {
		return Backup{}, err
	}
	failed := errors.New("no member is fit to be backed up: that takes a quorum, and a voter whose data is not corrupt")
	for _, m := range newView(p.spec, seen).backupSources() {
		name := fmt.Sprintf("%s%s_r%d_%s.db", p.record.backupPrefix(), taken.Format(takenLayout), m.report.revision, label)
		if _, encrypted := p.Backups.(*backup.Encrypted); encrypted {
			name += ".age"
		}
		err := p.etcd.snapshot(ctx, p.record.clientURL(m.instance), func(snapshot io.Reader) error { return p.Backups.Put(ctx, name, snapshot) })
		if err == nil {
			return p.storedBackup(ctx, name)
		}
		if failed = fmt.Errorf("back up %s: %w", m.Name, err); !errors.Is(err, errSource) || ctx.Err() != nil {
			break
		}
	}
	return Backup{}, failed
}

// backupSources lists the voters to ask, the leader last. A healthy one has just answered a linearizable read,
// so it has applied every write that was acknowledged before.
func (v *view) backupSources() members {
	fit := v.voters().where(func(m *member) bool { return m.healthy() && !m.corrupt && !m.report.suspect() })
	return slices.Concat(fit.where(func(m *member) bool { return !m.leads() }), fit.where((*member).leads))
}

// suspect reports whether etcd has found the member's data corrupt, or somebody's and cannot tell whose.
func (r report) suspect() bool {
	return slices.ContainsFunc(r.alarms, func(a alarm) bool { return a.kind == pb.AlarmType_CORRUPT && (a.member == r.id || a.member == 0) })
}

func (p *pass) storedBackup(ctx context.Context, name string) (Backup, error) {
	b, err := p.findBackup(ctx, func(b Backup) bool { return b.File == name })
	if err == nil && b.File == "" {
		err = fmt.Errorf("%s was stored, but the repository does not list it", name)
	}
	return b, err
}

// findBackup returns the zero Backup if none matches.
func (p *pass) findBackup(ctx context.Context, match func(Backup) bool) (Backup, error) {
	backups, err := p.listBackups(ctx)
	if i := slices.IndexFunc(backups, match); i >= 0 {
		return backups[i], nil
	}
	return Backup{}, err
}

func (p *pass) listBackups(ctx context.Context) ([]Backup, error) {
	if p.Backups == nil {
		return nil, errNoRepository
	}
	files, err := p.Backups.List(ctx)
	if err != nil || p.record == nil {
		return nil, err
	}
	var backups []Backup
	for _, file := range files {
		if b, ok := parseBackup(file); ok && strings.HasPrefix(file.Name, p.record.backupPrefix()) {
			backups = append(backups, b)
		}
	}
	return backups, nil
}

// backupPrefix begins the names of this cluster's backups and no other's, whatever that is called. It outlasts a restore.
func (r *record) backupPrefix() string {
	lineage := sha256.Sum256([]byte(r.Token))
	return fmt.Sprintf("%s_%x_", r.Name, lineage[:6])
}

func parseBackup(file backup.File) (Backup, bool) {
	parts := backupName.FindStringSubmatch(file.Name)
	if parts == nil {
		return Backup{}, false
	}
	taken, timeErr := time.Parse(takenLayout, parts[1])
	revision, revisionErr := strconv.ParseInt(parts[2], 10, 64)
	return Backup{File: file.Name, Size: file.Size, Taken: taken, Revision: revision, Label: parts[3]}, timeErr == nil && revisionErr == nil
}
