package releases

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	recordFormat = 1
	recordName   = "record"

	// Past these, the copies that were used longest ago go. The heads of channels always stay.
	maxCopies     = 32
	maxCopiesSize = 32 << 20
	// maxPins bounds the record, which remembers a version after its copy has gone.
	maxPins = 1000
)

// A Keeper holds what a [Store] must not lose in a restart. Names have lower-case letters and digits.
type Keeper interface {
	// Load returns nil if nothing has the name.
	Load(ctx context.Context, name string) ([]byte, error)
	// Save is atomic for up to 512 KiB.
	Save(ctx context.Context, name string, data []byte) error
	// Prune removes all but the named.
	Prune(ctx context.Context, keep []string) error
}

// A record is stored after the copies that it tells of, and before those that it no longer does are removed.
// It outlives a change of source, so that a mistyped one takes no channel back.
type record struct {
	Format int `json:"format"`
	// Channels is nil until the source has been read.
	Channels map[string]string `json:"channels"`
	Pins     map[key]pin       `json:"pins"`
}

// A pin binds a version to its content.
type pin struct {
	Version string `json:"version"`
	Digest  string `json:"digest"`
	// Stamp is that of the offer that the content came from.
	Stamp string `json:"stamp,omitempty"`
	// Kept says that the Keeper has a copy.
	Kept bool `json:"kept,omitempty"`
}

func (p pin) copyName() string { return strings.TrimPrefix(p.Digest, "sha256:")[:20] }

// restore reads the Keeper, once. A copy that is lost or damaged is left out, and so is downloaded again.
func (s *Store) restore(ctx context.Context) error {
	if s.state.Load().restored {
		return nil
	}
	next := s.state.Load().clone()
	if s.options.Keeper != nil {
		if err := next.load(ctx, s.options.Keeper); err != nil {
			return fmt.Errorf("the last good copy of the source cannot be read: %w", err)
		}
	}
	next.restored, next.trouble = true, nil
	s.publish(next)
	return nil
}

func (now *state) load(ctx context.Context, keeper Keeper) error {
	stored, err := keeper.Load(ctx, recordName)
	if err != nil || stored == nil {
		return err
	}
	// A field of another shape does not keep the format from being read.
	if err = json.Unmarshal(stored, &now.record); now.Format > recordFormat {
		return fmt.Errorf("its record in %v: %w", keeper, newerFormat(now.Format, recordFormat))
	}
	malformed := func(k key) bool {
		p := now.Pins[k]
		return checkVersion(p.Version) != nil || keyOf(p.Version) != k || !digestPattern.MatchString(p.Digest)
	}
	if err != nil || now.Format < 1 || slices.ContainsFunc(slices.Collect(maps.Keys(now.Pins)), malformed) {
		return fmt.Errorf("its record is damaged; delete %v, and the source is read afresh", keeper)
	}
	for k, pinned := range now.Pins {
		if !pinned.Kept {
			continue
		}
		packed, err := keeper.Load(ctx, pinned.copyName())
		if err != nil {
			return err
		}
		t, err := unpack(packed)
		if pinned.Kept = err == nil && t.digest() == pinned.Digest; pinned.Kept {
			now.copies[pinned.Digest] = packed
		}
		now.Pins[k] = pinned
	}
	return nil
}

// keep brings a state that is not yet published within the bounds, and hands the Keeper what is new in it.
func (s *Store) keep(ctx context.Context, next *state) error {
	now := s.state.Load()
	s.evict(now, next)
	if s.options.Keeper == nil || maps.Equal(now.Pins, next.Pins) && maps.Equal(now.Channels, next.Channels) {
		return nil
	}
	if err := next.save(ctx, s.options.Keeper, now); err != nil {
		return fmt.Errorf("what is new in the source %s is not used, since no copy of it can be kept: %w", s.source, err)
	}
	return nil
}

func (now *state) save(ctx context.Context, keeper Keeper, previous *state) error {
	names := []string{recordName}
	for _, k := range slices.Sorted(maps.Keys(now.Pins)) {
		pinned := now.Pins[k]
		if !pinned.Kept {
			continue
		}
		names = append(names, pinned.copyName())
		if previous.copies[pinned.Digest] == nil {
			if err := keeper.Save(ctx, pinned.copyName(), now.copies[pinned.Digest]); err != nil {
				return err
			}
		}
	}
	now.Format = recordFormat
	encoded, err := json.Marshal(now.record)
	if err != nil {
		return err
	}
	if err := keeper.Save(ctx, recordName, encoded); err != nil {
		return err
	}
	// The record stands, so the state must be served. The next save removes what this one could not.
	_ = keeper.Prune(ctx, names)
	return nil
}

// evict drops the copies and pins of next that are past the bounds, and marks the rest as kept.
func (s *Store) evict(now, next *state) {
	needed := map[key]bool{}
	for _, version := range next.Channels {
		needed[keyOf(version)] = true
	}
	used := map[key]time.Time{}
	for k, pinned := range next.Pins {
		needed[k] = needed[k] || next.copies[pinned.Digest] != nil && now.copies[pinned.Digest] == nil
		if when, found := s.lastUse.Load(k); needed[k] {
			used[k] = time.Now().Add(time.Hour) // ahead of all that have only been used
		} else if found {
			used[k] = when.(time.Time)
		}
	}
	byWorth := slices.SortedFunc(maps.Keys(next.Pins), func(a, b key) int {
		if order := used[b].Compare(used[a]); order != 0 {
			return order
		}
		return compareVersions(string(b), string(a))
	})
	copies, size := map[string][]byte{}, 0
	for rank, k := range byWorth {
		pinned := next.Pins[k]
		packed := next.copies[pinned.Digest]
		pinned.Kept = packed != nil && (needed[k] || copies[pinned.Digest] != nil || len(copies) < maxCopies && size+len(packed) <= maxCopiesSize)
		if next.Pins[k] = pinned; pinned.Kept {
			copies[pinned.Digest], size = packed, size+len(packed)
		} else if rank >= maxPins {
			delete(next.Pins, k)
		}
	}
	next.copies = copies
}
