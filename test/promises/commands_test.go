package promises

import (
	"regexp"
	"strings"
	"testing"

	"github.com/operon-dev/operon/internal/testbed"
)

var (
	commandsPart = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	flagLine     = regexp.MustCompile(`(?m)^ {2}(-\w, | {4})(--[\w-]+)( \S+)?`)
)

// TestCommands reads the help. kubectl's commands are Kubernetes' to keep.
func TestCommands(t *testing.T) {
	up := testbed.New(t)
	var lines []string
	for queue := []string{"operon"}; len(queue) > 0; queue = queue[1:] {
		command := queue[0]
		if lines = append(lines, command); command == "operon kubectl" || command == "operon help" {
			continue
		}
		help := up.MustRun(t, append(strings.Fields(command)[1:], "--help")...)
		if listed := commandsPart.FindStringSubmatch(help); listed != nil {
			for line := range strings.Lines(listed[1]) {
				queue = append(queue, command+" "+strings.Fields(line)[0])
			}
		}
		_, flags, _ := strings.Cut(help, "\nFlags:\n")
		for _, flag := range flagLine.FindAllStringSubmatch(flags, -1) {
			for _, name := range []string{strings.Trim(flag[1], ", "), flag[2]} {
				if name != "" && flag[2] != "--help" {
					lines = append(lines, command+" "+name+map[bool]string{true: " VALUE"}[flag[3] != ""])
				}
			}
		}
	}
	hold(t, "commands.txt", lines)
}
