package nocode

import (
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

type (
	props  = apiextensionsv1.JSONSchemaProps
	fields = map[string]props
)

// CRD returns the definition of a no-code operator's kind, with values as the schema of spec.values.
// Apart from that it is what "operon generate" makes of a Go kind that embeds the engine's Spec and Status.
func CRD(kind schema.GroupVersionKind, plural string, values apiextensionsv1.JSONSchemaProps) *apiextensionsv1.CustomResourceDefinition {
	const ready = `.status.conditions[?(@.type=="Ready")]`
	if values.Description == "" {
		values.Description = "Values override the chart's defaults, as a file given to \"helm -f\" does."
	}
	root := props{
		Type:        "object",
		Description: kind.Kind + " is one installation of a release.",
		Properties: fields{
			"apiVersion": {Type: "string"}, "kind": {Type: "string"}, "metadata": {Type: "object"},
			"spec": specSchema(values), "status": statusSchema(),
		},
		XValidations: apiextensionsv1.ValidationRules{{
			Rule:    "size(self.metadata.name) <= 53",
			Message: "the name may have at most 53 characters, since it is the release's and charts add to it",
		}},
	}
	return &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + kind.Group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: kind.Group,
			Names: apiextensionsv1.CustomResourceDefinitionNames{
				Kind: kind.Kind, ListKind: kind.Kind + "List", Plural: plural, Singular: strings.ToLower(kind.Kind),
			},
			Scope: apiextensionsv1.NamespaceScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: kind.Version, Served: true, Storage: true,
				Schema:       &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &root},
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{
					{Name: "Ready", Type: "string", JSONPath: ready + ".status"},
					{Name: "Reason", Type: "string", JSONPath: ready + ".reason"},
					{Name: "Version", Type: "string", JSONPath: ".status.version"},
					{Name: "Revision", Type: "integer", JSONPath: ".status.revision"},
					{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"},
					{Name: "Channel", Type: "string", JSONPath: ".spec.channel", Priority: 1},
					{Name: "Message", Type: "string", JSONPath: ready + ".message", Priority: 1},
				},
			}},
		},
	}
}

func specSchema(values props) props {
	patch := props{
		Type:     "object",
		Required: []string{"patch"},
		Properties: fields{
			"patch": {
				Type: "string", MinLength: new(int64(1)), MaxLength: new(int64(256 << 10)),
				Description: "Patch is YAML or JSON: a mapping for a strategic merge patch, or a list of operations for a JSON patch.",
			},
			"target": {
				Type:        "object",
				Description: "Target selects the objects. Without it, a strategic merge patch names its object by kind and metadata.name.",
				Properties: fields{
					"group":              text("Group is the API group, such as apps."),
					"version":            text("Version is the API version, such as v1."),
					"kind":               text("Kind is one such as Deployment."),
					"name":               text("Name is a regular expression for the whole name."),
					"namespace":          text("Namespace is a regular expression for the whole namespace."),
					"labelSelector":      text(`LabelSelector is written as for "kubectl -l".`),
					"annotationSelector": text("AnnotationSelector is written in the same way, and matches annotations."),
				},
			},
		},
		XValidations: apiextensionsv1.ValidationRules{{Rule: "has(self.target) || !self.patch.startsWith('[')", Message: "a JSON patch needs a target"}},
	}
	return props{
		Type:        "object",
		Description: "Spec says which release to install, and how.",
		Default:     &apiextensionsv1.JSON{Raw: []byte("{}")},
		Properties: fields{
			"version": {Type: "string", MaxLength: new(int64(128)), Description: "Version pins a release. While it is set, channel is not followed."},
			"channel": {Type: "string", MaxLength: new(int64(128)), Description: "Channel is followed to each new release that it names. The default is stable."},
			"values":  values,
			"patches": {
				Type: "array", MaxItems: new(int64(100)), XListType: new("atomic"),
				Description: "Patches change the release's objects, in order. One that matches nothing is an error.",
				Items:       &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &patch},
			},
		},
	}
}

func statusSchema() props {
	condition := props{
		Type:     "object",
		Required: []string{"lastTransitionTime", "message", "reason", "status", "type"},
		Properties: fields{
			"type":               text("Type is one such as Ready."),
			"status":             text("Status is True, False or Unknown."),
			"reason":             text("Reason is one CamelCase word."),
			"message":            text("Message says the same for people."),
			"lastTransitionTime": {Type: "string", Format: "date-time", Description: "LastTransitionTime is when the status last changed."},
			"observedGeneration": number("ObservedGeneration is the generation of the spec that this condition describes."),
		},
	}
	return props{
		Type:        "object",
		Description: "Status is what the operator has found.",
		// To kstatus, an object with no status at all is ready.
		Default: &apiextensionsv1.JSON{Raw: []byte(`{"observedGeneration":-1}`)},
		Properties: fields{
			"observedGeneration": number("ObservedGeneration is the generation of the spec that this status describes."),
			"version":            text("Version is that of the release whose objects are applied. A change that was refused does not alter it."),
			"digest":             text("Digest identifies the content of that release."),
			"revision":           number(`Revision is the number of the revision that is applied, as "operon history" lists it.`),
			"conditions": {
				Type: "array", XListType: new("map"), XListMapKeys: []string{"type"},
				Description: "Conditions say what state the object is in. Ready is always present; Reconciling and Stalled are present while they are true.",
				Items:       &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &condition},
			},
		},
	}
}

func text(description string) props { return props{Type: "string", Description: description} }

func number(description string) props {
	return props{Type: "integer", Format: "int64", Description: description}
}
