package operator

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	domain = "operon.dev/"

	kindLabel      = domain + "owner-kind"
	nameLabel      = domain + "owner-name"
	namespaceLabel = domain + "owner-namespace"
)

// Selector returns the labels that stand for the object of this pass: its kind, its name and any namespace.
// They never change, so they suit a workload's selector and its Pods. Every child carries them.
// The map is the caller's to add to.
func Selector(ctx context.Context) map[string]string {
	return passOf(ctx).labels()
}

func (p *pass) labels() map[string]string {
	labels := map[string]string{kindLabel: p.name, nameLabel: labelValue(p.key.Name)}
	// Even beside its parent a child needs this, since a namesake from elsewhere may put its own children there.
	if p.kind.Namespaced {
		labels[namespaceLabel] = p.key.Namespace
	}
	return labels
}

// controllerName is the name of a kind's controller in logs and metrics, in labels and as a field manager.
func controllerName(kind schema.GroupKind) string {
	return labelValue(strings.ToLower(kind.String()))
}

// unfitForLabel matches what a name such as system:basic-user may have, and the start or the middle of a label may not.
var unfitForLabel = regexp.MustCompile(`^[^A-Za-z0-9]|[^-A-Za-z0-9_.]`)

// labelValue respells a name that a label cannot hold, keeping different names apart.
func labelValue(name string) string {
	if len(validation.IsValidLabelValue(name)) == 0 {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	stem, suffix := unfitForLabel.ReplaceAllString(name, "x"), "-"+hex.EncodeToString(digest[:5])
	return stem[:min(len(stem), validation.LabelValueMaxLength-len(suffix))] + suffix
}
