package operator

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/operon-dev/operon/internal/declared"
)

// A handle is a field that declares a kind. Handles find their pass through the context.
type handle interface {
	declares() (declared.Role, reflect.Type)
}

// A declaration is the kinds that a controller's type says it uses.
// Watches, caches and permissions all derive from it, so they cannot disagree.
type declaration struct {
	kind        *kind
	foreign     bool
	hasFinalize bool
	hasDynamic  bool
	uses        []*kind
}

func (d *declaration) declare(mgr manager.Manager, objectType, controllerType reflect.Type) (err error) {
	if d.kind, err = newKind(mgr.GetScheme(), objectType); err != nil {
		return err
	}
	if !d.foreign {
		if err := checkStatus(objectType); err != nil {
			return err
		}
	}
	if err := d.kind.locate(mgr.GetRESTMapper()); err != nil {
		return err
	}
	if err := d.declareFields(mgr, controllerType); err != nil {
		return err
	}
	for _, k := range d.uses {
		if k.Optional {
			k.unusable.Store(new(k.notServed()))
		} else if err := k.locate(mgr.GetRESTMapper()); err != nil {
			return err
		}
	}
	return nil
}

// declareFields looks inside fields that are structs too, so that a reusable part can declare its own kinds.
func (d *declaration) declareFields(mgr manager.Manager, goType reflect.Type) error {
	switch goType.Kind() {
	case reflect.Struct:
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map, reflect.Chan:
		if holdsHandle(goType.Elem()) {
			return errors.New("an Owned or Watched behind a pointer, or in a slice, array or map, declares nothing; make the field a plain value")
		}
		return nil
	default:
		return nil
	}
	for field := range goType.Fields() {
		var err error
		if h, isHandle := handleOf(field.Type); isHandle {
			err = d.declareUse(mgr, h, string(field.Tag))
		} else {
			err = d.declareFields(mgr, field.Type)
		}
		if err != nil {
			return fmt.Errorf("field %s: %w", field.Name, err)
		}
	}
	return nil
}

func handleOf(goType reflect.Type) (h handle, isHandle bool) {
	// A struct that embeds a handle has its method too, but is not of this package.
	if goType.PkgPath() != reflect.TypeFor[handle]().PkgPath() {
		return nil, false
	}
	return reflect.TypeAssert[handle](reflect.Zero(goType))
}

// holdsHandle reports whether a type is a handle, or a struct with one in it by value.
func holdsHandle(goType reflect.Type) bool {
	if _, isHandle := handleOf(goType); isHandle || goType.Kind() != reflect.Struct {
		return isHandle
	}
	return slices.ContainsFunc(slices.Collect(goType.Fields()), func(field reflect.StructField) bool { return holdsHandle(field.Type) })
}

func (d *declaration) declareUse(mgr manager.Manager, h handle, structTag string) error {
	tag, err := declared.ParseTag(structTag)
	if err != nil {
		return err
	}
	role, goType := h.declares()
	if role == declared.Dynamic {
		d.hasDynamic = true
		return nil
	}
	if earlier := d.find(h); earlier != nil {
		if earlier.Tag != tag {
			return fmt.Errorf("another field is %s[%s] with a different tag", role, goType)
		}
		return nil
	}
	k, err := newKind(mgr.GetScheme(), goType)
	if err != nil {
		return err
	}
	k.Role, k.Tag = role, tag
	d.uses = append(d.uses, k)
	return nil
}

// summary describes the controller without its optional kinds' resources and scopes, which may be unknown.
func (d *declaration) summary() declared.Controller {
	summary := declared.Controller{Kind: d.kind.Kind, Foreign: d.foreign, HasFinalize: d.hasFinalize, HasDynamic: d.hasDynamic}
	for _, k := range d.uses {
		if k.Optional {
			summary.Uses = append(summary.Uses, declared.Use{Role: k.Role, Tag: k.Tag})
		} else {
			summary.Uses = append(summary.Uses, k.Use)
		}
	}
	return summary
}

// ownedKinds returns those that can be used at present.
func (d *declaration) ownedKinds() []*kind {
	var kinds []*kind
	for _, k := range d.uses {
		if k.Role == declared.Owned && k.usable() == nil {
			kinds = append(kinds, k)
		}
	}
	return kinds
}

func (d *declaration) find(h handle) *kind {
	role, goType := h.declares()
	for _, k := range d.uses {
		if k.Role == role && k.goType == goType {
			return k
		}
	}
	return nil
}

// kindOf returns the kind of a handle that is being used, and a Wait if that is optional and absent.
// A handle that was not declared is a bug in the controller.
func (p *pass) kindOf(h handle) (*kind, error) {
	k := p.find(h)
	if k == nil {
		role, goType := h.declares()
		panic(fmt.Sprintf("the controller of %s has no field of type operator.%s[%s]", p.kind.name(), role, goType))
	}
	if k.Optional {
		p.subscribe(reference{kind: k})
	}
	return k, k.usable()
}

// resolve names an object through a handle. With no namespace it is in the parent's.
func (p *pass) resolve(h handle, namespace, name string) (reference, error) {
	k, err := p.kindOf(h)
	if err != nil {
		return reference{}, err
	}
	if name == "" {
		return reference{}, Stall(reasonInvalidName, "the name of a %s is empty", k.name())
	}
	if !k.Namespaced {
		return reference{k, client.ObjectKey{Name: name}}, nil
	}
	namespace = cmp.Or(namespace, p.key.Namespace)
	switch {
	case namespace == "":
		return reference{}, fmt.Errorf("%s %s needs a namespace, since a %s has none", k.name(), name, p.kind.name())
	case !k.AnyNamespace && p.kind.Namespaced && namespace != p.key.Namespace:
		return reference{}, fmt.Errorf(`%s %s must be in its parent's namespace, unless the controller's field has the tag operator:"anyNamespace"`, k.name(), name)
	case !k.AnyNamespace && !p.serves(namespace):
		return reference{}, Stall(reasonInvalidName, "%s %s is in namespace %s, which this operator does not serve", k.name(), name, namespace)
	}
	return reference{k, client.ObjectKey{Namespace: namespace, Name: name}}, nil
}
