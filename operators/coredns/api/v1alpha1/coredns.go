package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/operon-dev/operon/operator/declarative"
)

// DefaultDomain is the cluster's domain when a spec names none.
const DefaultDomain = "cluster.local"

// The types of condition that a CoreDNS has beside the SDK's.
const (
	// KubeletsMatch says whether the kubelets send Pods to the cluster's DNS, and with its domain.
	KubeletsMatch = "KubeletsMatch"
	// TakenOver is false while kubeadm's CoreDNS is being replaced, and true afterwards.
	TakenOver = "TakenOver"
)

// CoreDNS is a set of DNS servers behind one Service: the cluster's DNS, or another beside it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=corednses,singular=coredns
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.status.clusterIP`
// +kubebuilder:printcolumn:name=Kubelets,type=string,JSONPath=`.status.conditions[?(@.type=="KubeletsMatch")].reason`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 44 && !self.metadata.name.contains('.')",message="metadata.name must have no dot and at most 44 characters, because a Service and Pods are named after it"
type CoreDNS struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the DNS that is wanted.
	// +kubebuilder:default={}
	// +optional
	Spec CoreDNSSpec `json:"spec,omitzero"`

	// Status is the DNS as it was last seen.
	// +kubebuilder:default={observedGeneration:-1}
	// +optional
	Status CoreDNSStatus `json:"status,omitzero"`
}

// CoreDNSSpec is the DNS that is wanted.
//
// +kubebuilder:validation:XValidation:rule="!has(self.corefile) || !(has(self.stubZones) || has(self.upstreams) || has(self.cache) || has(self.clusters))",message="corefile is the whole configuration; leave out either it, or stubZones, upstreams, cache and clusters"
type CoreDNSSpec struct {
	declarative.Spec `json:",inline"`

	// ClusterDNS makes this the DNS of the cluster's Pods: its Service is kube-dns, at the tenth address of each service range.
	// It takes over from kubeadm's CoreDNS. Only one object may have it, in namespace kube-system.
	// +optional
	ClusterDNS bool `json:"clusterDNS,omitempty"`

	// ClusterIP is the Service's address, or one of each family with a comma between. A change recreates the Service.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`^[0-9a-fA-F.:]+(, ?[0-9a-fA-F.:]+)?$`
	// +optional
	ClusterIP string `json:"clusterIP,omitempty"`

	// Domain is the cluster's domain. The default is cluster.local.
	// +optional
	Domain DomainName `json:"domain,omitempty"`

	// Replicas is the number of servers. The default is 2.
	// +kubebuilder:validation:Minimum=1
	// +optional
	Replicas int32 `json:"replicas,omitempty"`

	// Upstreams answer for names that no other field covers. The default is the node's resolvers.
	// +kubebuilder:validation:MaxItems=15
	// +listType=atomic
	// +optional
	Upstreams []Server `json:"upstreams,omitempty"`

	// StubZones have servers of their own.
	// +kubebuilder:validation:MaxItems=200
	// +listType=map
	// +listMapKey=zone
	// +optional
	StubZones []StubZone `json:"stubZones,omitempty"`

	// Clusters are other clusters whose Services can be looked up from this one.
	// +kubebuilder:validation:MaxItems=200
	// +listType=map
	// +listMapKey=domain
	// +optional
	Clusters []Cluster `json:"clusters,omitempty"`

	// Cache is for answers from outside the cluster's domain. By default they are kept for up to 30 seconds.
	// +optional
	Cache *Cache `json:"cache,omitempty"`

	// Corefile is a whole configuration, in place of the one that the fields above give.
	// +kubebuilder:validation:MaxLength=262144
	// +optional
	Corefile string `json:"corefile,omitempty"`

	// CorefileVersion is the version of CoreDNS that corefile was written for, from which it is migrated.
	// The default is the version that first ran that text.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^[0-9]+\.[0-9]+\.[0-9]+$`
	// +optional
	CorefileVersion string `json:"corefileVersion,omitempty"`

	// AllowIncompleteCorefile lets the cluster's DNS have a corefile that does not answer for the domain
	// with the kubernetes plugin on port 53.
	// +optional
	AllowIncompleteCorefile bool `json:"allowIncompleteCorefile,omitempty"`

	// ExtraPlugins are those that corefile may use beside the release's, in an image of your own that a patch names.
	// +kubebuilder:validation:MaxItems=100
	// +listType=set
	// +optional
	ExtraPlugins []string `json:"extraPlugins,omitempty"`
}

// DomainName is a name such as corp.example.com.
//
// +kubebuilder:validation:MaxLength=254
// +kubebuilder:validation:Pattern=`^[\w-]+(\.[\w-]+)*\.?$`
type DomainName = string

// Server is an IP address, with or without a port: 10.0.0.2, 10.0.0.2:5353, fd00::2 or [fd00::2]:5353.
//
// +kubebuilder:validation:MaxLength=64
// +kubebuilder:validation:Pattern=`^[\[\]0-9a-fA-F.:]+$`
type Server = string

// StubZone sends the queries for a zone to its own servers.
type StubZone struct {
	// Zone is the name at its top.
	Zone DomainName `json:"zone"`

	// Servers answer for it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=15
	// +listType=atomic
	Servers []Server `json:"servers"`
}

// Cluster is another cluster.
type Cluster struct {
	// Domain is what it is called here: web.shop.svc.DOMAIN is one of its Services.
	Domain DomainName `json:"domain"`

	// RemoteDomain is what it calls itself, if that differs, such as cluster.local. Queries and answers are rewritten.
	// +optional
	RemoteDomain DomainName `json:"remoteDomain,omitempty"`

	// Servers are its DNS, at addresses that this cluster's Pods reach.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=15
	// +listType=atomic
	Servers []Server `json:"servers"`
}

// Cache says how answers are kept.
type Cache struct {
	// MaxSeconds is the longest that one is kept, whatever its own TTL. 0 turns the cache off.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=86400
	MaxSeconds int32 `json:"maxSeconds"`
}

// CoreDNSStatus is the DNS as it was last seen.
type CoreDNSStatus struct {
	declarative.Status `json:",inline"`

	// Service is the name of the Service.
	// +optional
	Service string `json:"service,omitempty"`

	// ClusterIP is its address, or its two with a comma between.
	// +optional
	ClusterIP string `json:"clusterIP,omitempty"`

	// Corefile tells of the last spec.corefile that was accepted.
	// +optional
	Corefile *CorefileStatus `json:"corefile,omitempty"`
}

// CorefileStatus tells of a user's Corefile.
type CorefileStatus struct {
	// Digest identifies its text.
	Digest string `json:"digest"`

	// WrittenFor is the version of CoreDNS from which it is migrated.
	WrittenFor string `json:"writtenFor"`

	// Migrated says that the servers run a changed copy.
	// +optional
	Migrated bool `json:"migrated,omitempty"`

	// Notes say what the migration changed, and what is deprecated.
	// +listType=atomic
	// +optional
	Notes []string `json:"notes,omitempty"`
}

// CoreDNSList is a list of CoreDNS objects.
//
// +kubebuilder:object:root=true
type CoreDNSList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []CoreDNS `json:"items"`
}
