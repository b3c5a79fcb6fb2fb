// Package probes runs the startup, readiness and liveness probes of a container whose ports are on loopback.
package probes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kubernetes/pkg/probe"
	httpprobe "k8s.io/kubernetes/pkg/probe/http"
	tcpprobe "k8s.io/kubernetes/pkg/probe/tcp"

	"github.com/operon-dev/operon/internal/pause"
)

// Until a program first answers it is asked often, and ever less so, to be seen as ready the moment that it is.
const (
	firstPause   = 20 * time.Millisecond
	longestPause = time.Second
)

var httpProber = httpprobe.New(false)

// Ports returns the container ports that a container's probes use, or why they cannot be run.
func Ports(c *corev1.Container) ([]int, error) {
	var ports []int
	for _, p := range slices.DeleteFunc([]*corev1.Probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe}, func(p *corev1.Probe) bool { return p == nil }) {
		port, err := portOf(p, c)
		if err != nil {
			return nil, err
		}
		ports = append(ports, port)
	}
	return ports, nil
}

func portOf(p *corev1.Probe, c *corev1.Container) (int, error) {
	switch {
	case p.HTTPGet != nil && p.HTTPGet.Host == "":
		return probe.ResolveContainerPort(p.HTTPGet.Port, c)
	case p.TCPSocket != nil && p.TCPSocket.Host == "":
		return probe.ResolveContainerPort(p.TCPSocket.Port, c)
	default:
		return 0, errors.New("the local node runs only httpGet and tcpSocket probes that name no host")
	}
}

// A Prober watches one run of a container.
type Prober struct {
	Container *corev1.Container
	// Addresses has the loopback host:port of each of [Ports].
	Addresses map[int]string
	// Started is called once the startup probe has passed, or at once if there is none.
	Started func()
	// Ready is called when the container becomes ready, with nil, and when it ceases to be, with the reason.
	Ready func(failure error)
}

// Run returns nil when ctx ends, or else the failure for which the container must be stopped.
// It makes no call after it has returned.
func (p *Prober) Run(ctx context.Context) error {
	began := time.Now()
	if startup := p.Container.StartupProbe; startup != nil {
		allowed := seconds(startup.InitialDelaySeconds) + time.Duration(startup.FailureThreshold)*seconds(startup.PeriodSeconds)
		if err := p.awaitFirst(ctx, startup, began, allowed); err != nil {
			return unlessEnded(ctx, fmt.Errorf("startup probe failed: %w", err))
		}
	}
	p.Started()

	ctx, cancel := context.WithCancel(ctx)
	finished := make(chan struct{})
	defer func() { cancel(); <-finished }()
	go func() {
		defer close(finished)
		p.watchReadiness(ctx, began)
	}()

	liveness := p.Container.LivenessProbe
	if liveness == nil {
		<-ctx.Done()
		return nil
	}
	pause.For(ctx, time.Until(began.Add(seconds(liveness.InitialDelaySeconds))))
	return unlessEnded(ctx, fmt.Errorf("liveness probe failed: %w", p.awaitStreak(ctx, liveness, false, liveness.FailureThreshold)))
}

func (p *Prober) watchReadiness(ctx context.Context, began time.Time) {
	readiness := p.Container.ReadinessProbe
	if readiness == nil {
		p.Ready(nil)
		return
	}
	if p.awaitFirst(ctx, readiness, began, 0) != nil {
		return
	}
	for needed := readiness.SuccessThreshold - 1; p.awaitStreak(ctx, readiness, true, needed) == nil; needed = readiness.SuccessThreshold {
		p.Ready(nil)
		failure := p.awaitStreak(ctx, readiness, false, readiness.FailureThreshold)
		if ctx.Err() != nil {
			return
		}
		p.Ready(fmt.Errorf("readiness probe failed: %w", failure))
	}
}

// awaitFirst returns nil once the probe has passed, or its last failure when the time allowed, if any, is over.
func (p *Prober) awaitFirst(ctx context.Context, spec *corev1.Probe, began time.Time, allowed time.Duration) error {
	for delay := time.Until(began.Add(seconds(spec.InitialDelaySeconds))); pause.For(ctx, delay); {
		if err := p.check(ctx, spec); err == nil || (allowed > 0 && time.Since(began) > allowed) {
			return err
		}
		delay = min(firstPause+time.Since(began)/10, longestPause)
	}
	return ctx.Err()
}

// awaitStreak probes once a period until the probe has passed, or failed, so many times running. It returns the last result.
func (p *Prober) awaitStreak(ctx context.Context, spec *corev1.Probe, passing bool, times int32) (last error) {
	for streak := int32(0); streak < times; {
		if !pause.For(ctx, seconds(spec.PeriodSeconds)) {
			return ctx.Err()
		}
		if last = p.check(ctx, spec); (last == nil) == passing {
			streak++
		} else {
			streak = 0
		}
	}
	return last
}

func (p *Prober) check(ctx context.Context, spec *corev1.Probe) error {
	port, err := portOf(spec, p.Container)
	if err != nil {
		return err
	}
	address, err := netip.ParseAddrPort(p.Addresses[port])
	if err != nil {
		return fmt.Errorf("port %d has no address: %w", port, err)
	}
	result, output, err := ask(ctx, spec, address)
	if err == nil && result != probe.Success && result != probe.Warning {
		err = errors.New(cmp.Or(output, string(result)))
	}
	return err
}

func ask(ctx context.Context, spec *corev1.Probe, address netip.AddrPort) (probe.Result, string, error) {
	if spec.TCPSocket != nil {
		return tcpprobe.DoTCPProbe(address.String(), seconds(spec.TimeoutSeconds))
	}
	action := *spec.HTTPGet
	action.Port = intstr.FromInt32(int32(address.Port()))
	request, err := httpprobe.NewRequestForHTTPGetAction(&action, nil, address.Addr().String(), "probe")
	if err != nil {
		return probe.Unknown, "", err
	}
	return httpProber.Probe(request.WithContext(ctx), seconds(spec.TimeoutSeconds))
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // being cut off is no failure of the program
	}
	return err
}
