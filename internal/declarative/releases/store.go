package releases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	defaultInterval = 5 * time.Minute
	// retryInterval takes its place while something is wrong.
	retryInterval = 30 * time.Second
	// timeLimit bounds one look at a source, with its downloads.
	timeLimit = 5 * time.Minute
)

// The errors of [Store.Resolve] that trying again will not cure. [Store.Changes] tells when something else may have.
var (
	ErrNotOffered = errors.New("not on offer")
	ErrChanged    = errors.New("a published version may not change")
)

// Options say where a [Store] finds releases. All but BuiltIn concern the source, and may be left out.
type Options struct {
	// BuiltIn is a folder that [Scan] can read. If it has an index, that must be true. It may be nil if there is a source.
	BuiltIn fs.FS
	// Source offers more releases, and decides the channels. Only the operator's admin may choose it. It is one of:
	//
	//	/FOLDER
	//	https://HOST/PATH[@sha256:DIGEST][#CHART]
	//	https://HOST/PATH.git[#REF[:FOLDER]], or git+https://, ssh:// or file://
	//	oci://HOST/PATH[:TAG or @sha256:DIGEST]
	Source string
	// Interval is the time between looks at the source. Zero means five minutes.
	Interval time.Duration
	// Keeper holds the last good copy across restarts. See [Secrets].
	Keeper Keeper
	// Credentials is called for each look, so that they can be changed. See [Secrets.Credentials].
	Credentials func(context.Context) (Credentials, error)
}

// A Store serves the built-in releases and those of a source. Its methods may be called concurrently.
//
// A version from the source is pinned to the digest that it had when it was first downloaded. It is handed to the
// Keeper before it is served, so no restart can take a channel back to an earlier release.
type Store struct {
	options Options
	builtIn *Folder
	source  source // nil if there is none
	changes chan struct{}

	// busy is held by whoever does I/O and replaces the state. Serving a copy never waits for it.
	busy  *semaphore.Weighted
	state atomic.Pointer[state]
	// lastUse has the time at which each key was last asked for.
	lastUse sync.Map
}

// NewStore reads the built-in releases and checks the form of the source. It does not use the network.
func NewStore(options Options) (*Store, error) {
	s := &Store{options: options, builtIn: &Folder{rules: map[string]string{DefaultChannel: ""}}, changes: make(chan struct{}, 1), busy: semaphore.NewWeighted(1)}
	s.state.Store(&state{})
	var err error
	if options.BuiltIn != nil {
		if s.builtIn, err = Scan(options.BuiltIn); err == nil {
			err = s.builtIn.checkIndex(options.BuiltIn)
		}
		if err != nil {
			return nil, fmt.Errorf("the built-in releases: %w", err)
		}
	}
	switch text := strings.TrimSpace(options.Source); {
	case options.Interval < 0:
		return nil, fmt.Errorf("the interval between looks at the source is %s, and may not be negative", options.Interval)
	case text != "":
		if s.source, err = parseSource(text, s.builtIn.chartName()); err != nil {
			return nil, err
		}
	case options.BuiltIn == nil:
		return nil, errors.New("there are no built-in releases and no source")
	}
	return s, nil
}

// Run looks at the source now and then, until the context ends. It then returns nil, as it does at once with no source.
// Only one process may use a Keeper, so run it under the leader's lease.
func (s *Store) Run(ctx context.Context) error {
	for s.source != nil {
		_ = s.exclusively(ctx, s.poll) // It fails only when the context has ended.
		pause := cmp.Or(s.options.Interval, defaultInterval)
		if s.Trouble() != nil {
			pause = min(pause, retryInterval)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait.Jitter(pause, 0.1)):
		}
	}
	return nil
}

// Changes yields after the versions, the channels or [Store.Trouble] have changed. Signals that are not yet received
// count as one. It is for one receiver, and is never closed.
func (s *Store) Changes() <-chan struct{} { return s.changes }

