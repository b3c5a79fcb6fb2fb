package render

// A Patch changes rendered objects, as an entry of a kustomization's patches does.
type Patch struct {
	// Target selects the objects. Without it, a strategic merge patch names its object by kind and metadata.name.
	Target *Target `json:"target,omitempty"`
	// Patch is YAML or JSON: a mapping for a strategic merge patch, or a list of operations for a JSON patch.
	Patch string `json:"patch"`
}

// A Target selects the objects that match all of its fields that are set.
type Target struct {
	Group   string `json:"group,omitempty"`
	Version string `json:"version,omitempty"`
	Kind    string `json:"kind,omitempty"`
	// Name and Namespace are regular expressions for the whole name.
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// LabelSelector and AnnotationSelector are written as for "kubectl -l".
	LabelSelector      string `json:"labelSelector,omitempty"`
	AnnotationSelector string `json:"annotationSelector,omitempty"`
}
