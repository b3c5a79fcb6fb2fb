package offer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The types of an [InstalledOperator]'s conditions, as kstatus reads them.
const (
	Ready       = "Ready"
	Reconciling = "Reconciling"
	Stalled     = "Stalled"
)

// An InstalledOperator is an operator as one of the namespaces that it serves may see it.
type InstalledOperator struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Status InstalledStatus `json:"status"`
}

// DeepCopyObject implements runtime.Object.
func (o *InstalledOperator) DeepCopyObject() runtime.Object { return deepCopy(o) }

// SwaggerDoc is for "kubectl explain".
func (InstalledOperator) SwaggerDoc() map[string]string {
	return explain[InstalledOperator]("An operator that serves this namespace, wherever it runs. It is named after its package, and is read-only.")
}

// An InstalledOperatorList is a list of [InstalledOperator].
type InstalledOperatorList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []InstalledOperator `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *InstalledOperatorList) DeepCopyObject() runtime.Object { return deepCopy(l) }

// InstalledStatus is the status of an [InstalledOperator].
type InstalledStatus struct {
	Package       string `json:"package,omitempty" doc:"The package that it came from. One that was applied by hand has none."`
	DisplayName   string `json:"displayName,omitempty" doc:"The name to show."`
	Version       string `json:"version" doc:"Its semantic version."`
	CSV           string `json:"csv" doc:"The name of its ClusterServiceVersion."`
	InstalledIn   string `json:"installedIn" doc:"The namespace that it runs in."`
	AllNamespaces bool   `json:"allNamespaces" doc:"Whether it serves every namespace."`

	Phase              string             `json:"phase" doc:"The phase of its ClusterServiceVersion."`
	Conditions         []metav1.Condition `json:"conditions" doc:"Ready says whether it is healthy, and why not. Reconciling or Stalled comes with a Ready that is False."`
	ObservedGeneration int64              `json:"observedGeneration" doc:"The generation of its ClusterServiceVersion."`

	Kinds         []Kind           `json:"kinds,omitempty" doc:"The kinds that it provides."`
	Examples      []map[string]any `json:"examples,omitempty" doc:"Sample objects, from its annotation alm-examples."`
	ExamplesError string           `json:"examplesError,omitempty" doc:"Why its examples cannot be read."`

	History []Revision `json:"history,omitempty" doc:"Its latest revisions, oldest first. One that was applied by hand has none."`
}

// SwaggerDoc is for "kubectl explain".
func (InstalledStatus) SwaggerDoc() map[string]string {
	return explain[InstalledStatus]("What the operator is, how it is doing, and how to use it.")
}

// A Revision is one change of the release that an operator runs.
type Revision struct {
	Number   int          `json:"revision" doc:"Its number, counted from the first install."`
	CSV      string       `json:"csv" doc:"The name of its ClusterServiceVersion."`
	Version  string       `json:"version" doc:"Its semantic version."`
	Cause    string       `json:"cause" doc:"Install, Upgrade, Rollback, Recovery or Adoption."`
	Why      string       `json:"why" doc:"The cause, as a sentence."`
	Outcome  string       `json:"outcome" doc:"Progressing, Succeeded, Failed or Abandoned."`
	Message  string       `json:"message,omitempty" doc:"Why it did not succeed, for those who may read the ClusterServiceVersion."`
	Started  metav1.Time  `json:"started" doc:"When it began."`
	Finished *metav1.Time `json:"finished,omitempty" doc:"When it got its outcome."`
	Repaired *metav1.Time `json:"repaired,omitempty" doc:"When it was last installed again."`
	Current  bool         `json:"current,omitempty" doc:"Whether it is the latest that was installed in full."`
}

// SwaggerDoc is for "kubectl explain".
func (Revision) SwaggerDoc() map[string]string {
	return explain[Revision]("One change of the release that an operator runs.")
}

// A Kind is one version of an API that an operator provides.
type Kind struct {
	Group       string `json:"group" doc:"The API group."`
	Version     string `json:"version" doc:"The API version."`
	Kind        string `json:"kind" doc:"The kind."`
	Resource    string `json:"resource" doc:"The plural, as roles and URLs spell it."`
	DisplayName string `json:"displayName,omitempty" doc:"The name to show."`
	Description string `json:"description,omitempty" doc:"What it is for."`

	SpecDescriptors   []Descriptor `json:"specDescriptors,omitempty" doc:"How to present the fields of its spec."`
	StatusDescriptors []Descriptor `json:"statusDescriptors,omitempty" doc:"How to present the fields of its status."`
}

// A Descriptor is an author's advice on how to present one field.
type Descriptor struct {
	Path         string   `json:"path" doc:"The field, such as storage.size."`
	DisplayName  string   `json:"displayName,omitempty" doc:"The name to show."`
	Description  string   `json:"description,omitempty" doc:"What it is for."`
	Capabilities []string `json:"x-descriptors,omitempty" doc:"The controls that suit it, as OLM names them."`
}

// SwaggerDoc is for "kubectl explain".
func (Descriptor) SwaggerDoc() map[string]string {
	return explain[Descriptor]("An author's advice on how to present one field.")
}

// SwaggerDoc is for "kubectl explain".
func (Kind) SwaggerDoc() map[string]string {
	return explain[Kind]("One version of an API that an operator provides.")
}
