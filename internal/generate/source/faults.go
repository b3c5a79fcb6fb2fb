package source

import (
	"errors"
	"fmt"
	"go/token"
	"path/filepath"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/phrase"
)

// maxFaults is as many as the compiler shows.
const maxFaults = 10

// Faults returns all that was recorded against some packages, one to a line, each with its file and line if known.
func (p *Program) Faults(packages []*Package) error {
	var lines []string
	for _, pkg := range packages {
		first := len(lines)
		for _, fault := range pkg.Errors {
			where := fault.Pos
			if where == "" || strings.HasSuffix(where, "-") {
				where = pkg.PkgPath
			}
			if line := p.relative(where + ": " + fault.Msg); !slices.Contains(lines, line) {
				lines = append(lines, line)
			}
		}
		slices.SortStableFunc(lines[first:], byPosition)
	}
	if len(lines) == 0 {
		return nil
	}
	lines = phrase.Few(lines, maxFaults)
	return errors.New(strings.Join(lines, "\n"))
}

// byPosition orders "file:line:column: cause", with line 9 before line 10.
func byPosition(a, b string) int {
	key := func(fault string) string {
		file, rest, _ := strings.Cut(fault, ":")
		line, _, _ := strings.Cut(rest, ":")
		return fmt.Sprintf("%s:%10s", file, line)
	}
	return strings.Compare(key(a), key(b))
}

// Errorf returns an error that starts with a position in the source.
func (p *Program) Errorf(at token.Pos, format string, args ...any) error {
	return fmt.Errorf("%s: %w", p.relative(p.files.Position(at).String()), fmt.Errorf(format, args...))
}

// File returns the name of the file of a position: relative to the project if it is inside, and with slashes.
func (p *Program) File(at token.Pos) string {
	return filepath.ToSlash(p.relative(p.files.Position(at).Filename))
}

func (p *Program) relative(text string) string {
	return strings.TrimPrefix(text, p.dir+string(filepath.Separator))
}
