package operator

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const (
	// One object gets a burst of Events, then one every ten seconds. The rest are only logged.
	eventBurst = 100
	eventRate  = rate.Limit(0.1)

	// The API server's limits.
	maxEventNote     = 1 << 10
	maxEventInstance = 128
)

var hostname = sync.OnceValue(func() string {
	name, err := os.Hostname()
	if err != nil {
		return "unknown"
	}
	return truncate(name, maxEventInstance)
})

// Event records on the object that something happened. The reason is one CamelCase word.
// Call it when the thing happens, not on every pass. An Event that cannot be saved is logged and fails nothing.
func Event(ctx context.Context, reason, format string, args ...any) {
	passOf(ctx).emit(ctx, corev1.EventTypeNormal, reason, fmt.Sprintf(format, args...))
}

// Warning is [Event] for something that went wrong.
func Warning(ctx context.Context, reason, format string, args ...any) {
	passOf(ctx).emit(ctx, corev1.EventTypeWarning, reason, fmt.Sprintf(format, args...))
}

// announce records a change of state. The previous outcome comes from the saved conditions where there are any,
// so that neither a retry nor a restart repeats it.
func (p *pass) announce(ctx context.Context, previous *outcome, result outcome, specChanged bool) {
	// That a new object is well is no news.
	if previous == nil && result.state == ready || previous != nil && previous.reason == result.reason {
		return
	}
	eventType := corev1.EventTypeNormal
	lostReadiness := previous != nil && previous.state == ready && result.state == waiting && !specChanged
	if result.state == stalled || result.state == failing || lostReadiness {
		eventType = corev1.EventTypeWarning
	}
	p.emit(ctx, eventType, result.reason, result.message)
}

// emit writes the Event itself, because client-go's recorder folds Events that differ only in their message
// into one, and drops what it has queued when the process ends.
func (p *pass) emit(ctx context.Context, eventType, reason, message string) {
	logger := log.FromContext(ctx)
	logger.Info(message, "reason", reason)
	if !p.memory.events.Allow() {
		return
	}
	namespace := cmp.Or(p.parent.GetNamespace(), metav1.NamespaceDefault)
	now := time.Now()
	err := p.client.Create(ctx, &eventsv1.Event{
		// Names that sort by time keep Events of the same second in order.
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprintf("%s.%x", p.parent.GetUID(), now.UnixNano())},
		EventTime:  metav1.NewMicroTime(now),
		Type:       eventType,
		Action:     "Reconcile",
		Reason:     reason,
		Note:       truncate(message, maxEventNote),
		Regarding: corev1.ObjectReference{
			APIVersion: p.kind.GroupVersion().String(),
			Kind:       p.kind.name(),
			Namespace:  p.parent.GetNamespace(),
			Name:       p.parent.GetName(),
			UID:        p.parent.GetUID(),
		},
		ReportingController: p.name,
		ReportingInstance:   hostname(),
	})
	if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		logger.Error(err, "Could not save an Event", "reason", reason)
	}
}
