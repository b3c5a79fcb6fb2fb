package operator

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// awaitChildren returns nil if the children that this pass applied or kept are healthy. A kept one need not exist.
// Otherwise it names the first that has failed, or else the first that is on its way.
func (p *pass) awaitChildren(ctx context.Context) error {
	var pending error
	for _, ref := range p.wanted {
		child, err := p.knownObject(ctx, ref)
		if err != nil {
			return err
		}
		if child == nil || !p.owns(ref, child) && !p.shared.Has(ref) {
			continue
		}
		err = checkHealth(ref, child)
		if state, _ := gravest(err); err != nil && state != waiting {
			return err
		}
		pending = cmp.Or(pending, err)
	}
	return pending
}

func checkHealth(ref reference, child client.Object) error {
	health, err := healthOf(ref.kind, child)
	switch {
	case err != nil:
		return fmt.Errorf("judge the health of %s: %w", ref, err)
	case health.Status == kstatus.FailedStatus:
		return Stall(reasonChildFailed, "%s has failed: %s", ref, health.Message)
	case health.Status != kstatus.CurrentStatus:
		return Wait(reasonChildNotReady, "%s is not ready: %s", ref, health.Message)
	default:
		return nil
	}
}

func healthOf(k *kind, child client.Object) (*kstatus.Result, error) {
	if !k.hasStatus && child.GetDeletionTimestamp() == nil {
		return &kstatus.Result{Status: kstatus.CurrentStatus}, nil
	}
	object, err := k.toUnstructured(child)
	if err != nil {
		return nil, err
	}
	health, err := kstatus.Compute(object)
	if err != nil {
		return nil, err
	}
	if health.Status != kstatus.CurrentStatus {
		return health, nil
	}
	// To kstatus a Job is current once it has started, and a Pod once it has ended, however that went.
	status, _ := object.Object["status"].(map[string]any)
	switch kind := k.GroupKind().String(); {
	case kind == "Job.batch" && status["completionTime"] == nil:
		health.Status = kstatus.InProgressStatus
	case kind == "Pod" && status["phase"] == string(corev1.PodFailed) && k.isDynamic():
		health.Status = kstatus.FailedStatus
	}
	return health, nil
}
