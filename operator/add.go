package operator

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// A Reconciler is a controller for the kind whose struct type is O.
type Reconciler[O any] interface {
	// Reconcile moves the world toward the object's spec. Of its changes to the object, only those to the status
	// are saved. Passes of different objects run at the same time; those of one object never do.
	Reconcile(ctx context.Context, object *O) error
}

// A Finalizer is a controller that cleans up outside Kubernetes. Having the method is enough:
// a finalizer is saved on each object before its first Reconcile.
type Finalizer[O any] interface {
	// Finalize is called instead of Reconcile once the object is being deleted, until it returns nil.
	// It may be called again after that, and for an object that Reconcile never saw.
	// It is not called for an object with the annotation operon.dev/orphan=true.
	Finalize(ctx context.Context, object *O) error
}

// Add registers a controller with a Manager that has not started.
// If the operator's account lacks a permission that the controller needs, starting the Manager fails and names it.
//
// A controller that is a [Defaulter] or a [Validator] gets those webhooks. The kind's versions are converted if one of
// their types is a Hub, and the others are Convertible, in the sense of controller-runtime's package conversion.
func Add[O any](mgr manager.Manager, reconciler Reconciler[O], options ...Option) error {
	return add(mgr, reconciler, &controller{finalizer: domain + "finalizer"}, options)
}

// AddForeign is [Add] for a kind that belongs to someone else, such as Namespace or Service. No status is written:
// a pass that does not succeed is told as an Event. Any change to an object, its status included, starts a pass.
// Converting the kind's versions is left to its owner.
//
// Other controllers may act on the same objects, so this one's children and finalizer are marked with name.
// Choose one that is yours, such as "quota.example.com", and never change it.
func AddForeign[O any](mgr manager.Manager, name string, reconciler Reconciler[O], options ...Option) error {
	if faults := validation.IsQualifiedName(domain + name); len(faults) > 0 {
		return fmt.Errorf("add controller %T: the name %q cannot be used: %s", reconciler, name, strings.Join(faults, "; "))
	}
	return add(mgr, reconciler, &controller{declaration: declaration{foreign: true}, name: name, finalizer: domain + name}, options)
}

func add[O any](mgr manager.Manager, reconciler Reconciler[O], c *controller, options []Option) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("add controller %T: %w", reconciler, err)
		}
	}()
	c.reconcile = func(ctx context.Context, object client.Object) error {
		return reconciler.Reconcile(ctx, any(object).(*O))
	}
	finalizer, err := optionalMethod[Finalizer[O]](reconciler)
	if err != nil {
		return err
	}
	if c.hasFinalize = finalizer != nil; c.hasFinalize {
		c.finalize = func(ctx context.Context, object client.Object) error {
			return finalizer.Finalize(ctx, any(object).(*O))
		}
	}
	if err := c.declare(mgr, reflect.TypeFor[O](), structOf(reconciler)); err != nil {
		return err
	}
	if err := addWebhooks(mgr, reconciler, &c.declaration); err != nil {
		return err
	}
	return c.register(mgr, options)
}

// optionalMethod returns the controller as the one-method interface I, or nil if it has no method of that name.
// A method that has the name and would never be called is an error.
func optionalMethod[I any](controller any) (I, error) {
	implementation, implements := controller.(I)
	want := reflect.TypeFor[I]().Method(0)
	if _, named := reflect.PointerTo(structOf(controller)).MethodByName(want.Name); named && !implements {
		return implementation, fmt.Errorf("its %s would never run: it must be %s, with the same receiver as Reconcile", want.Name, want.Type)
	}
	return implementation, nil
}

func structOf(controller any) reflect.Type {
	goType := reflect.TypeOf(controller)
	if goType.Kind() == reflect.Pointer {
		return goType.Elem()
	}
	return goType
}

// An Option adjusts one controller. None changes the permissions that it needs.
type Option func(*controller)

// Workers sets how many objects are reconciled at once. The default is 4.
func Workers(n int) Option { return func(c *controller) { c.workers = n } }

// Trigger starts a pass of every object each time that signal delivers. It is for something outside Kubernetes
// that all of them depend on and that tells of its changes. For what must be polled, see [RequeueAfter].
func Trigger(signal <-chan struct{}) Option {
	return func(c *controller) { c.triggers = append(c.triggers, signal) }
}

// Namespaces names those that the Manager's cache is limited to. It is for a Manager that [Operator] did not make.
func Namespaces(names ...string) Option { return func(c *controller) { c.namespaces = names } }

// A Predecessor is the controller that served a kind before it was moved to this package.
type Predecessor struct {
	// FieldManager is its name in the managedFields of its children. Unless it chose one, that is the name
	// of its binary, which kubebuilder calls "manager".
	FieldManager string
	// Finalizer is the one that it put on its objects, if any.
	Finalizer string
}

// Replaces has a controller carry on under its predecessor's names. The fields that the predecessor set become this
// controller's, so that those which it does not apply are removed, and objects that are being deleted are finalized.
// Keep the option for good.
func Replaces(old Predecessor) Option {
	return func(c *controller) {
		if old.FieldManager != "" {
			c.fieldManager = old.FieldManager
		}
		if old.Finalizer != "" {
			c.finalizer = old.Finalizer
		}
	}
}
