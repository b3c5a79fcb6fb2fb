package csv

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/operon-dev/operon/internal/bundle/render"
)

func TestJudge(t *testing.T) {
	down, rolling := ailment{message: "down"}, ailment{message: "rolling", changing: true}
	for rule, c := range map[string]struct {
		found     ailment
		was, want string
		waited    time.Duration
	}{
		"a new workload gets time":          {down, "Installing/InstallWaiting", "Installing/InstallWaiting", time.Minute},
		"but not for ever":                  {down, "Installing/InstallWaiting", "Failed/InstallCheckFailed", time.Hour},
		"a failure does not flap":           {rolling, "Failed/InstallCheckFailed", "Failed/InstallCheckFailed", 0},
		"a failure is not final":            {ailment{}, "Failed/InstallCheckFailed", "Succeeded/InstallSucceeded", 0},
		"losing health is a failure":        {down, "Succeeded/InstallSucceeded", "Failed/ComponentUnhealthy", time.Hour},
		"a rollout is not":                  {rolling, "Succeeded/InstallSucceeded", "Installing/InstallWaiting", time.Hour},
		"time spent pending does not count": {down, "Pending/RequirementsNotMet", "Installing/InstallWaiting", time.Hour},
	} {
		phase, reason, _ := strings.Cut(c.was, "/")
		was := &v1alpha1.ClusterServiceVersionStatus{Phase: v1alpha1.ClusterServiceVersionPhase(phase), Reason: v1alpha1.ConditionReason(reason)}
		if got := judge(c.found, was, c.waited); string(got.phase)+"/"+string(got.reason) != c.want {
			t.Errorf("%s: got %v", rule, got)
		}
	}
}

func TestTroubleOf(t *testing.T) {
	for status, want := range map[string]string{
		`containerStatuses: [{state: {waiting: {reason: ContainerCreating}}}]`:                          "",
		`containerStatuses: [{name: c, state: {waiting: {reason: ErrImagePull, message: not found}}}]`:  "container c: ErrImagePull: not found",
		`containerStatuses: [{name: c, lastState: {terminated: {exitCode: 3}}}]`:                        "container c exited with status 3",
		`{phase: Running, containerStatuses: [{ready: true, lastState: {terminated: {exitCode: 3}}}]}`:  "",
		`{phase: Pending, conditions: [{type: PodScheduled, status: "False", message: no node fits }]}`: "no node fits",
	} {
		var pod corev1.Pod
		if err := yaml.Unmarshal([]byte(status), &pod.Status); err != nil {
			t.Fatal(err)
		}
		if got := troubleOf(&pod); !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", status, got, want)
		}
	}
}

func TestCertificateIsRenewedWhenDue(t *testing.T) {
	server := render.Server{Service: "s", Hosts: []string{"s.home.svc"}}
	at := func(have render.Certificate, now time.Time) (render.Certificate, time.Time) {
		certificate, due, err := renewed(have, server, now)
		if err != nil {
			t.Fatal(err)
		}
		return certificate, due
	}
	first, due := at(render.Certificate{}, time.Now())
	if kept, _ := at(first, due.Add(-time.Second)); !bytes.Equal(kept.Cert, first.Cert) {
		t.Error("it was renewed early")
	}
	second, _ := at(first, due.Add(time.Second))
	if bytes.Equal(second.Cert, first.Cert) {
		t.Error("it was not renewed")
	}
	if first.Authorities = second.Authorities; validUntil(first, server).IsZero() {
		t.Error("Pods with the old certificate are no longer trusted")
	}
	if third, _ := at(second, due.Add(time.Hour)); bytes.Count(third.Authorities, []byte("BEGIN")) != 2 {
		t.Errorf("authorities pile up: %s", third.Authorities)
	}
}
