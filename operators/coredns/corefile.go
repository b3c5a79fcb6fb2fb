package coredns

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/operator"
	"github.com/operon-dev/operon/operator/declarative"
	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
	"github.com/operon-dev/operon/operators/coredns/internal/address"
	"github.com/operon-dev/operon/operators/coredns/internal/corefile"
)

const (
	reasonInvalidCorefile = "InvalidCorefile"
	corefileKey           = "Corefile"
)

// corefileFor returns the Corefile that a release is to run, or a stall that says why there is none.
func (p *pass) corefileFor(ctx context.Context, release declarative.Release) (string, corefile.Needs, error) {
	mayRead := p.engine.Allows(clusterAllowance, p.dns.Namespace)
	var text string
	var err error
	if p.dns.Spec.Corefile == "" {
		text, err = p.generated(ctx, mayRead || p.isClusterDNS())
	} else {
		text, err = p.usersOwn(ctx, release)
	}
	if err != nil {
		return "", corefile.Needs{}, err
	}
	file, err := corefile.Parse(text)
	if err != nil {
		return "", corefile.Needs{}, fmt.Errorf("read the Corefile for %s: %w", release.Version, err)
	}
	needs := file.Needs()
	if len(needs.Reads) > 0 && !mayRead {
		return "", needs, operator.Stall("NotAllowed", "the kubernetes plugin reads the Services of every namespace; forward to the cluster's DNS instead, "+
			"or have the operator's administrator add %s=%s to its variable OPERON_ALLOW", clusterAllowance, p.dns.Namespace)
	}
	return text, needs, nil
}

func (p *pass) generated(ctx context.Context, readsServices bool) (string, error) {
	var relay address.List
	if !readsServices {
		var err error
		if relay, err = p.clusterAddresses(ctx); err != nil {
			return "", err
		}
		relay = relay[:1] // Every Pod has an address of the primary family.
	}
	text, err := corefile.Generate(&p.dns.Spec, relay)
	if err != nil {
		return "", operator.Stall("InvalidSpec", "%w", err)
	}
	p.dns.Status.Corefile = nil
	return text, nil
}

// usersOwn returns spec.corefile, migrated to a release, and notes in the status what it was written for.
func (p *pass) usersOwn(ctx context.Context, release declarative.Release) (string, error) {
	spec, last := &p.dns.Spec, p.dns.Status.Corefile
	plugins, err := pluginsOf(release)
	if err != nil {
		return "", err
	}
	status := v1alpha1.CorefileStatus{Digest: "sha256:" + digest(spec.Corefile), WrittenFor: spec.CorefileVersion}
	if last != nil && last.Digest == status.Digest {
		status.WrittenFor = cmp.Or(status.WrittenFor, last.WrittenFor)
	}
	status.WrittenFor = cmp.Or(status.WrittenFor, release.Version)

	if _, err := corefile.Parse(spec.Corefile); err != nil {
		return "", operator.Stall(reasonInvalidCorefile, "spec.corefile: %w", err)
	}
	migration, err := corefile.Migrate(spec.Corefile, status.WrittenFor, release.Version)
	var file *corefile.File
	if err == nil {
		file, err = corefile.Parse(migration.Text)
	}
	if err != nil {
		return "", operator.Stall("MigrationRefused", "spec.corefile cannot be migrated from %s to %s: %w; bring it up to date yourself, and set spec.corefileVersion to %[2]s",
			status.WrittenFor, release.Version, err)
	}
	if err := file.CheckPlugins(slices.Concat(plugins, spec.ExtraPlugins)); err != nil {
		return "", operator.Stall(reasonInvalidCorefile, "spec.corefile: %w in CoreDNS %s; if it is from an earlier version set spec.corefileVersion, "+
			"and if your own image has it, spec.extraPlugins", err, release.Version)
	}
	if err := file.CheckServesCluster(p.domain()); err != nil && spec.ClusterDNS && !spec.AllowIncompleteCorefile {
		return "", operator.Stall("IncompleteCorefile", "spec.corefile would leave Pods unable to find Services: %w; if you mean that, set spec.allowIncompleteCorefile", err)
	}

	status.Migrated, status.Notes = migration.Text != spec.Corefile, migration.Notes
	if status.Migrated && (last == nil || !last.Migrated || last.Digest != status.Digest) {
		operator.Event(ctx, "CorefileMigrated", "The Corefile is migrated from %s to %s. %s", status.WrittenFor, release.Version, strings.Join(status.Notes, " "))
	}
	p.dns.Status.Corefile = &status
	return migration.Text, nil
}

// pluginsOf returns the plugins of a release's image. They are its data, so that a new one needs no new operator.
func pluginsOf(release declarative.Release) ([]string, error) {
	var values struct {
		Plugins []string `json:"plugins"`
	}
	text, _ := fs.ReadFile(release.Files, "values.yaml") // Without the file there is no list.
	if err := yaml.Unmarshal(text, &values); err != nil || len(values.Plugins) == 0 {
		return nil, operator.Stall("InvalidRelease", "release %s has no list of plugins in its values.yaml; tell the operator's administrator", release.Version)
	}
	return values.Plugins, nil
}

// checkUnpatched refuses a Corefile that is not the one after which its ConfigMap is named, and so was never parsed.
func checkUnpatched(configMap *unstructured.Unstructured) error {
	name := configMap.GetName()
	text, _, _ := unstructured.NestedString(configMap.Object, "data", corefileKey) // What is no string matches no name.
	if !strings.HasPrefix(digest(text), name[strings.LastIndex(name, "-")+1:]) {
		return operator.Stall(reasonInvalidCorefile, "a patch changes the Corefile, which would then go unchecked; use spec.corefile")
	}
	return nil
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
