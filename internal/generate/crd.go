package generate

import (
	"context"
	"encoding/json"
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	crdgen "sigs.k8s.io/controller-tools/pkg/crd"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

// A version is one Go type of a kind of the project's.
type version struct {
	goKind
	api *apiPackage
}

func (v version) position() token.Pos { return v.info.RawSpec.Pos() }

func (v version) goType() types.Type { return v.api.Check().Types.Scope().Lookup(v.Kind.Kind).Type() }

func (v version) has(method string) bool { return hasMethod(v.goType(), method) }

func (g *generator) writeCRDs() error {
	parser := &crdgen.Parser{
		Collector: g.types.collector, Checker: g.types.checker,
		// Without this, the API server would drop the labels and annotations of an embedded template.
		GenerateEmbeddedObjectMeta: true,
		// JSON has neither unexported fields nor any objection to floats.
		IgnoreUnexportedFields: true, AllowDangerousTypes: true,
	}
	crdgen.AddKnownTypes(parser)
	var kinds []schema.GroupKind
	versions := map[schema.GroupKind][]version{}
	for _, api := range g.apis {
		for _, k := range api.kinds {
			parser.NeedPackage(api.Package.Package)
			if versions[k.GroupKind()] == nil {
				kinds = append(kinds, k.GroupKind())
			}
			versions[k.GroupKind()] = append(versions[k.GroupKind()], version{k, api})
		}
	}
	for _, kind := range kinds {
		if err := g.writeCRD(parser, versions[kind]); err != nil {
			return err
		}
	}
	return nil
}

func (g *generator) writeCRD(parser *crdgen.Parser, versions []version) error {
	first := versions[0]
	kind := first.GroupKind()
	aggregated := slices.ContainsFunc(g.operator.aggregated, func(k declared.Kind) bool { return k.GroupKind() == kind })
	if len(versions) > 1 && !slices.ContainsFunc(versions, func(v version) bool { return v.info.Markers.Get("kubebuilder:storageversion") != nil }) {
		return g.program.Errorf(first.position(), "%s has several versions, so one needs the marker // +kubebuilder:storageversion", kind.Kind)
	}
	parser.NeedCRDFor(kind, nil)
	if err := g.faults(); err != nil {
		return err
	}
	crd, made := parser.CustomResourceDefinitions[kind]
	if !made {
		return nil // Markers skip all its versions.
	}
	crdgen.FixTopLevelMetadata(crd)
	if aggregated {
		definition, err := toYAML(crd)
		for _, v := range versions {
			if !v.has(declared.DefinitionMethod) {
				v.api.definitions[kind.Kind] = string(definition)
			}
		}
		return err
	}
	if err := g.addConversion(&crd, versions); err != nil {
		return err
	}
	reconciled := slices.ContainsFunc(g.operator.controllers, func(c controller) bool { return !c.Foreign && c.Kind.GroupKind() == kind })
	finished, err := finish(&crd, reconciled)
	if err != nil {
		return g.program.Errorf(first.position(), "the API server would refuse the CRD of %s: %w", kind.Kind, err)
	}
	return g.addCRD(finished, "It follows the Go type "+kind.Kind+" and its markers.")
}

func (g *generator) addCRD(crd *apiextensionsv1.CustomResourceDefinition, comment string) error {
	if compact, _ := json.Marshal(crd); len(compact) >= apivalidation.TotalAnnotationSizeLimitB { // A valid CRD has a JSON form.
		comment += "\nIt is too large for a client-side apply: use kubectl apply --server-side."
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, "argocd.argoproj.io/sync-options", "ServerSideApply=true")
	}
	return g.addObjects(fmt.Sprintf("%s/%s_%s.yaml", project.CRDDir, crd.Spec.Group, crd.Spec.Names.Plural), comment, crd)
}

// finish adds what goes with the SDK's status to the CRD of a kind that it reconciles, and validates the result.
func finish(crd *apiextensionsv1.CustomResourceDefinition, reconciled bool) (*apiextensionsv1.CustomResourceDefinition, error) {
	if !reconciled {
		return crd, validate(crd)
	}
	for i := range crd.Spec.Versions {
		exposeStatus(&crd.Spec.Versions[i])
	}
	defaulted := crd.DeepCopy()
	for _, v := range defaulted.Spec.Versions {
		defaultStatus(v.Schema.OpenAPIV3Schema)
	}
	if validate(defaulted) == nil {
		return defaulted, nil
	}
	return crd, validate(crd) // The author's own rules for the status may forbid the default.
}

func exposeStatus(v *apiextensionsv1.CustomResourceDefinitionVersion) {
	if _, has := v.Schema.OpenAPIV3Schema.Properties["status"]; !has {
		return
	}
	if v.Subresources == nil {
		v.Subresources = &apiextensionsv1.CustomResourceSubresources{}
	}
	v.Subresources.Status = &apiextensionsv1.CustomResourceSubresourceStatus{}
	if len(v.AdditionalPrinterColumns) == 0 {
		const ready = `.status.conditions[?(@.type=="Ready")]`
		v.AdditionalPrinterColumns = []apiextensionsv1.CustomResourceColumnDefinition{
			{Name: "Ready", Type: "string", JSONPath: ready + ".status"},
			{Name: "Reason", Type: "string", JSONPath: ready + ".reason"},
			{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"},
		}
	}
}

// defaultStatus makes a new object read as in progress. To kstatus, one with no status at all is ready.
func defaultStatus(root *apiextensionsv1.JSONSchemaProps) {
	status := root.Properties["status"]
	if _, has := status.Properties["observedGeneration"]; !has || status.Default != nil {
		return
	}
	status.Default = &apiextensionsv1.JSON{Raw: []byte(`{"observedGeneration":-1}`)}
	status.Required = nil // No other field is there before the first pass.
	root.Properties["status"] = status
}

// validate runs the API server's own checks, which include compiling CEL rules and estimating their cost.
func validate(crd *apiextensionsv1.CustomResourceDefinition) error {
	crd = crd.DeepCopy()
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)
	var internal apiextensions.CustomResourceDefinition
	if err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(crd, &internal, nil); err != nil {
		return err
	}
	faults := validation.ValidateCustomResourceDefinition(context.Background(), &internal)
	for _, fault := range faults {
		// What is wrong may be a whole schema, and the path says enough.
		if _, isText := fault.BadValue.(string); !isText {
			fault.BadValue = field.OmitValueType{}
		}
		fault.Field = strings.TrimPrefix(fault.Field, "spec.validation.openAPIV3Schema.")
	}
	return faults.ToAggregate()
}
