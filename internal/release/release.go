// Package release keeps each release of an operator whole in the cluster, so that installing and repairing it
// need no catalog.
//
// Releases live in namespace olm, out of tenants' reach, which also makes them the manager's record of what it
// decided: an InstallPlan or a ClusterServiceVersion can name a release, but cannot forge one.
package release

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/operon-dev/operon/internal/bundle"
)

const (
	// format is the version of all that this package stores.
	format = 1
	// partSize leaves room for metadata beneath the 1 MiB that a Secret may hold.
	partSize = 900 << 10
	// maxBundleSize bounds the JSON of a bundle, and so what one plan puts into etcd.
	maxBundleSize = 64 << 20
	// maxSize bounds what is unpacked, and leaves ample room for the rest of a release.
	maxSize = 2 * maxBundleSize
)

// A Release is a bundle, with the decision to install it.
type Release struct {
	Origin
	Lineage
	Approval v1alpha1.Approval `json:"approval"`
	// ApprovalReason says why the approval is Manual, if the Subscription's is not.
	ApprovalReason string `json:"approvalReason,omitempty"`
	// Grants are the permissions that the release has beyond the last good one, in a phrase each.
	Grants []string `json:"grants,omitempty"`
	// Source is the CatalogSource that the bundle came from.
	Source Source `json:"source"`
	// Replaces names the ClusterServiceVersion that this one takes the place of, if any.
	Replaces     string         `json:"replaces,omitempty"`
	Dependencies []Dependency   `json:"dependencies,omitempty"`
	Bundle       *bundle.Bundle `json:"bundle"`
	// Adopted is set if the bundle was put together from what OLM had installed, and did not come from a catalog.
	Adopted bool `json:"adopted,omitempty"`
}

// A Source names a CatalogSource.
type Source struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// An Origin says which one InstallPlan may install a release.
type Origin struct {
	Namespace       string    `json:"namespace"`
	Subscription    string    `json:"subscription"`
	SubscriptionUID types.UID `json:"subscriptionUID"`
	Plan            string    `json:"plan"`
	// Generation counts the plans of the Subscription.
	Generation int `json:"generation"`
}

// A Dependency is another operator that a release needs, and that gets a Subscription of its own.
type Dependency struct {
	Package string `json:"package"`
	Channel string `json:"channel"`
	CSV     string `json:"csv"`
	Source  Source `json:"source"`
	// Provides are the APIs that it brings, which objects of the release may be waiting for.
	Provides []bundle.API `json:"provides,omitempty"`
	// Manual is set if its upgrades are to wait for approval, as those of its dependent do.
	Manual bool `json:"manual,omitempty"`
}

// Approval returns the installPlanApproval of the dependency's Subscription.
func (d Dependency) Approval() v1alpha1.Approval {
	if d.Manual {
		return v1alpha1.ApprovalManual
	}
	return v1alpha1.ApprovalAutomatic
}

// CheckSize refuses a bundle that is too large to be stored. Call it before [Save].
func CheckSize(b *bundle.Bundle) error {
	text, _ := json.Marshal(b) // it was read from JSON
	if len(text) > maxBundleSize {
		return fmt.Errorf("the bundle of %s is larger than the %d MiB that can be stored in the cluster: its author must make it smaller", b.CSV.Name, maxBundleSize>>20)
	}
	return nil
}

// ID returns the digest of the release, under which it is stored.
func (r *Release) ID() (string, error) {
	text, err := r.encode()
	return digest(text), err
}

func (r *Release) encode() ([]byte, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return nil, fmt.Errorf("encode release %s: %w", r.Bundle.CSV.Name, err)
	}
	return text, nil
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// pack returns a release's ID and its compressed form, in parts.
func pack(r *Release) (id string, parts [][]byte, err error) {
	text, err := r.encode()
	if err != nil {
		return "", nil, err
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(text) // a Buffer takes everything
	_ = writer.Close()
	return digest(text), slices.Collect(slices.Chunk(compressed.Bytes(), partSize)), nil
}

func unpack(id string, compressed io.Reader) (*Release, error) {
	reader, err := gzip.NewReader(compressed)
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxSize+1))
	if err != nil {
		return nil, err
	} else if len(text) > maxSize {
		return nil, fmt.Errorf("it unpacks to more than %d MiB", maxSize>>20)
	}
	if found := digest(text); found != id {
		return nil, fmt.Errorf("its content has the digest %s", found)
	}
	r := &Release{}
	return r, json.Unmarshal(text, r)
}
