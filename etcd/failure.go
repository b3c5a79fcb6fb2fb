package etcd

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/operon-dev/operon/instance"
)

// A failure is why a member's run ended, in etcd's words where it left any.
type failure string

const (
	maxFailureLength = 300
	// askedToEnd is the exit code after SIGTERM.
	askedToEnd = 128 + 15
)

func (f failure) portTaken() bool { return strings.Contains(string(f), "address already in use") }

// foundNoData recognizes a restart that etcd refused for want of data. See [origin].
// The attempt leaves files behind, so the storage is no longer known to be empty.
func (f failure) foundNoData() bool {
	return strings.Contains(string(f), "cannot fetch cluster info from peer urls")
}

// failureOf picks the cause out of a run's last lines, leaving out times and stack traces.
func failureOf(exit instance.Exit) failure {
	cause := ""
	for line := range strings.Lines(exit.Output) {
		var entry struct{ Level, Msg, Error string }
		if json.Unmarshal([]byte(line), &entry) == nil {
			if entry.Level == "fatal" || entry.Level == "panic" {
				// Whatever keeps etcd from starting is logged as a failed discovery, which would mislead.
				cause = strings.TrimPrefix(strings.TrimSuffix(entry.Msg+": "+entry.Error, ": "), "discovery failed: ")
				break
			}
		} else if text := strings.TrimSpace(line); text == "Usage:" {
			// It follows a complaint about a flag.
			break
		} else if text != "" && !inStackTrace(line) {
			cause = text
		}
	}
	switch cause = strings.ToValidUTF8(cause[:min(len(cause), maxFailureLength)], ""); {
	case cause != "":
		return failure(cause)
	case exit.Code < 0:
		return "it ended without saying why"
	}
	return failure(fmt.Sprintf("it ended with status %d", exit.Code))
}

func inStackTrace(line string) bool {
	text := strings.TrimSpace(line)
	isCall := strings.HasSuffix(text, ")") && !strings.Contains(text, ": ")
	return isCall || strings.HasPrefix(line, "\t") || strings.HasPrefix(line, "goroutine ") || strings.HasPrefix(line, "created by ")
}
