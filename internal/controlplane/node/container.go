package node

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/operon-dev/operon/instance"
	"github.com/operon-dev/operon/internal/controlplane/images"
	"github.com/operon-dev/operon/internal/controlplane/podfiles"
	"github.com/operon-dev/operon/internal/controlplane/probes"
	"github.com/operon-dev/operon/internal/pause"
)

const (
	// A container that ends is restarted at once, and then after a pause that doubles. A long run clears its record.
	firstBackOff   = time.Second
	longestBackOff = time.Minute
	longRun        = time.Minute

	// A container that lacks a Secret or the like looks again after a pause that doubles too.
	firstRecheck   = 50 * time.Millisecond
	longestRecheck = 2 * time.Second

	exitCannotStart = 128
)

// A container is one of a Pod's, by its index in [containersOf].
type container struct {
	*execution
	index    int
	spec     *corev1.Container
	instance string
}

func (e *execution) container(index int) *container {
	pod := e.view().pod
	return &container{execution: e, index: index, spec: &containersOf(pod)[index], instance: containerInstance(pod.UID, index)}
}

func (c *container) status() corev1.ContainerStatus { return c.view().containers[c.index] }

// set alters the container's status. Others hold copies of it, so alter replaces what its pointers lead to.
func (c *container) set(alter func(*corev1.ContainerStatus)) {
	c.change(func() { alter(&c.containers[c.index]) })
}

func (c *container) event(kind, reason, message string) {
	c.node.events.Eventf(c.view().pod, kind, reason, "Container %s: %s", c.spec.Name, message)
}

// wait says why the container is not running. It makes no Event for what it has said already.
func (c *container) wait(reason, message string) {
	if last := c.status().State.Waiting; last != nil && (last.Reason != reason || last.Message != message) {
		c.set(func(s *corev1.ContainerStatus) { s.State = waiting(reason, message) })
		c.event(corev1.EventTypeWarning, reason, message)
	}
}

func (c *container) end(how corev1.ContainerStateTerminated) {
	c.set(func(s *corev1.ContainerStatus) { *s = ended(*s, c.pod, c.index, how) })
}

// run runs the container as often as its restart policy says, or until ctx ends.
func (c *container) run(ctx context.Context) {
	var backOff time.Duration
	for c.status().State.Terminated == nil && pause.For(ctx, backOff) {
		image, ok := c.awaitImage(ctx)
		if !ok {
			return
		}
		program, ok := c.awaitProgram(ctx, image)
		if !ok {
			return
		}
		began := time.Now()
		c.runOnce(ctx, image.ImageID, program)

		status := c.status()
		switch {
		case ctx.Err() != nil || status.State.Terminated != nil:
		case status.RestartCount == 0 || time.Since(began) > longRun:
			backOff = 0
		default:
			backOff = min(max(2*backOff, firstBackOff), longestBackOff)
			c.wait("CrashLoopBackOff", fmt.Sprintf("it exited with status %d, and is restarted after %s; see 'operon kubectl logs'",
				status.LastTerminationState.Terminated.ExitCode, backOff))
		}
	}
}

func (c *container) awaitImage(ctx context.Context) (images.Program, bool) {
	for delay := firstBackOff; ; delay = min(2*delay, longestBackOff) {
		image, err := c.node.options.Images.Program(ctx, c.spec)
		if err == nil || ctx.Err() != nil {
			return image, ctx.Err() == nil
		}
		c.wait("ErrImagePull", err.Error())
		pause.For(ctx, delay)
	}
}

func (c *container) awaitProgram(ctx context.Context, image images.Program) (instance.Program, bool) {
	for delay := firstRecheck; ctx.Err() == nil; delay = min(2*delay, longestRecheck) {
		pod := c.view().pod
		env, err := c.files.Prepare(ctx, pod, c.spec, image.Env, image.Files)
		if err == nil {
			program := instance.Program{Command: []string{image.Path}, Env: env, GracePeriod: gracePeriod(pod)}
			for _, arg := range image.Args {
				program.Command = append(program.Command, podfiles.Expand(arg, env))
			}
			return program, ctx.Err() == nil
		}
		if delay > firstRecheck && ctx.Err() == nil { // the first failure may be a cache's lag
			c.wait("CreateContainerConfigError", err.Error())
		}
		pause.For(ctx, delay)
	}
	return instance.Program{}, false
}

// runOnce starts the program, and returns once it has ended and the status says so.
func (c *container) runOnce(ctx context.Context, imageID string, program instance.Program) {
	steady := context.WithoutCancel(ctx) // a start that is cut off would leave it open whether there is a process
	created, err := c.node.processes.Create(steady, c.instance, nil)
	unreported := created.Exit != nil && c.status().ContainerID == "" // the node was killed just after it started the program
	if err == nil && !unreported {
		err = c.node.processes.Start(steady, c.instance, program)
	}
	c.set(func(s *corev1.ContainerStatus) {
		if s.LastTerminationState.Terminated != nil {
			s.RestartCount++
		}
		s.ContainerID, s.ImageID = "operon://"+c.instance, imageID
		if err == nil && !unreported {
			s.State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now()}}
		}
	})
	switch {
	case err != nil:
		c.event(corev1.EventTypeWarning, "Failed", err.Error())
		c.end(corev1.ContainerStateTerminated{ExitCode: exitCannotStart, Reason: "StartError", Message: err.Error()})
	case unreported:
		c.end(interrupted())
	default:
		c.event(corev1.EventTypeNormal, "Started", "started as a process of this machine")
		c.end(c.supervise(ctx))
	}
}

// supervise probes the program and waits for its end, which it brings about if a probe fails or ctx ends.
func (c *container) supervise(ctx context.Context) corev1.ContainerStateTerminated {
	alive, exited := context.WithCancel(ctx)
	var killed error
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		if killed = c.prober().Run(alive); killed != nil {
			c.event(corev1.EventTypeWarning, "Unhealthy", killed.Error())
		}
		c.set(func(s *corev1.ContainerStatus) { s.Ready = false })
		if err := stopWithin(c.patience, c.node.processes, c.instance); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot stop container", "pod", klog.KObj(c.view().pod), "container", c.spec.Name)
		}
	}()
	exit, err := c.node.processes.Wait(context.WithoutCancel(ctx), c.instance)
	cutShort := ctx.Err() != nil && c.view().pod.DeletionTimestamp == nil
	exited()
	<-watched

	how := corev1.ContainerStateTerminated{ExitCode: int32(exit.Code), Reason: "Error"}
	switch {
	case cutShort:
		return interrupted()
	case err != nil:
		how.ExitCode, how.Message = exitKilled, err.Error()
	case killed != nil:
		how.Message = killed.Error()
		if exit.Code == 0 {
			how.ExitCode = exitKilled // a program that bows out when it is found dead has not done its work
		}
	case exit.Code == 0:
		how.Reason = "Completed"
	case c.spec.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError:
		how.Message = exit.Output
	}
	return how
}

func (c *container) prober() *probes.Prober {
	v := c.view()
	isInit := c.index < len(v.pod.Spec.InitContainers)
	return &probes.Prober{
		Container: c.spec,
		Addresses: v.ports,
		Started:   func() { c.set(func(s *corev1.ContainerStatus) { s.Started = new(true) }) },
		Ready: func(failure error) {
			c.set(func(s *corev1.ContainerStatus) { s.Ready = failure == nil && !isInit })
			if failure != nil {
				c.event(corev1.EventTypeWarning, "Unhealthy", failure.Error())
			}
		},
	}
}
