package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path"
	"slices"
	"time"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/pause"
	"github.com/operon-dev/operon/internal/pki"
)

// survivorTimeout is how long a survivor may take to load its data.
const survivorTimeout = 10 * time.Minute

var errNoSurvivor = errors.New("no survivor can be read")

// RecoverIfDue does the long part of a recovery that Reconcile has begun under [Spec.Recovery]: it copies the data
// of a survivor or a backup to a new instance. With no such recovery it only reads the record.
// Call it every few seconds while the Status is not Available. A failure also shows in the Status.
func (c *Cluster) RecoverIfDue(ctx context.Context, spec Spec) error {
	if err := spec.Validate(); err != nil {
		return err
	}
	p, err := c.begin(ctx)
	if err != nil || p.record == nil {
		return err
	}
	r, now := p.record.Recovery, c.now()
	if !r.Recovering || r.Staging.requested() || r.Staging.ready() || now.Before(r.Failure.retryAt(now)) {
		return nil
	}
	p.spec = spec
	if err = p.rescue(ctx); err == nil || ctx.Err() != nil {
		return err
	}
	return errors.Join(err, c.amend(ctx, func(p *pass) error {
		if p.record != nil && p.record.Recovery.Recovering {
			p.record.Recovery.Failure = p.record.Recovery.Failure.again(c.now(), err)
		}
		return nil
	}))
}

func (p *pass) rescue(ctx context.Context) error {
	seen, err := p.observe(ctx)
	if err != nil {
		return err
	}
	v, r := newView(p.spec, seen), p.record.Recovery
	stopping := func(m retiree) bool { return !m.Fenced && v.instanceNamed(m.Name).State != instance.Unreachable }
	if v.fenceObstacle() != "" || slices.ContainsFunc(r.Old, stopping) {
		// Reconcile has yet to fence them.
		return nil
	}
	w, err := openWorkshop(p.spec.Settings.quota())
	if err != nil {
		return err
	}
	defer w.close()

	err = errors.New("neither recovery.fromSurvivor nor recovery.fromBackup is set any longer")
	if r.Fencing && p.spec.Recovery.FromSurvivor {
		if err = p.rescueSurvivor(ctx, v, w); !errors.Is(err, errNoSurvivor) {
			return err
		}
	}
	if p.spec.Recovery.FromBackup {
		return p.rescueBackup(ctx, v, w)
	}
	return err
}

// rescueBackup stages the latest backup that is not damaged. It does not go past one that a person can make usable.
func (p *pass) rescueBackup(ctx context.Context, v *view, w *workshop) error {
	backups, err := p.listBackups(ctx)
	if err != nil {
		return err
	}
	var skipped []string
	for _, file := range p.record.Recovery.candidates(backups) {
		switch held, taken, err := w.fetch(ctx, p.Backups, file, v.targetVersion()); {
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, errDamaged):
			skipped = append(skipped, file)
		case err != nil:
			return err
		case file == p.record.Recovery.Base && held.revision != p.record.Recovery.BaseRevision:
		default:
			return p.stage(ctx, w, held, staging{File: file, Skipped: skipped, Revision: revisionAfter(max(held.revision, v.reached()), taken, p.now())})
		}
	}
	if len(skipped) > 0 {
		return fmt.Errorf("every backup is damaged: %s", list(skipped))
	}
	return errors.New("the cluster has no backup of its present data")
}

// candidates lists the files that hold the cluster's present history, the latest first.
func (r recoveryRecord) candidates(backups []Backup) []string {
	var files []string
	for _, b := range slices.Backward(backups) {
		if b.Taken.After(r.BaseAt) {
			files = append(files, b.File)
		}
	}
	if r.Base != "" {
		files = append(files, r.Base)
	}
	return files
}

// A survivor is an old voter that runs as a cluster of its own, for no client but the engine.
type survivor struct {
	name, endpoint string
	etcd           api
	revision       int64
}

// rescueSurvivor stages the data of the most advanced survivor. All have a prefix of one history, so its revision tells.
func (p *pass) rescueSurvivor(ctx context.Context, v *view, w *workshop) error {
	var survivors []survivor
	unfit := errNoSurvivor
	for _, m := range p.record.Recovery.Old {
		inst := v.instanceNamed(m.Name)
		if !m.Survivor || inst.Name == "" || inst.Empty || inst.State == instance.Unreachable && slices.Contains(p.spec.Recovery.AssumeStopped, m.Name) {
			continue
		}
		if inst.State == instance.Unreachable {
			return fmt.Errorf("the survivor %s cannot be reached; if it is off for good, name it in recovery.assumeStopped", m.Name)
		}
		switch s, ended, err := p.isolate(ctx, inst, m.Build); {
		case err != nil:
			return fmt.Errorf("read the survivor %s: %w", m.Name, err)
		case ended != "":
			unfit = fmt.Errorf("%w; %s exits: %s", unfit, m.Name, ended)
		default:
			survivors = append(survivors, s)
		}
	}
	slices.SortStableFunc(survivors, func(a, b survivor) int { return cmp.Compare(b.revision, a.revision) })
	for _, s := range survivors {
		var held contents
		switch err := s.etcd.snapshot(ctx, s.endpoint, func(snapshot io.Reader) (err error) { held, err = w.take(snapshot); return err }); {
		case errors.Is(err, errDamaged):
			unfit = fmt.Errorf("%w; the data of %s is damaged", unfit, s.name)
		case err != nil:
			return fmt.Errorf("copy the data of %s: %w", s.name, err)
		case held.runsOn(v.targetVersion()) != nil:
			return fmt.Errorf("the data of %s cannot be used: %w", s.name, held.runsOn(v.targetVersion()))
		default:
			// It may have been cut off, and fallen behind, well before the quorum went.
			since := p.record.Recovery.LostSince.Add(-time.Hour)
			return p.stage(ctx, w, held, staging{Survivor: s.name, Revision: revisionAfter(max(held.revision, v.reached()), since, p.now())})
		}
	}
	return unfit
}

