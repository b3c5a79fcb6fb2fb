package console

import (
	"fmt"
	"testing"
	"time"
)

func TestAxis(t *testing.T) {
	var unset time.Time
	now := time.Date(2026, 12, 31, 3, 0, 1, 0, time.FixedZone("", 5*3600+1800))
	night := newAxis(now.Add(-6*time.Hour), now.Add(-time.Hour), unset, now)
	var labels []string
	for _, tick := range night.Ticks() {
		labels = append(labels, tick.Label)
	}
	for _, c := range [][2]any{
		{labels, "[22:00 23:00 Dec 31 01:00]"},
		{newAxis(unset, unset, now.Add(-3*time.Minute), now).Span(), "5m"},
		{newAxis(unset, unset, now, now).Span(), "30s"},
		{newAxis(time.Date(2, 1, 1, 0, 0, 0, 0, time.UTC), unset, unset, now).Span(), "3650d"},
		{newAxis(now.Add(-time.Second), unset, unset, now).Zoom(0.5), "{1s }"},
		{night.Zoom(0.2), "{2026-12-30T17:30:01Z 2026-12-30T18:30:01Z}"},
		{night.Zoom(2), "{10h }"},
		{night.Pan(-1), "{2026-12-30T10:30:01Z 2026-12-30T15:30:01Z}"},
		{night.Pan(0.5), "{5h }"},
		{night.Place(unset, now), "{0.00% 100.00%}"},
	} {
		if got := fmt.Sprint(c[0]); got != c[1] {
			t.Errorf("got %s, want %s", got, c[1])
		}
	}
}
