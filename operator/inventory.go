package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// kindsAnnotation on a parent says where to look for its dynamic children after a restart. An entry is there from
	// before the first such child is written until the last is gone. Forging one gains nothing, since what is found
	// there is a child only by its own marks.
	kindsAnnotation = domain + "child-kinds"
	kindsFormat     = 1
	maxNotedKinds   = 500
)

// A kindsNote is the value of [kindsAnnotation].
type kindsNote struct {
	Format int `json:"format"`
	// Kinds are sorted, and each is KIND[.GROUP][/NAMESPACE]. The parent's own namespace is left out.
	Kinds []string `json:"kinds"`
}

// entryFor returns how a note covers a child. It has no version, which the cluster might cease to serve.
func (p *pass) entryFor(ref reference) string {
	if ref.Namespace == "" || ref.Namespace == p.key.Namespace {
		return ref.kind.GroupKind().String()
	}
	return ref.kind.GroupKind().String() + "/" + ref.Namespace
}

func (p *pass) notedKinds() (sets.Set[string], error) {
	text, noted := p.lastSaved().GetAnnotations()[kindsAnnotation]
	if !noted {
		return sets.New[string](), nil
	}
	var note kindsNote
	switch err := json.Unmarshal([]byte(text), &note); {
	case note.Format > kindsFormat:
		return nil, Stall(reasonInvalidAnnotation, "the annotation %s has format %d, and this operator reads only %d; upgrade it", kindsAnnotation, note.Format, kindsFormat)
	case err != nil || note.Format < 1 || len(note.Kinds) > maxNotedKinds:
		return nil, Stall(reasonInvalidAnnotation, "the annotation %s is not as the operator wrote it; remove it, and it is written again", kindsAnnotation)
	}
	return sets.New(note.Kinds...), nil
}

// noteKinds returns nil once the parent's note covers these children.
func (p *pass) noteKinds(ctx context.Context, refs ...reference) error {
	for _, ref := range refs {
		if ref.kind.isDynamic() {
			p.kindsInUse.Insert(p.entryFor(ref))
		}
	}
	noted, err := p.notedKinds()
	if err != nil || noted.IsSuperset(p.kindsInUse) {
		return err
	}
	return p.saveNote(ctx, noted.Union(p.kindsInUse))
}

// settleNote leaves in the parent's note the kinds that this pass used, and those of which it has children.
func (p *pass) settleNote(ctx context.Context) error {
	noted, err := p.notedKinds()
	if err != nil {
		return err
	}
	needed := p.kindsInUse.Clone()
	inDoubt := func(ref reference) bool { return ref.kind.isDynamic() && !needed.Has(p.entryFor(ref)) }
	err = p.eachChild(ctx, inDoubt, func(ref reference, _ client.Object) error {
		needed.Insert(p.entryFor(ref))
		return nil
	})
	if err != nil || needed.Equal(noted) {
		return err
	}
	return p.saveNote(ctx, needed)
}

func (p *pass) saveNote(ctx context.Context, kinds sets.Set[string]) error {
	if len(kinds) > maxNotedKinds {
		return Stall(reasonInvalidChild, "the children are of more than %d kinds, counting each kind once for each namespace", maxNotedKinds)
	}
	value := []byte("null")
	if len(kinds) > 0 {
		// Neither step fails for numbers and strings.
		note, _ := json.Marshal(kindsNote{kindsFormat, sets.List(kinds)})
		value, _ = json.Marshal(string(note))
	}
	ref, base := reference{p.kind, p.key}, p.lastSaved()
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%s}}}`, base.GetResourceVersion(), kindsAnnotation, value)
	if err := p.patch(ctx, ref, base, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return fmt.Errorf("save the annotation %s: %w", kindsAnnotation, err)
	}
	p.saved = p.seen[ref]
	return nil
}

// watchNotedKinds returns nil once [pass.eachChild] can find all of the parent's children.
func (p *pass) watchNotedKinds(ctx context.Context) error {
	noted, err := p.notedKinds()
	if err != nil {
		return err
	}
	var failures []error
	for _, entry := range sets.List(noted.Difference(p.kindsInUse)) {
		failures = append(failures, p.watchEntry(ctx, entry))
	}
	return errors.Join(failures...)
}

// watchEntry takes any version that is served, and by choice one that is watched already. With none, there is no child.
func (p *pass) watchEntry(ctx context.Context, entry string) error {
	name, namespace, _ := strings.Cut(entry, "/")
	mappings, err := p.mgr.GetRESTMapper().RESTMappings(schema.ParseGroupKind(name))
	if err != nil && !meta.IsNoMatchError(err) {
		return fmt.Errorf("look up kind %s: %w", name, err)
	}
	var versions []*kind
	for _, mapping := range mappings {
		k, _, err := p.kindAt(place{mapping.GroupVersionKind, namespace})
		if err != nil {
			return err
		}
		if k.watch.Load().current() {
			return p.awaitWatch(ctx, k)
		}
		versions = append(versions, k)
	}
	for _, k := range versions {
		if err := p.awaitWatch(ctx, k); !errors.Is(err, errNotServed) {
			return err
		}
	}
	return nil
}
