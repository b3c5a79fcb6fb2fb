package corefile

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/corefile-migration/migration"
	model "github.com/coredns/corefile-migration/migration/corefile"
	"k8s.io/apimachinery/pkg/util/version"
)

// A Migration is a Corefile as another version of CoreDNS needs it.
type Migration struct {
	// Text is the original, to the byte, unless something had to change.
	Text string
	// Notes say what has changed, what is deprecated, and what is not known.
	Notes []string
}

// Migrate carries a Corefile that parses from one version of CoreDNS to another, up or down, by CoreDNS's own rules.
// What they do not mention is kept. A version that they do not know counts as the nearest earlier one.
func Migrate(text, from, to string) (Migration, error) {
	result := Migration{Text: text}
	if from == to {
		return result, nil
	}
	start, err := result.nearestKnown(from)
	if err != nil {
		return result, err
	}
	end, err := result.nearestKnown(to)
	if err != nil {
		return result, err
	}
	migrated, unchanged, notices, err := applyRules(text, start, end)
	if err != nil {
		return result, err
	}
	changed := migrated != text && migrated != unchanged
	for _, notice := range notices {
		// The rules announce a new default even for blocks to which they do not add it.
		if note := notice.ToString(); changed || notice.Severity != migration.SevNewDefault {
			result.Notes = append(result.Notes, note)
		}
	}
	if !changed {
		return result, nil
	}
	if !sameWords(text, unchanged) {
		return result, errors.New("it needs changes, and has quoting or nested blocks that a rewrite would lose")
	}
	result.Text = migrated
	return result, nil
}

func (m *Migration) nearestKnown(text string) (*version.Version, error) {
	wanted, err := version.ParseGeneric(text)
	if err != nil {
		return nil, fmt.Errorf("%q is no version of CoreDNS", text)
	}
	known := migration.ValidVersions()
	for _, candidate := range slices.Backward(known) {
		if v := version.MustParseGeneric(candidate); wanted.AtLeast(v) {
			if v.LessThan(wanted) {
				m.Notes = append(m.Notes, fmt.Sprintf("What changed between %s and %s is not known to this operator.", v, wanted))
			}
			return v, nil
		}
	}
	return nil, fmt.Errorf("nothing is known of versions before %s", known[0])
}

// applyRules returns the migrated text, and the text as the library would write it with no rule applied.
func applyRules(text string, from, to *version.Version) (migrated, unchanged string, notices []migration.Notice, err error) {
	defer func() {
		// The library's own parser does so on a block with no address, and its rules on missing arguments.
		if recover() != nil {
			err = errors.New("CoreDNS's rules of migration cannot read it")
		}
	}()
	parsed, err := model.New(text)
	if err != nil {
		return "", "", nil, err
	}
	if to.LessThan(from) {
		migrated, err = migration.MigrateDown(from.String(), to.String(), text)
		return migrated, parsed.ToString(), nil, err
	}
	if notices, err = migration.Deprecated(from.String(), to.String(), text); err != nil {
		return "", "", nil, err
	}
	migrated, err = migration.Migrate(from.String(), to.String(), text, false)
	return migrated, parsed.ToString(), firstOfEach(notices), err
}

// firstOfEach drops the repeats of a notice, of which there is one for each version and server block.
func firstOfEach(notices []migration.Notice) (first []migration.Notice) {
	for _, n := range notices {
		if !slices.ContainsFunc(first, func(seen migration.Notice) bool {
			return seen.Plugin == n.Plugin && seen.Option == n.Option && seen.Severity == n.Severity
		}) {
			first = append(first, n)
		}
	}
	return first
}

// sameWords compares two Corefiles but for layout, comments and braces.
func sameWords(a, b string) bool {
	words := func(text string) []caddyfile.Token {
		return slices.DeleteFunc(tokensOf(text), func(t caddyfile.Token) bool { return t.Text == "{" || t.Text == "}" })
	}
	return slices.EqualFunc(words(a), words(b), func(a, b caddyfile.Token) bool { return a.Text == b.Text })
}
