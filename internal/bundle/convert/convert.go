// Package convert makes an ordinary bundle of a Helm chart or a kustomize folder that holds an operator.
//
// A bundle is rendered once, for every cluster and namespace, and holds only some kinds. Whatever does not fit is either
// named in a warning, if the operator works without it, or refused. The same files always give the same bundle.
package convert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/declarative/render"
	"github.com/operon-dev/operon/internal/manifest"
)

// An UnfitError says that a release renders, but that a bundle cannot carry all of it.
type UnfitError struct {
	// Partial lacks what does not fit. It is good for comparing CRDs and permissions, and must not be installed.
	Partial *bundle.Bundle
	// Reasons each name the source, an object, and what to do.
	Reasons []string
}

func (e *UnfitError) Error() string { return strings.Join(e.Reasons, "; ") }

// Read renders the source and returns it as a bundle. Its errors and warnings start with the source's name.
func (s Source) Read(ctx context.Context) (*bundle.Bundle, error) {
	c, err := s.convert(ctx)
	if err != nil {
		return nil, manifest.FileError(s.Name, err)
	}
	named := func(messages []string) []string {
		for i, message := range messages {
			messages[i] = s.Name + ": " + strings.ReplaceAll(message, anyNamespace, "NAMESPACE")
		}
		return messages
	}
	b := &bundle.Bundle{
		Metadata: bundle.Metadata{Package: c.Package, Channels: c.Channels, DefaultChannel: c.DefaultChannel},
		CSV:      c.csv, Objects: c.objects, Warnings: named(c.warnings),
	}
	if len(c.refusals) > 0 {
		return nil, &UnfitError{Partial: b, Reasons: named(c.refusals)}
	}
	return b, nil
}

func (s Source) convert(ctx context.Context) (*conversion, error) {
	files, err := s.open()
	if err != nil {
		return nil, err
	}
	given, err := s.settings(files)
	if err != nil {
		return nil, err
	}
	release, err := render.Load(files)
	if err != nil {
		return nil, err
	}
	if given.Namespace != "" && release.Home != "" && given.Namespace != release.Home {
		return nil, fmt.Errorf("it is written for namespace %s, and %s says %s; change one of them", release.Home, SettingsFile, given.Namespace)
	}
	var twice [2]*conversion
	for i := range twice {
		twice[i] = &conversion{settings: given, release: release, csv: &v1alpha1.ClusterServiceVersion{}}
		if err := twice[i].run(ctx, s.Path); err != nil {
			return nil, err
		}
	}
	return twice[0], twice[0].refuseChance(twice[1])
}

// A conversion moves the objects of one render into a ClusterServiceVersion, step by step. What is left goes beside it.
type conversion struct {
	settings
	release *render.Release

	csv                *v1alpha1.ClusterServiceVersion
	objects            []*unstructured.Unstructured
	warnings, refusals []string
}

func (c *conversion) run(ctx context.Context, path string) error {
	if c.Package == "" {
		c.Package = c.release.Name
	}
	output, err := c.release.Render(ctx, render.Input{
		Name: cmp.Or(c.Package, "operator"), Namespace: c.home(), Values: c.Values, Patches: c.Patches, Lookup: c.findNothing,
	})
	if err != nil {
		return err
	}
	c.objects = slices.Concat(output.CRDs, output.Objects)
	for _, warning := range c.release.Warnings {
		c.warn("%v", warning)
	}
	c.passOverHooks(output.Hooks)
	c.leaveOut()
	c.keepToOwnNamespace()
	c.takeDeployments()
	if len(c.deployments()) == 0 && len(c.all(crdKind)) == 0 {
		return errors.New("it gives neither a Deployment nor a CustomResourceDefinition, and so holds no operator")
	}
	if err := c.identify(path); err != nil {
		return err
	}
	c.ownCRDs()
	c.takeWebhooks()
	c.takePermissions()
	c.refuseOtherKinds()
	if err := c.freeFromNamespace(); err != nil {
		return err
	}
	return c.describe()
}

func (c *conversion) warn(format string, args ...any) {
	c.warnings = appendNew(c.warnings, fmt.Sprintf(format, args...))
}

func (c *conversion) refuse(format string, args ...any) {
	c.refusals = appendNew(c.refusals, fmt.Sprintf(format, args...))
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (c *conversion) findNothing(_ context.Context, _, kind, _, name string) (map[string]any, error) {
	c.warn("it looks up %s in the cluster, and a bundle is rendered without one, as if there were none", strings.TrimSuffix(kind+"/"+name, "/"))
	return nil, nil
}

func (c *conversion) passOverHooks(hooks []render.Hook) {
	var tests, others []string
	for _, hook := range hooks {
		if hook.IsTest() {
			tests = appendNew(tests, nameOf(hook.Object))
		} else {
			others = appendNew(others, nameOf(hook.Object))
		}
	}
	if len(tests) > 0 {
		c.warn("its tests are left out: %s", strings.Join(tests, ", "))
	}
	if len(others) > 0 && c.SkipHooks {
		c.warn("its hooks are left out: %s", strings.Join(others, ", "))
	} else if len(others) > 0 {
		c.refuse("a bundle runs no hooks, and it has %s; turn them off by values, or set skipHooks in %s if the operator works without them",
			strings.Join(others, ", "), SettingsFile)
	}
}

// refuseChance refuses what came out otherwise in a second conversion. Every cluster would share such a value,
// which is often a password, and no two builds would be alike.
func (c *conversion) refuseChance(again *conversion) error {
	first, err := c.parts()
	if err != nil {
		return err
	}
	second, err := again.parts()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(first)) {
		if second[name] == nil {
			kind, _, _ := strings.Cut(name, "/")
			c.refuse("a %s has a random name; set it by values in %s", kind, SettingsFile)
		} else if field, differs := firstDifference(first[name], second[name]); differs {
			c.refuse("%s: %s is random or depends on the time, and a bundle is the same for everyone; set it by values in %s, or list the object under leaveOut and make it yourself",
				name, field, SettingsFile)
		}
	}
	return nil
}
