package timeline

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// longestSpan keeps sums of spans from overflowing.
	longestSpan = 100 * 365 * day
)

var (
	spanPart = regexp.MustCompile(`^(\d+(?:\.\d+)?|an? ) *([a-z]+)(?:,? *(?:and )?)`)
	// clockPart is at the end of a text: 22:00, 22:00:05.3, 10pm or 10:30 pm, with a zone or without.
	clockPart = regexp.MustCompile(`(?:^|,? +(?:at +)?|t)(\d\d?)(?::(\d\d)(?::(\d\d)(\.\d{1,9})?)?)? *([ap]m)?(?: *(z|utc|gmt|[+-][01]\d(?::?[0-5]\d)?))?$`)

	units = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "sec": time.Second, "second": time.Second, "m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "d": day, "day": day, "w": 7 * day, "week": 7 * day, "month": 30 * day,
	}
	dateLayouts = []string{"2006-1-2", "2006/1/2", "Jan 2 2006", "January 2 2006", "2 Jan 2006", "2 January 2006"}
)

// ParseSpan reads a length of time, such as 90s, 1h30m, 2d or "an hour and 10 minutes".
func ParseSpan(text string) (time.Duration, error) {
	var total time.Duration
	for rest := strings.ToLower(strings.TrimSpace(text)); ; {
		part := spanPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, errors.New("give a length of time, such as 90m, 12h or 30d")
		}
		unit, known := units[part[2]]
		if !known {
			unit, known = units[strings.TrimSuffix(part[2], "s")]
		}
		count, err := strconv.ParseFloat(part[1], 64)
		if err != nil {
			count = 1 // it is an article
		}
		if !known {
			return 0, fmt.Errorf("%q is no unit of time; use s, m, h, d or w", part[2])
		} else if count*float64(unit)+float64(total) > float64(longestSpan) {
			return 0, errors.New("that is more than a hundred years")
		}
		total += time.Duration(count * float64(unit))
		if rest = rest[len(part[0]):]; rest == "" {
			return total, nil
		}
	}
}

// ParseTime reads a moment as people type it, in the zone of now. What is ambiguous is taken to be in the past:
// at nine in the morning, 22:00 is last night's.
func ParseTime(text string, now time.Time) (time.Time, error) {
	words := strings.Join(strings.Fields(strings.ToLower(text)), " ")
	relative := strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(words, "now"), "-"), " ago")
	if rest, last := strings.CutPrefix(words, "last "); last {
		if relative = rest; units[rest] != 0 {
			relative = "1 " + rest
		}
	}
	if span, err := ParseSpan(relative); err == nil {
		return now.Add(-span), nil
	} else if words == "now" {
		return now, nil
	} else if seconds, err := strconv.ParseUint(strings.TrimPrefix(words, "@"), 10, 34); err == nil && len(words) >= 10 {
		return time.Unix(int64(seconds), 0), nil
	} else if date, ok := parseDay(words, now); ok {
		return date, nil
	} else if moment, ok := parseClock(words, now); ok {
		return moment, nil
	}
	return time.Time{}, fmt.Errorf(`cannot read %q as a time; it may be as in 10m, "2 hours ago", 14:30, "yesterday 10pm", monday, 2026-12-30 or 2026-12-30T14:30:00Z`, text)
}

// parseDay returns the start of the day that some words name.
func parseDay(words string, now time.Time) (time.Time, bool) {
	daysAgo := func(days int) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day()-days, 0, 0, 0, 0, now.Location())
	}
	switch words {
	case "today", "midnight":
		return daysAgo(0), true
	case "yesterday":
		return daysAgo(1), true
	case "last night":
		return onClock(daysAgo(1), 18, 0, 0, 0), true
	}
	name, last := strings.CutPrefix(words, "last ")
	for days := range 8 {
		weekday := strings.ToLower(daysAgo(days).Weekday().String())
		if (name == weekday || name == weekday[:3]) && (days > 0 || !last) {
			return daysAgo(days), true
		}
	}
	words = strings.ReplaceAll(words, ",", "")
	for _, layout := range dateLayouts {
		if date, err := time.ParseInLocation(layout, words, now.Location()); err == nil {
			return date, true
		}
		for _, year := range []int{now.Year(), now.Year() - 1} {
			if date, err := time.ParseInLocation(layout, words+" "+strconv.Itoa(year), now.Location()); err == nil && !date.After(now) {
				return date, true
			}
		}
	}
	return time.Time{}, false
}

// parseClock reads a time of day, after a day or alone.
func parseClock(words string, now time.Time) (time.Time, bool) {
	words = strings.Replace(words, "noon", "12:00", 1)
	part := clockPart.FindStringSubmatch(words)
	if part == nil || part[2] == "" && part[5] == "" {
		return time.Time{}, false
	}
	number := func(text string) int { n, _ := strconv.Atoi(text); return n } // each is digits or empty
	hour, minute, second := number(part[1]), number(part[2]), number(part[3])
	if hour > 23 || minute > 59 || second > 59 || part[5] != "" && (hour < 1 || hour > 12) {
		return time.Time{}, false
	}
	if part[5] != "" {
		hour = hour%12 + map[string]int{"pm": 12}[part[5]]
	}
	if zone := part[6]; zone != "" {
		digits := strings.ReplaceAll(strings.Trim(zone, "+-zutcgm"), ":", "") + "0000"
		offset := number(digits[:2])*3600 + number(digits[2:4])*60
		if zone[0] == '-' {
			offset = -offset
		}
		now = now.In(time.FixedZone("", offset))
	}
	nanoseconds := number((strings.TrimPrefix(part[4], ".") + "000000000")[:9])
	if dayWords := strings.TrimSuffix(words, part[0]); dayWords != "" {
		date, ok := parseDay(dayWords, now)
		if dayWords == "last night" && hour < 12 {
			date = date.AddDate(0, 0, 1)
		}
		return onClock(date, hour, minute, second, nanoseconds), ok
	}
	moment := onClock(now, hour, minute, second, nanoseconds)
	if moment.After(now) {
		moment = onClock(now.AddDate(0, 0, -1), hour, minute, second, nanoseconds)
	}
	return moment, true
}

func onClock(date time.Time, hour, minute, second, nanoseconds int) time.Time {
	return time.Date(date.Year(), date.Month(), date.Day(), hour, minute, second, nanoseconds, date.Location())
}

// FormatSpan writes a length of time in its two largest units, as [ParseSpan] reads it.
func FormatSpan(span time.Duration) string {
	steps := []string{"d", "h", "m", "s", "ms"}
	for i, name := range steps[:len(steps)-1] {
		if unit, next := units[name], units[steps[i+1]]; span >= unit {
			text := strconv.FormatInt(int64(span/unit), 10) + name
			if rest := span % unit / next; rest > 0 && name != "s" {
				text += strconv.FormatInt(int64(rest), 10) + steps[i+1]
			}
			return text
		}
	}
	return strconv.FormatInt(span.Milliseconds(), 10) + "ms"
}
