package etcd

import (
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// A version is a release of etcd 3, such as "3.7.4". The empty one is unknown.
type version string

// A minor is the second number of a version. Zero is unknown.
type minor uint64

const oldestMinor minor = 5

// lastStops are the patches that must run before the next minor may: earlier ones can bring removed members back.
var lastStops = map[minor]version{5: "3.5.32", 6: "3.6.11"}

// versionOf returns the empty version for text that is none.
func versionOf(text string) version {
	text = strings.TrimPrefix(text, "v")
	if v, err := semver.StrictNewVersion(text); err != nil || v.Major() != 3 {
		return ""
	}
	return version(text)
}

func (v version) parsed() *semver.Version {
	if parsed, err := semver.StrictNewVersion(string(v)); err == nil {
		return parsed
	}
	return &semver.Version{}
}

func (v version) minor() minor              { return minor(v.parsed().Minor()) }
func (v version) before(other version) bool { return v.parsed().LessThan(other.parsed()) }

func (m minor) String() string { return fmt.Sprintf("3.%d", uint64(m)) }
