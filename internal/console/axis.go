package console

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/operon-dev/operon/internal/timeline"
)

const (
	day = 24 * time.Hour
	// An axis zooms between these.
	shortestAxis, longestAxis = time.Second, 3650 * day
	mostTicks                 = 7
)

// steps are the lengths of time that people think in, for ticks and for an axis that fits itself.
var steps = []time.Duration{
	200 * time.Millisecond, time.Second, 2 * time.Second, 5 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 2 * day, 7 * day, 30 * day, 90 * day, 365 * day, longestAxis,
}

func stepFor(least time.Duration) time.Duration {
	at, _ := slices.BinarySearch(steps, least)
	return steps[min(at, len(steps)-1)]
}

// An axis is the stretch of time that a chart shows.
type axis struct {
	Since, Until time.Time
	// Following is set if it ends now, and so moves on.
	Following bool
	now       time.Time
}

// newAxis fills in the ends that are zero, so that it reaches back to the oldest entry that is listed.
func newAxis(since, until, oldest, now time.Time) axis {
	a := axis{Until: cmp.Or(until, now), Following: until.IsZero(), now: now}
	span := min(max(a.Until.Sub(since), shortestAxis), longestAxis)
	if since.IsZero() {
		span = stepFor(max(a.Until.Sub(oldest)*21/20, 30*time.Second))
	}
	// It moves by whole slots, so that the entries of a mark stay together.
	if slot := span / timeline.Slots; a.Following {
		a.Until = now.Truncate(slot).Add(slot)
	}
	a.Since = a.Until.Add(-span)
	return a
}

func (a axis) span() time.Duration { return a.Until.Sub(a.Since) }

// Span is its length in words.
func (a axis) Span() string { return timeline.FormatSpan(a.span()) }

func percent(fraction float64) string { return strconv.FormatFloat(100*fraction, 'f', 2, 64) + "%" }

func (a axis) fraction(at time.Time) float64 {
	return min(max(float64(at.Sub(a.Since))/float64(a.span()), 0), 1)
}

// A place is where something lies along an axis.
type place struct{ X, Width string }

// Place returns that of a stretch of time, which is never too narrow to see.
func (a axis) Place(since, until time.Time) place {
	return place{percent(a.fraction(since)), percent(max(a.fraction(until)-a.fraction(since), 0.002))}
}

type tick struct{ X, Label string }

// Ticks fall on round times of the browser's zone.
func (a axis) Ticks() (ticks []tick) {
	step, layout := stepFor(a.span()/mostTicks), "15:04"
	switch {
	case step < time.Second:
		layout = "15:04:05.0"
	case step < time.Minute:
		layout = "15:04:05"
	}
	_, offset := a.Since.In(a.now.Location()).Zone()
	shift := time.Duration(offset) * time.Second
	for at := a.Since.Add(shift).Truncate(step).Add(-shift).In(a.now.Location()); at.Before(a.Until); at = at.Add(step) {
		label := at.Format(layout)
		if step >= day || label == "00:00" {
			label = at.Format("Jan 2")
		}
		if x := a.fraction(at); x > 0.03 && x < 0.97 { // a label is centred on its tick
			ticks = append(ticks, tick{percent(x), label})
		}
	}
	return ticks
}

// A window is a stretch of time as a link has it. One that has no end follows the present.
type window struct{ Since, Until string }

func (a axis) window(since, until time.Time) window {
	const layout = "2006-01-02T15:04:05.999Z07:00"
	return window{since.UTC().Format(layout), until.Add(time.Millisecond - 1).UTC().Format(layout)}
}

// Fixed is the axis as it stands, for a link that shows the same later.
func (a axis) Fixed() window { return a.window(a.Since, a.Until) }

// Last is a window that follows the present.
func (axis) Last(span string) window { return window{Since: span} }

// Zoom scales the axis about its middle, or about the present if it follows that.
func (a axis) Zoom(factor float64) window {
	span := min(max(time.Duration(float64(a.span())*factor), shortestAxis), longestAxis)
	until := a.Since.Add(a.span()/2 + span/2)
	if a.Following || until.After(a.now) {
		return window{Since: timeline.FormatSpan(span)}
	}
	return a.window(until.Add(-span), until)
}

// Pan moves the axis by a part of its length, and no further than the present.
func (a axis) Pan(part float64) window {
	by := time.Duration(float64(a.span()) * part)
	if a.Until.Add(by).After(a.now) {
		return window{Since: a.Span()}
	}
	return a.window(a.Since.Add(by), a.Until.Add(by))
}

// A spot is a mark as it is drawn.
type spot struct {
	place
	At     time.Time
	During window
	Class  string
}

// Spot places a mark.
func (a axis) Spot(m timeline.Mark) spot {
	slot := timeline.Query{Since: a.Since, Until: a.Until}.SlotLength()
	at := a.Since.Add(time.Duration(m.Slot) * slot)
	class := map[timeline.Tone]string{timeline.Changed: "change", timeline.Released: "revision", timeline.Alarming: "warning"}[m.Tone]
	return spot{place{percent(a.fraction(at)), percent(0.85 / timeline.Slots)}, at, a.window(at, at.Add(slot)), cmp.Or(class, "plain")}
}
