package operatortest

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const defaultPatience = time.Minute

// Create creates an object, in the test's namespace unless it names another.
// To see a refusal, as of a webhook, use Client instead.
func (e *Env) Create(object client.Object) {
	e.t.Helper()
	e.place(object)
	e.must(e.Client.Create(e.t.Context(), object))
	e.note(object)
}

// Get waits until the test's namespace has an object of this name, and reads it into object.
func (e *Env) Get(name string, object client.Object) {
	e.t.Helper()
	object.SetName(name)
	e.place(object)
	e.Eventually(e.describe(object), func() error { return e.refresh(object) })
}

// Update reads the object again, calls change, which edits it, and saves it. After a conflict it starts over.
func (e *Env) Update(object client.Object, change func()) {
	e.t.Helper()
	e.place(object)
	e.must(retry.RetryOnConflict(conflictRetry, func() error {
		if err := e.refresh(object); err != nil {
			return err
		}
		change()
		return e.Client.Update(e.t.Context(), object)
	}))
}

// conflictRetry outlasts an operator that is busy writing the object's status.
var conflictRetry = wait.Backoff{Steps: 100, Duration: 10 * time.Millisecond, Jitter: 1}

// Delete asks for an object's deletion. See also [Env.AwaitGone].
func (e *Env) Delete(object client.Object) {
	e.t.Helper()
	e.place(object)
	e.must(e.Client.Delete(e.t.Context(), object, client.PropagationPolicy(metav1.DeletePropagationBackground)))
}

// AwaitReady waits until the object's Ready condition is true of its present spec, and reads it into object.
// If neither the condition nor the status has an observedGeneration, it cannot tell one of an earlier spec.
func (e *Env) AwaitReady(object client.Object) {
	e.t.Helper()
	e.awaitCondition(object, ready)
}

// Await waits until a condition of the object gives this reason for its present spec, and reads it into object.
// It returns the condition, which may be true or false. With no reason it waits for the condition to be true.
func (e *Env) Await(object client.Object, conditionType, reason string) metav1.Condition {
	e.t.Helper()
	return e.awaitCondition(object, awaited{conditionType, reason})
}

func (e *Env) awaitCondition(object client.Object, a awaited) (found metav1.Condition) {
	e.t.Helper()
	e.place(object)
	e.note(object)
	e.Eventually(e.describe(object)+" "+a.String(), func() (err error) {
		found, err = e.check(object, a)
		return err
	})
	return found
}

// An awaited is a condition with a reason, or with none one that is true.
type awaited struct{ conditionType, reason string }

var ready = awaited{conditionType: conditionReady}

func (a awaited) String() string {
	switch {
	case a == ready:
		return "to be ready"
	case a.reason == "":
		return "to be " + a.conditionType
	default:
		return fmt.Sprintf("to have the condition %s with the reason %s", a.conditionType, a.reason)
	}
}

// check reads the object again, and returns an error unless it has the condition.
func (e *Env) check(object client.Object, a awaited) (metav1.Condition, error) {
	if err := e.refresh(object); err != nil {
		return metav1.Condition{}, err
	}
	found, err := currentCondition(object, a.conditionType)
	if reached := a.reason == "" && found.Status == metav1.ConditionTrue || a.reason != "" && found.Reason == a.reason; err == nil && !reached {
		err = fmt.Errorf("%s is %s with the reason %s: %s", found.Type, found.Status, found.Reason, found.Message)
	}
	return found, err
}

// currentCondition refuses a condition that says it is of an earlier spec, or whose status does.
func currentCondition(object client.Object, conditionType string) (metav1.Condition, error) {
	var parsed struct {
		Status struct {
			ObservedGeneration int64              `json:"observedGeneration"`
			Conditions         []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &parsed)
	}
	if err != nil {
		return metav1.Condition{}, err
	}
	condition := meta.FindStatusCondition(parsed.Status.Conditions, conditionType)
	if condition == nil {
		return metav1.Condition{}, errors.New("it has no such condition")
	}
	if observed := cmp.Or(condition.ObservedGeneration, parsed.Status.ObservedGeneration); observed != 0 && observed != object.GetGeneration() {
		return metav1.Condition{}, fmt.Errorf("the condition is of generation %d, and the spec of %d", observed, object.GetGeneration())
	}
	return *condition, nil
}

// AwaitGone waits until there is no object of this kind and name.
func (e *Env) AwaitGone(object client.Object) {
	e.t.Helper()
	e.place(object)
	e.note(object)
	e.Eventually(e.describe(object)+" to be gone", func() error {
		live := object.DeepCopyObject().(client.Object)
		switch err := e.refresh(live); {
		case apierrors.IsNotFound(err):
			return nil
		case err != nil:
			return err
		case live.GetDeletionTimestamp() == nil:
			return errors.New("nothing has asked for its deletion")
		default:
			return fmt.Errorf("it is being deleted, and has the finalizers %v", live.GetFinalizers())
		}
	})
}

// Eventually repeats check until it returns nil. It fails the test with the last error when its [Patience] is over,
// and at once if the operator ends by itself. what completes the sentence "waited for ...".
func (e *Env) Eventually(what string, check func() error) {
	e.t.Helper()
	e.poll(e.patience, what, check)
}

func (e *Env) poll(patience time.Duration, what string, check func() error) {
	e.t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 2 * time.Millisecond; ; pause = min(pause+pause/3, 100*time.Millisecond) {
		e.failIfEnded(what)
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			e.t.Fatalf("waited %s for %s: %s", patience, what, e.redact(err.Error()))
		}
		time.Sleep(pause)
	}
}

func (e *Env) refresh(object client.Object) error {
	return e.Client.Get(e.t.Context(), client.ObjectKeyFromObject(object), object)
}

// place gives the test's namespace to an object that needs one.
func (e *Env) place(object client.Object) {
	e.t.Helper()
	namespaced, err := e.Client.IsObjectNamespaced(object)
	e.must(err)
	if namespaced && object.GetNamespace() == "" {
		object.SetNamespace(e.Namespace)
	}
}

func (e *Env) describe(object client.Object) string {
	kind, _ := e.Client.GroupVersionKindFor(object) // The object has been placed, so its kind is known.
	return kind.Kind + " " + object.GetName()
}