// isolate runs an old voter and waits until it answers, or has ended for a fault of its own.
// etcd serves nothing after a start without a quorum, so it has to be told to forget the others.
func (p *pass) isolate(ctx context.Context, inst instance.Instance, server build) (s survivor, ended failure, err error) {
	prog, config, err := isolatedProgram(server, inst)
	if err != nil {
		return s, "", err
	}
	// An earlier try may have left it running, with keys that are gone.
	if err := p.Runtime.Stop(ctx, inst.Name); err != nil {
		return s, "", err
	}
	if err := p.Runtime.Start(ctx, inst.Name, prog); err != nil {
		return s, "", err
	}
	s = survivor{name: inst.Name, endpoint: "https://" + inst.Addresses[clientPort].Advertise, etcd: api{tls: config, dial: p.dialer()}}
	ctx, cancel := context.WithTimeoutCause(ctx, survivorTimeout, fmt.Errorf("it did not answer within %v", survivorTimeout))
	defer cancel()
	for pause.For(ctx, inMotion) {
		if r := s.etcd.probe(ctx, s.endpoint); r.healthy() {
			if s.revision = r.revision; r.suspect() {
				return s, "its data is corrupt", nil
			}
			return s, "", nil
		}
		instances, err := p.Runtime.List(ctx)
		if err != nil {
			return s, "", err
		}
		for _, now := range instances {
			if now.Name != inst.Name || now.Exit == nil {
				continue
			}
			// A signal or a taken port says nothing against its data, which is not to be passed over for that.
			if ended = failureOf(*now.Exit); ended.portTaken() || now.Exit.Code < 1 || now.Exit.Code > 2 {
				return s, "", errors.New(string(ended))
			}
			return s, ended, nil
		}
	}
	return s, "", context.Cause(ctx)
}

// isolatedProgram trusts an authority that is made for this run, and leaves the member's peer port closed.
// So neither clients nor old members can reach it, whatever the cluster's own TLS.
func isolatedProgram(server build, inst instance.Instance) (instance.Program, *tls.Config, error) {
	host, _, err := net.SplitHostPort(inst.Addresses[clientPort].Advertise)
	if err != nil {
		return instance.Program{}, nil, err
	}
	authority, err := pki.NewAuthority("recovery of "+inst.Name, 2*snapshotTimeout)
	if err != nil {
		return instance.Program{}, nil, err
	}
	pair, err := authority.Issue(pki.Request{Name: "root", Hosts: []string{host}, Client: true, Lifetime: 2 * snapshotTimeout})
	if err != nil {
		return instance.Program{}, nil, err
	}
	const caFile, pairFile, nowhere = "recovery-ca.crt", "recovery.pem", "https://127.0.0.1:0"
	command := append(slices.Clone(server.Command),
		"--name="+inst.Name, "--data-dir="+inst.DataDir, "--force-new-cluster",
		// Without data it fails, as after any restart: see [origin].
		"--initial-cluster-state=existing", "--initial-cluster="+inst.Name+"="+nowhere,
		"--listen-peer-urls="+nowhere, "--initial-advertise-peer-urls="+nowhere,
		"--listen-client-urls=https://"+inst.Addresses[clientPort].Listen, "--advertise-client-urls=https://"+inst.Addresses[clientPort].Advertise,
	)
	for _, side := range []string{"--", "--peer-"} {
		command = append(command, side+"client-cert-auth", side+"trusted-ca-file="+path.Join(inst.FilesDir, caFile),
			side+"cert-file="+path.Join(inst.FilesDir, pairFile), side+"key-file="+path.Join(inst.FilesDir, pairFile))
	}
	cert, err := pair.TLS()
	return instance.Program{
		Image: server.Image, Command: command, GracePeriod: gracePeriod,
		Files: map[string][]byte{caFile: authority.Cert, pairFile: slices.Concat(pair.Cert, pair.Key)},
	}, &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: authority.Pool(), MinVersion: tls.VersionTLS13}, err
}
