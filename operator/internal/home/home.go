// Package home lets the SDK's other packages ask a Manager which operator it runs.
package home

import (
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Known is what the cache of a Manager has, if package operator made it.
type Known interface {
	// Home returns the operator's name, and the namespace of its lease.
	Home() client.ObjectKey
}

// Of returns false for a Manager that someone else made.
func Of(mgr manager.Manager) (client.ObjectKey, bool) {
	known, ok := mgr.GetCache().(Known)
	if !ok {
		return client.ObjectKey{}, false
	}
	return known.Home(), true
}
