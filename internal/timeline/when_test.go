package timeline

import (
	"strings"
	"testing"
	"time"
)

// thursday is at nine in the morning, an hour east of Greenwich.
var thursday = time.Date(2026, 12, 31, 9, 0, 0, 0, time.FixedZone("", 3600))

func TestParseTime(t *testing.T) {
	for want, texts := range map[string][]string{
		"2026-12-31 09:00:00":     {"now", " NOW ", "0s"},
		"2026-12-31 08:50:00":     {"10m", "-10m", "now-10m", "10 min", "10 minutes ago", "last 10 minutes", "600s", "8:50", "8:50am", "today at 08:50"},
		"2026-12-31 08:00:00":     {"an hour ago", "last hour", "7:00 UTC", "2026-12-31T07:00:00Z", "2026-12-31 02:00 -05:00", "1798700400", "@1798700400"},
		"2026-12-31 07:30:00":     {"1h30m", "1.5h", "1 hour and 30 minutes ago"},
		"2026-12-31 02:00:00":     {"2am", "last night at 2am"},
		"2026-12-31 00:00:00":     {"today", "midnight", "thursday", "12am", "2026-12-31", "Dec 31"},
		"2026-12-30 22:00:00":     {"22:00", "10pm", "10 PM", "yesterday 10pm", "last night 10pm", "wed 22:00", "Dec 30, 22:00:00", "2026-12-30 22:00"},
		"2026-12-30 18:00:00":     {"last night"},
		"2026-12-30 12:00:00":     {"noon", "12pm", "yesterday noon"},
		"2026-12-30 00:00:00":     {"yesterday", "2026/12/30", "30 December 2026", "December 30, 2026"},
		"2026-12-29 09:00:00":     {"2d", "2 days ago"},
		"2026-12-28 00:00:00":     {"monday", "last Monday"},
		"2026-12-24 00:00:00":     {"last thursday"},
		"2026-12-30 14:30:05.125": {"2026-12-30T13:30:05.125Z", "2026-12-30T19:00:05.125+0530"},
	} {
		for _, text := range texts {
			got, err := ParseTime(text, thursday)
			if said := got.In(thursday.Location()).Format("2006-01-02 15:04:05.999"); err != nil || said != want {
				t.Errorf("%q is %s, %v; want %s", text, said, err, want)
			}
		}
	}
	// A bare number has no unit, and 01/02 is another day in each half of the world.
	for _, text := range []string{"", "10", "01/02/2026", "25:00", "13pm", "2026-02-30", "tomorrow", "3 fortnights", "99999999999999999999d", "12:00 +99:99"} {
		if got, err := ParseTime(text, thursday); err == nil || !strings.Contains(err.Error(), "yesterday 10pm") {
			t.Errorf("%q is %s, %v; want an error with examples", text, got, err)
		}
	}
}

func TestParseTimeGoesByTheWallClock(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	// That night the clocks went back.
	morning := time.Date(2026, 10, 25, 9, 0, 0, 0, berlin)
	if got, err := ParseTime("22:00", morning); err != nil || morning.Sub(got) != 12*time.Hour {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestFormatSpan(t *testing.T) {
	for span, want := range map[time.Duration]string{
		0: "0ms", 1500 * time.Millisecond: "1s", 90 * time.Second: "1m30s", 30 * day: "30d", day + time.Hour + time.Minute: "1d1h",
	} {
		if got := FormatSpan(span); got != want {
			t.Errorf("%s is %q, want %q", span, got, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"1h30m", "yesterday 10pm", "2026-12-30T14:30:00.5+01", "last mon noon utc", "Dec 30"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if span, err := ParseSpan(text); err == nil && (span < 0 || span > longestSpan) {
			t.Errorf("%q is %s", text, span)
		}
		moment, err := ParseTime(text, thursday)
		if err != nil || moment.UTC().Year() < 0 || moment.UTC().Year() > 9999 {
			return
		}
		if again, err := ParseTime(moment.UTC().Format(time.RFC3339Nano), thursday); err != nil || !again.Equal(moment) {
			t.Errorf("%q is %s, which reads back as %s, %v", text, moment, again, err)
		}
	})
}
