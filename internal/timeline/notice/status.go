package notice

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/operon-dev/operon/internal/timeline"
)

const (
	// phase stands among the conditions for status.phase.
	phase          = "phase"
	mostConditions = 64
)

var (
	// Conditions have no polarity of their own, so it is taken from their names.
	badIfTrue  = regexp.MustCompile(`Degraded|Stalled|Fail|Pressure|Unavailable|Error|Unhealthy|Invalid|DisruptionTarget`)
	goodIfTrue = regexp.MustCompile(`(Ready|Available|Healthy)$`)

	// podSteps are the conditions that every Pod goes through on its way to Ready, which tells the same.
	podSteps = []string{"Initialized", "ContainersReady", "PodReadyToStartContainers"}
)

type conditionState struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`

	message string
	changed time.Time
}

// conditionsOf is lenient, since an operator's status may have any shape.
func conditionsOf(object *unstructured.Unstructured) (conditions []conditionState) {
	status, _ := object.Object["status"].(map[string]any)
	read := func(fields map[string]any, kind, value string) {
		text := func(key string) string { text, _ := fields[key].(string); return text }
		changed, _ := time.Parse(time.RFC3339, text("lastTransitionTime")) // zero is no date
		c := conditionState{Type: clip(kind, longestWord), Status: clip(text(value), longestWord), Reason: clip(text("reason"), longestWord), message: text("message"), changed: changed}
		if c.Type != "" && c.Status != "" && len(conditions) < mostConditions && conditionNamed(conditions, c.Type) == nil {
			conditions = append(conditions, c)
		}
	}
	read(status, phase, phase)
	listed, _ := status["conditions"].([]any)
	for _, item := range slices.Backward(listed) { // where a type repeats, the list is a log, and the last one holds
		fields, _ := item.(map[string]any)
		kind, _ := fields["type"].(string)
		read(fields, kind, "status")
	}
	slices.SortFunc(conditions, func(a, b conditionState) int { return strings.Compare(a.Type, b.Type) })
	return conditions
}

func conditionNamed(conditions []conditionState, name string) *conditionState {
	if at := slices.IndexFunc(conditions, func(c conditionState) bool { return c.Type == name }); at >= 0 {
		return &conditions[at]
	}
	return nil
}

func (s *Sight) conditionsSince(before *State, clock Clock) (entries []timeline.Entry) {
	for _, now := range s.Conditions {
		was := *cmp.Or(conditionNamed(before.Conditions, now.Type), &conditionState{})
		if was.Status == now.Status && was.Reason == now.Reason || s.Object.GroupKind() == podKind && isRoutineOfPod(was, now) {
			continue
		}
		entry := timeline.Entry{
			Time: clock.at(now.changed), Type: timeline.Condition, Reason: now.Type + "=" + now.Status,
			Message: strings.Trim(now.Reason+": "+now.message, ": "), Warning: !s.Deleting && isTurnForTheWorse(was, now),
		}
		switch {
		case now.Type == phase:
			entry.Reason = now.Status
		case s.Object.GroupKind() == nodeKind && now.Type == string(corev1.NodeReady) && now.Status == string(corev1.ConditionUnknown):
			entry.Reason, entry.Warning = "Died", true
		}
		entries = append(entries, entry)
	}
	for _, was := range before.Conditions {
		if was.Status == "True" && conditionNamed(s.Conditions, was.Type) == nil {
			entries = append(entries, timeline.Entry{Time: clock.Now, Type: timeline.Condition, Reason: was.Type + " cleared"})
		}
	}
	return entries
}

func isRoutineOfPod(was, now conditionState) bool {
	switch now.Type {
	case phase:
		return now.Status == string(corev1.PodPending) && now.Reason == "" || now.Status == string(corev1.PodRunning)
	case string(corev1.PodScheduled):
		return was.Status == "" && now.Status == "True"
	case string(corev1.PodReady):
		return was.Status == "" && now.Status == "False"
	}
	return slices.Contains(podSteps, now.Type)
}

func isTurnForTheWorse(was, now conditionState) bool {
	switch {
	case now.Type == phase:
		return badIfTrue.MatchString(now.Status) || now.Status == string(corev1.ClaimLost)
	case badIfTrue.MatchString(now.Type):
		return now.Status == "True"
	}
	return goodIfTrue.MatchString(now.Type) && was.Status == "True" && now.Status != "True" && now.Reason != "PodCompleted"
}

type containerState struct {
	Name     string `json:"name"`
	Restarts int32  `json:"restarts,omitempty"`
	// Ended counts the runs that are over. A run's end shows first as the state, and then as the last state.
	Ended int32 `json:"ended,omitempty"`

	end     *corev1.ContainerStateTerminated
	started time.Time
}

func containersOf(pod *unstructured.Unstructured) (containers []containerState) {
	var status corev1.PodStatus
	fields, _ := pod.Object["status"].(map[string]any)
	if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status) != nil {
		return nil // the API server has checked it
	}
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		state := containerState{Name: c.Name, Restarts: c.RestartCount, Ended: c.RestartCount, end: cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)}
		if c.State.Running != nil {
			state.started = c.State.Running.StartedAt.Time
		} else if state.end != nil {
			state.Ended++
		}
		containers = append(containers, state)
	}
	return containers
}

// containersSince leaves out a container's last words, which are its log and may hold anything.
func (s *Sight) containersSince(before *State, clock Clock) (entries []timeline.Entry) {
	for i := range s.Containers {
		now := &s.Containers[i]
		var was containerState
		if at := slices.IndexFunc(before.Containers, func(c containerState) bool { return c.Name == now.Name }); at >= 0 {
			was = before.Containers[at]
		}
		if now.Ended > was.Ended && now.end != nil && now.end.ExitCode != 0 && !s.Deleting {
			entries = append(entries, timeline.Entry{
				Time: clock.at(now.end.FinishedAt.Time), Type: timeline.Container, Warning: true, Reason: "Crashed",
				Message: fmt.Sprintf("container %s exited with status %d (%s)", now.Name, now.end.ExitCode, cmp.Or(now.end.Reason, "Error")),
			})
		}
		if now.Restarts > was.Restarts {
			entries = append(entries, timeline.Entry{
				Time: clock.at(now.started), Type: timeline.Container, Reason: "Restarted", Message: "container " + now.Name,
				Count: int64(now.Restarts), Unseen: int64(now.Restarts - was.Restarts - 1),
			})
		}
		now.Ended = max(now.Ended, was.Ended)
	}
	return entries
}
