// Package releases holds the charts and manifests of an operator as data, each under a version and pinned by a digest.
//
// An author brings one into a project with [FetchChart] or [FetchManifests] and [Add], reads the project's folder
// with [Scan], and offers it to running operators with [Publish]. An operator asks a [Store].
package releases

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
)

const (
	// DefaultChannel is followed by whoever names no version and no channel.
	DefaultChannel = "stable"
	// IndexFile is generated, and lies beside the folders of the versions.
	IndexFile = "index.yaml"
	// ChannelsFile lies there too, and is the author's.
	ChannelsFile = "channels.yaml"
)

// Input past these limits is refused.
const (
	maxReleaseSize = 32 << 20
	maxFiles       = 5000
	maxDepth       = 32
	// maxArchiveSize bounds a release when it is compressed.
	maxArchiveSize = 8 << 20
	// maxFolderSize bounds all releases of a folder together.
	maxFolderSize = 256 << 20
	maxIndexSize  = 64 << 20
	maxVersions   = 5000
	maxChannels   = 16
	// maxVersionLength lets a version be the value of a label.
	maxVersionLength = 63
)

// A Release is one version of a chart, a kustomize folder or plain manifests.
type Release struct {
	Version string
	// Digest is "sha256:" and the hash of the names and contents of the files, wherever they came from.
	Digest string
	// Files are in memory and never change. Their root is the release's own folder.
	Files fs.FS
}

// A key identifies a version, which is the same with a leading v and without.
type key string

func keyOf(version string) key { return key(strings.TrimPrefix(version, "v")) }

func checkVersion(version string) error {
	if _, err := semver.NewVersion(version); err != nil || len(version) > maxVersionLength {
		return fmt.Errorf("%.80q is no version, such as 1.2.3 or v2.0.0-rc.1", version)
	}
	return nil
}

// compareVersions orders versions that have passed checkVersion.
func compareVersions(a, b string) int {
	return cmp.Or(semver.MustParse(a).Compare(semver.MustParse(b)), strings.Compare(a, b))
}

// choose returns the version that is named, or else the highest in a range.
// The empty range means the highest that is no prerelease, unless all are.
func choose(versions []string, wanted string) (version string, found bool) {
	if at := slices.IndexFunc(versions, func(v string) bool { return keyOf(v) == keyOf(wanted) }); at >= 0 {
		return versions[at], true
	}
	allowed, err := semver.NewConstraint(cmp.Or(wanted, "*"))
	if err != nil {
		return "", false
	}
	fitting := slices.DeleteFunc(slices.Clone(versions), func(v string) bool { return !allowed.Check(semver.MustParse(v)) })
	if len(fitting) == 0 && wanted == "" {
		fitting = versions
	}
	if len(fitting) == 0 {
		return "", false
	}
	return slices.MaxFunc(fitting, compareVersions), true
}

// listVersions words the highest few versions for an error.
func listVersions(versions []string) string {
	const shown = 10
	sorted := slices.SortedFunc(slices.Values(versions), func(a, b string) int { return compareVersions(b, a) })
	if len(sorted) > shown {
		return fmt.Sprintf("%s and %d lower ones", strings.Join(sorted[:shown], ", "), len(sorted)-shown)
	}
	return cmp.Or(strings.Join(sorted, ", "), "none")
}
