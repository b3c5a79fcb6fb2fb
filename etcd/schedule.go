package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // A schedule may name a zone where the system has no list of them.

	"github.com/robfig/cron/v3"
)

// maxRetryPause is the longest wait before a backup or a recovery that keeps failing is tried again.
const maxRetryPause = 5 * time.Minute

// A BackupPolicy says when [Cluster.BackUpIfDue] takes backups, and which of them it keeps.
// Only this cluster's scheduled backups are ever deleted, and only just after a new one has been verified.
type BackupPolicy struct {
	// Schedule is a cron expression in UTC, such as "0 */6 * * *", "@daily" or "@every 30m".
	// "CRON_TZ=Europe/Paris " before it names another zone. Empty means no scheduled backups.
	Schedule string
	// Keep is how many to keep. Zero means no limit.
	Keep int
	// MaxAge is how long to keep each. Zero means no limit.
	MaxAge time.Duration
}

// A BackupStatus says how the scheduled backups fare.
type BackupStatus struct {
	// Latest is zero until one has been taken.
	Latest Backup `json:"latest,omitzero"`
	// Failure is zero if the last try went well.
	Failure Failure `json:"failure,omitzero"`
}

// A Failure is a run of tries that have failed.
type Failure struct {
	Count int `json:"count"`
	// At and Cause are those of the last.
	At    time.Time `json:"at"`
	Cause string    `json:"cause"`
}

func (f Failure) again(now time.Time, err error) Failure {
	return Failure{Count: f.Count + 1, At: now, Cause: strings.ReplaceAll(err.Error(), "\n", "; ")}
}

// retryAt is when the next try may come. A clock that was set back does not prolong the pause.
func (f Failure) retryAt(now time.Time) time.Time {
	if f.At.After(now) {
		return now
	}
	return f.At.Add(backoff(f.Count, maxRetryPause))
}

func (b BackupPolicy) validate() error {
	switch {
	case b.Keep < 0:
		return fmt.Errorf("the number of backups to keep is %d: use 1 or more, or 0 for no limit", b.Keep)
	case b.MaxAge < 0:
		return fmt.Errorf("the backups' maximum age is %v: use a positive time, or 0 for no limit", b.MaxAge)
	case b.Schedule == "":
		return nil
	}
	_, err := b.schedule()
	return err
}

func (b BackupPolicy) schedule() (cron.Schedule, error) {
	fields := strings.Fields(b.Schedule)
	if len(fields) == 0 || !strings.HasPrefix(strings.TrimPrefix(fields[0], "CRON_"), "TZ=") {
		fields = slices.Insert(fields, 0, "CRON_TZ=UTC")
	}
	// The parser panics unless a space follows the zone.
	schedule, err := cron.ParseStandard(fields[0] + " " + strings.Join(fields[1:], " "))
	switch {
	case err != nil:
	case schedule.Next(time.Unix(0, 0)).IsZero():
		err = errors.New("it never comes round")
	case fields[1] == "@every":
		// The parser makes a second of anything less.
		if interval, _ := time.ParseDuration(fields[2]); interval < time.Second {
			err = errors.New("the interval is less than a second")
		}
	}
	if err != nil {
		return nil, fmt.Errorf(`the backup schedule %q is not valid (%w): use the five fields of cron, as in "0 */6 * * *", or "@daily", or "@every 30m"`, b.Schedule, err)
	}
	return schedule, nil
}

// BackUpIfDue takes a backup if the policy's schedule has come round since the last scheduled one, or there is none of
// the present data, and then deletes those that the policy no longer keeps. Otherwise it only reads the record.
// After failures it pauses, for up to five minutes; they also show in [Status.Backups].
//
// It returns the latest scheduled backup, new or not, and when to call again. With no schedule both are zero.
func (c *Cluster) BackUpIfDue(ctx context.Context, policy BackupPolicy) (latest Backup, next time.Time, err error) {
	if err := policy.validate(); err != nil || policy.Schedule == "" {
		return Backup{}, time.Time{}, err
	}
	schedule, err := policy.schedule()
	if err != nil {
		return Backup{}, time.Time{}, err
	}
	p, err := c.begin(ctx)
	if err != nil {
		return Backup{}, time.Time{}, err
	}
	if p.record == nil || !p.record.bootstrapped() {
		return Backup{}, c.now().Add(atRest), nil
	}
	if now := c.now(); now.Before(p.record.nextBackup(schedule, now)) {
		return p.record.Backups.Latest, p.record.nextBackup(schedule, now), nil
	}

	status := &p.record.Backups
	if err = p.backUpOnSchedule(ctx, policy, schedule); err == nil {
		status.Failure = Failure{}
	} else if ctx.Err() == nil {
		status.Failure = status.Failure.again(c.now(), err)
	}
	err = errors.Join(err, c.amend(ctx, func(next *pass) error {
		if next.record != nil {
			next.record.Backups = *status
		}
		return nil
	}))
	return status.Latest, p.record.nextBackup(schedule, c.now()), err
}

// backUpOnSchedule first looks for a backup that the record has missed.
// Otherwise a Store that cannot be written would have one taken at every call, and those would crowd out the older ones.
func (p *pass) backUpOnSchedule(ctx context.Context, policy BackupPolicy, schedule cron.Schedule) error {
	backups, err := p.listBackups(ctx)
	if err != nil {
		return err
	}
	status, now := &p.record.Backups, p.now()
	for _, b := range backups {
		if b.Label == scheduledLabel && !b.Taken.After(now) {
			status.Latest = b
		}
	}
	if now.Before(p.record.nextBackup(schedule, now)) {
		return nil
	}
	taken, err := p.backUp(ctx, scheduledLabel)
	if err != nil {
		return err
	}
	status.Latest = taken
	for _, b := range policy.expired(backups, taken) {
		if err := p.Backups.Delete(ctx, b.File); err != nil {
			return fmt.Errorf("the backup was taken, but an old one could not be deleted: %w", err)
		}
	}
	return nil
}

// nextBackup is when a scheduled backup is due. Several that were missed are made up for by one.
func (r *record) nextBackup(schedule cron.Schedule, now time.Time) time.Time {
	due, taken := now, r.Backups.Latest.Taken
	if taken.After(r.Recovery.Latest.At) && !taken.After(now) {
		due = schedule.Next(taken)
	}
	if retry := r.Backups.Failure.retryAt(now); retry.After(due) {
		return retry
	}
	return due
}

// expired picks, from backups that are listed oldest first, the scheduled ones to delete now that newest is safe.
// Any that claim to be later still come of a wrong clock, and neither go nor count.
func (b BackupPolicy) expired(backups []Backup, newest Backup) []Backup {
	var expired []Backup
	kept := 1
	for _, old := range slices.Backward(backups) {
		switch {
		case old.Label != scheduledLabel || !old.Taken.Before(newest.Taken):
		case b.Keep > 0 && kept >= b.Keep, b.MaxAge > 0 && newest.Taken.Sub(old.Taken) > b.MaxAge:
			expired = append(expired, old)
		default:
			kept++
		}
	}
	return expired
}
