// Package v1 holds the Wiki kind.
//
// +groupName=examples.operon.dev
// +kubebuilder:object:generate=true
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/operator/declarative"
)

// A Wiki is one installation of the wiki's chart.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type Wiki struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WikiSpec   `json:"spec"`
	Status            WikiStatus `json:"status,omitempty"`
}

// WikiSpec has the engine's version, channel and patches, and a field of its own.
type WikiSpec struct {
	declarative.Spec `json:",inline"`
	// Title heads each page.
	Title string `json:"title"`
}

// WikiStatus says how it is.
type WikiStatus struct {
	declarative.Status `json:",inline"`
	// Address is where the wiki serves, once it does.
	// +optional
	Address string `json:"address,omitempty"`
}

// WikiList is a list of them.
//
// +kubebuilder:object:root=true
type WikiList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Wiki `json:"items"`
}
