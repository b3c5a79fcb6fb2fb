package etcd

import (
	"slices"
	"strings"
	"time"

	"github.com/operon-dev/operon/instance"
)

const (
	clientPort = "client"
	peerPort   = "peer"
	// metricsPort is reserved even while it is not served, since an instance cannot gain a port.
	metricsPort = "metrics"

	// gracePeriod is short because stopping a member is part of a pass. etcd hands over leadership first,
	// spends the rest waiting for clients' streams, and loses nothing by being killed.
	gracePeriod = 3 * time.Second
)

var ports = []instance.Port{{Name: clientPort, Number: 2379}, {Name: peerPort, Number: 2380}, {Name: metricsPort, Number: 2381}}

// An origin tells a member what to do if it finds no data. With data, etcd ignores it.
//
// The zero origin is for restarts. It has the member join an existing cluster of which it knows no other member,
// which must fail. So a member whose data vanishes at the last moment can neither found an empty cluster,
// nor rejoin this one having forgotten its votes.
type origin struct {
	bootstrap bool
	// peers are the other members of the cluster to join, each as name=URL.
	peers []string
}

// program returns what a member runs, and the trust that it has once it is given that.
func program(spec Spec, r *record, inst instance.Instance, from origin, now time.Time) (instance.Program, memberTrust, error) {
	l := launchOf(spec)
	if m := r.member(inst.Name); m != nil && m.Launch.known() {
		l = m.Launch
	}
	secured, err := r.secure(l.Build.Version, inst, now)
	state := "existing"
	if from.bootstrap {
		state = "new"
	}
	flags := []string{
		"--name=" + inst.Name,
		"--data-dir=" + inst.DataDir,
		"--initial-cluster-state=" + state,
		"--initial-cluster-token=" + r.Token,
		"--initial-cluster=" + strings.Join(append([]string{inst.Name + "=" + r.peerURL(inst)}, from.peers...), ","),
	}
	var readiness instance.Probe
	if address := inst.Addresses[metricsPort].Listen; l.Metrics && address != "" {
		flags = append(flags, "--listen-metrics-urls=http://"+address)
		readiness = instance.Probe{Port: metricsPort, Path: "/readyz"}
	}
	return instance.Program{
		Image:   l.Build.Image,
		Command: slices.Concat(l.Build.Command, flags, l.Flags, secured.flags),
		// 3.5 would refuse the flag but ignores the variable, and the version may not be known yet.
		Env:         map[string]string{"ETCD_FEATURE_GATES": l.Gates},
		Files:       secured.files,
		Readiness:   readiness,
		GracePeriod: gracePeriod,
	}, secured.trust, err
}