// Trouble says, in words for the user, what was wrong at the last look at the source: that it is down, or that
// something from it was refused. It is nil if all is well, and holds no secret.
func (s *Store) Trouble() error { return s.state.Load().trouble }

// Resolve returns a version or, if that is empty, the head of a channel or, if that is too, of [DefaultChannel].
// It is cheap unless it has to download the release, and does not need [Store.Run] to have started.
// An error that wraps neither [ErrNotOffered] nor [ErrChanged] may pass by itself.
func (s *Store) Resolve(ctx context.Context, version, channel string) (Release, error) {
	if release, found := s.builtIn.find(version); found {
		return release, nil
	}
	channel = cmp.Or(channel, DefaultChannel)
	release, found := s.lookUp(s.state.Load(), version, channel)
	if !found && s.source != nil {
		if err := s.exclusively(ctx, func(ctx context.Context) error { return s.obtain(ctx, version, channel) }); err != nil {
			return Release{}, err
		}
		release, found = s.lookUp(s.state.Load(), version, channel)
	}
	if !found {
		return Release{}, s.whyNot(s.state.Load(), version, channel)
	}
	return release, nil
}

// lookUp finds a release that is at hand.
func (s *Store) lookUp(now *state, version, channel string) (Release, bool) {
	if version == "" {
		version = s.channels(now)[channel]
	}
	if release, found := s.builtIn.find(version); found {
		return release, true
	}
	pinned := now.Pins[keyOf(version)]
	packed, found := now.copies[pinned.Digest]
	if !found {
		return Release{}, false
	}
	s.lastUse.Store(keyOf(version), time.Now())
	return Release{Version: pinned.Version, Digest: pinned.Digest, Files: newPackedFS(packed)}, true
}

// channels is empty until it is known that the source has never been read, since its word may be newer than the image's.
func (s *Store) channels(now *state) map[string]string {
	if s.source == nil || now.Channels == nil && now.polled {
		return s.builtIn.Channels
	}
	return now.Channels
}

// versions returns those on offer.
func (s *Store) versions(now *state) []string {
	names := map[key]string{}
	if now.listing != nil {
		for k, offered := range now.listing.offers {
			names[k] = offered.version
		}
	}
	for k, pinned := range now.Pins {
		if now.copies[pinned.Digest] != nil {
			names[k] = pinned.Version
		}
	}
	for _, version := range s.builtIn.versions() {
		names[keyOf(version)] = version
	}
	return slices.Sorted(maps.Values(names))
}

func (s *Store) whyNot(now *state, version, channel string) error {
	asked, offer := fmt.Sprintf("version %.80q", version), "the versions are "+listVersions(s.versions(now))
	known := false
	if version == "" {
		channels := s.channels(now)
		asked, offer = fmt.Sprintf("channel %.80q", channel), "the channels are "+cmp.Or(strings.Join(slices.Sorted(maps.Keys(channels)), ", "), "none")
		known = channels[channel] != "" || now.listing != nil && s.heads(now.listing)[channel] != ""
	}
	if now.trouble != nil && (now.listing == nil || known) {
		return fmt.Errorf("there is no copy of %s (%s), and %w", asked, offer, now.trouble)
	}
	return fmt.Errorf("%s is %w; %s", asked, ErrNotOffered, offer)
}

// exclusively runs one piece of I/O at a time, within the time limit.
func (s *Store) exclusively(ctx context.Context, work func(context.Context) error) error {
	if err := s.busy.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.busy.Release(1)
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, errTimeLimit)
	defer cancel()
	return work(ctx)
}

var errTimeLimit = fmt.Errorf("it took longer than the limit of %s", timeLimit)

// publish replaces the state, and signals if callers can tell the difference.
func (s *Store) publish(next *state) {
	previous := s.state.Swap(next)
	if maps.Equal(s.channels(previous), s.channels(next)) && slices.Equal(s.versions(previous), s.versions(next)) &&
		fmt.Sprint(previous.trouble) == fmt.Sprint(next.trouble) {
		return
	}
	select {
	case s.changes <- struct{}{}:
	default:
	}
}
