package releases

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/phrase"
)

// A state is all that a Store knows of its source. It is not changed once it is published.
type state struct {
	record
	// copies are archives, by the digests of their releases.
	copies map[string][]byte
	// restored says that the Keeper has been read, and polled that the source has been asked since.
	restored, polled bool
	// listing is nil while the source is down.
	listing *listing
	trouble error
}

func (now *state) clone() *state {
	next := *now
	next.Pins, next.copies = map[key]pin{}, map[string][]byte{}
	maps.Copy(next.Pins, now.Pins)
	maps.Copy(next.copies, now.copies)
	return &next
}

// poll asks the source what it offers, and moves each channel whose new head can be downloaded and kept.
// What goes wrong becomes the state's trouble. It fails only if the caller has given up, and then changes nothing.
func (s *Store) poll(ctx context.Context) error {
	err := s.restore(ctx)
	next := s.state.Load().clone()
	if err == nil {
		next.polled = true
		if next.listing, err = s.list(ctx); err != nil {
			err = fmt.Errorf("the source %s cannot be read, so the last good copy serves: %w", s.source, err)
		}
	}
	next.trouble = err
	if err == nil {
		next.trouble = s.refresh(ctx, next)
		if err := s.keep(ctx, next); err != nil {
			listing := next.listing
			next = s.state.Load().clone()
			next.polled, next.listing, next.trouble = true, listing, err
		}
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, errTimeLimit) {
		return cause
	}
	s.publish(next)
	return nil
}

func (s *Store) list(ctx context.Context) (*listing, error) {
	var credentials Credentials
	if s.options.Credentials != nil {
		var err error
		if credentials, err = s.options.Credentials(ctx); err != nil {
			return nil, err
		}
	}
	access, err := credentials.access(s.source.host())
	if err != nil {
		return nil, err
	}
	return s.source.list(ctx, access)
}

// heads returns where the channels should lead. A source with no channels of its own is read by the built-in rules.
func (s *Store) heads(l *listing) map[string]string {
	heads := map[string]string{}
	maps.Copy(heads, s.builtIn.Channels)
	maps.Copy(heads, l.channels)
	if l.channels == nil {
		versions := append(s.builtIn.versions(), l.versions()...)
		for channel, rule := range s.builtIn.rules {
			heads[channel], _ = choose(versions, rule) // The built-in releases satisfy their own rules.
		}
	}
	return heads
}

// refresh downloads the channels' heads, and compares the copies with what the source says now. It returns the faults.
func (s *Store) refresh(ctx context.Context, next *state) error {
	heads := s.heads(next.listing)
	wanted := map[key]bool{}
	for _, version := range append(slices.Collect(maps.Values(heads)), s.builtIn.versions()...) {
		wanted[keyOf(version)] = true
	}
	for k, pinned := range next.Pins {
		wanted[k] = wanted[k] || next.copies[pinned.Digest] != nil
	}
	var faults []string
	failed := map[key]bool{}
	for _, k := range slices.Sorted(maps.Keys(wanted)) {
		if offered, listed := next.listing.offers[k]; listed && wanted[k] {
			if err := s.take(ctx, next, offered); err != nil {
				faults, failed[k] = append(faults, err.Error()), true
			}
		}
	}
	previous := s.channels(next)
	for channel, version := range heads {
		if failed[keyOf(version)] {
			if heads[channel] = previous[channel]; heads[channel] == "" {
				delete(heads, channel)
			}
		}
	}
	next.Channels = heads
	const shown = 3
	faults = phrase.Few(faults, shown)
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("the last good copy serves in place of part of the source %s: %s", s.source, strings.Join(faults, "; "))
}

// take gives the state a copy of what is offered, unless it has one, and refuses content that differs from the pin.
func (s *Store) take(ctx context.Context, next *state, offered offer) error {
	k := keyOf(offered.version)
	if release, builtIn := s.builtIn.find(offered.version); builtIn {
		return checkUnchanged(offered.version, offered.digest, release.Digest, "in the operator's image")
	}
	pinned := next.Pins[k]
	if err := checkUnchanged(offered.version, offered.digest, pinned.Digest, "when it was first read"); err != nil {
		return err
	}
	stamp, err := offered.stamp(ctx)
	if err != nil {
		return fmt.Errorf("version %s: %w", offered.version, err)
	} else if stamp != "" && stamp == pinned.Stamp && next.copies[pinned.Digest] != nil {
		return nil
	}
	t, err := offered.read(ctx)
	if err != nil {
		return err
	}
	digest := t.digest()
	if err := checkUnchanged(offered.version, digest, pinned.Digest, "when it was first read"); err != nil {
		return err
	}
	packed, err := t.pack("release")
	if err != nil {
		return fmt.Errorf("version %s: %w", offered.version, err)
	}
	next.copies[digest], next.Pins[k] = packed, pin{Version: offered.version, Digest: digest, Stamp: stamp, Kept: pinned.Kept}
	return nil
}

// checkUnchanged compares two digests, if both are known.
func checkUnchanged(version, now, before, when string) error {
	if now == "" || before == "" || now == before {
		return nil
	}
	return fmt.Errorf("%w, and version %s has the digest %s where it had %s %s; publish the change as a new version", ErrChanged, version, now, before, when)
}

// obtain tries to have a release at hand. It returns nil also if the state then says why it is not.
func (s *Store) obtain(ctx context.Context, version, channel string) error {
	if err := s.restore(ctx); err != nil {
		return err
	}
	if _, found := s.lookUp(s.state.Load(), version, channel); !found && !s.state.Load().polled {
		if err := s.poll(ctx); err != nil {
			return err
		}
	}
	now := s.state.Load()
	if _, found := s.lookUp(now, version, channel); found || now.listing == nil {
		return nil
	}
	offered, listed := now.listing.offers[keyOf(version)]
	if !listed {
		return nil
	}
	next := now.clone()
	if err := s.take(ctx, next, offered); err != nil {
		return fmt.Errorf("the source %s: %w", s.source, err)
	}
	if err := s.keep(ctx, next); err != nil {
		return err
	}
	s.publish(next)
	return nil
}
