package guard

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// A Word names one way of reaching further.
type Word string

// The words.
const (
	// Cluster covers cluster-scoped objects, other namespaces, and traffic that is led outside the namespace.
	Cluster Word = "cluster"
	// Host covers Pods that baseline Pod Security would refuse.
	Host Word = "host"
	// RBAC covers roles, bindings and service accounts beyond those that the release has by default.
	RBAC Word = "rbac"
	// Secrets covers the Secrets and claims of others.
	Secrets Word = "secrets"

	all Word = "all"
)

// An allowance with no namespace holds in each.
type allowance struct {
	word      Word
	namespace string
}

// Allowances are what an operator's admin has granted. The zero value grants nothing.
type Allowances struct{ granted []allowance }

// Parse reads allowances, each WORD or WORD=NAMESPACE.
func Parse(entries []string) (Allowances, error) {
	var a Allowances
	for _, entry := range entries {
		word, namespace, limited := strings.Cut(entry, "=")
		if !slices.Contains([]Word{Cluster, Host, RBAC, Secrets, all}, Word(word)) {
			return Allowances{}, fmt.Errorf("%q is no allowance; they are cluster, host, rbac, secrets and all, each as WORD or WORD=NAMESPACE", entry)
		}
		if limited && len(validation.IsDNS1123Label(namespace)) > 0 {
			return Allowances{}, fmt.Errorf("the allowance %q needs the name of one namespace after =", entry)
		}
		a.granted = append(a.granted, allowance{Word(word), namespace})
	}
	return a, nil
}

// Has reports whether the instances of a namespace have an allowance.
func (a Allowances) Has(word Word, namespace string) bool {
	return slices.ContainsFunc(a.granted, func(g allowance) bool {
		return (g.word == word || g.word == all) && (g.namespace == "" || g.namespace == namespace)
	})
}

// HasAnywhere reports whether the instances of some namespace have an allowance.
func (a Allowances) HasAnywhere(word Word) bool {
	return slices.ContainsFunc(a.granted, func(g allowance) bool { return g.word == word || g.word == all })
}
