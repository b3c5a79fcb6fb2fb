package csv

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/lifecycle/migrate"
	"github.com/operon-dev/operon/internal/lifecycle/stage"
	"github.com/operon-dev/operon/internal/olm"
)

func (p *pass) key() string { return client.ObjectKeyFromObject(p.csv).String() }

// startConversion leads a CRD's conversion to the workload, and serves the versions that were withheld for it.
func (p *pass) startConversion(ctx context.Context, workload render.Workload, name string) error {
	conversion := workload.Conversions[name]
	text, err := json.Marshal(conversion)
	if err != nil {
		return err
	}
	hash := olm.Hash(p.key(), string(text))
	cached := cluster.Metadata(cluster.CRDKind)
	if err := p.cluster.Get(ctx, client.ObjectKey{Name: name}, cached); err != nil || cached.Annotations[cluster.ConversionAnnotation] == hash && len(p.withheld(cached)) == 0 {
		return err
	}
	if err := p.mayConvert(cached); err != nil {
		return err
	}
	if cached.Annotations[cluster.ConvertedByAnnotation] != p.key() {
		// A later release's plan may have ended the conversion, and not yet have told this one to give way.
		if latest, err := p.isLatest(ctx); !latest {
			return err
		}
	}
	if may, err := p.maySwitch(ctx, workload, name); !may {
		return err
	}
	if err := p.checkStillWanted(ctx); err != nil {
		return err
	}
	p.written = true
	writer := p.registrar
	if cached.Annotations[cluster.ConversionAnnotation] == "" && cached.Annotations[cluster.ConvertedByAnnotation] == p.key() && p.installed != nil {
		writer = p.cluster.Unbound() // OLM has set this conversion with its own rights, and only the record of it is missing
	}
	return p.editCRD(ctx, writer, name, func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Spec.Conversion = conversion
		p.serveWithheld(crd)
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, cluster.ConversionAnnotation, hash)
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, cluster.ConvertedByAnnotation, p.key())
	})
}

// maySwitch reports whether no read would fail if the workload converted a CRD from now on.
func (p *pass) maySwitch(ctx context.Context, workload render.Workload, name string) (bool, error) {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := p.cluster.Live.Get(ctx, client.ObjectKey{Name: name}, &crd); err != nil {
		return false, fmt.Errorf("read CustomResourceDefinition %s: %w", name, err)
	}
	target := workload.Conversions[name].Webhook.ClientConfig.Service
	same := callsInto(crd.Spec.Conversion, p.csv.Namespace) && equality.Semantic.DeepEqual(crd.Spec.Conversion.Webhook.ClientConfig.Service, target)
	withholds := len(p.withheld(&crd)) > 0
	if same && !withholds || p.installed == nil || len(p.predecessors) == 0 && (migrate.Job{Cluster: p.cluster, CRD: &crd}).Empty(ctx) {
		return true, nil
	}
	servers := render.Servers(p.csv)
	server := servers[slices.IndexFunc(servers, func(s render.Server) bool { return s.Service == target.Name })]
	r, err := p.rolloutIn(ctx, workload, server.Deployment)
	if err != nil {
		return false, err
	}
	may := r.routed || r.done && stage.Converts(&crd) && len(p.formerServers(server.Service)) > 0
	if may && withholds && stage.Converts(&crd) {
		// They would be asked for versions that they do not know.
		running, err := p.formerPodsRun(ctx, r, server.Service)
		if may = !running; err != nil {
			return false, err
		}
	}
	if may {
		return true, nil
	}
	switch needed, err := p.needsWithheld(ctx, r, &crd); {
	case err != nil:
		return false, err
	case needed && !stage.Converts(&crd):
		return true, nil
	case needed: // the predecessor's webhook goes on for the versions that it knows
		if err := p.checkStillWanted(ctx); err != nil {
			return false, err
		}
		if err := p.editCRD(ctx, p.registrar, name, p.serveWithheld); err != nil {
			return false, err
		}
	}
	p.await("for the Pods of Deployment %s to take over the conversion of %s", server.Deployment, name)
	return false, nil
}

// needsWithheld reports whether the release's Pods may be unable to get ready without a version that is withheld.
// One that keeps ending may only need to find the kind. One that waits needs a list, which fails if there is anything to convert.
func (p *pass) needsWithheld(ctx context.Context, r rollout, crd *apiextensionsv1.CustomResourceDefinition) (bool, error) {
	if !slices.ContainsFunc(p.csv.Spec.CustomResourceDefinitions.Owned, func(d v1alpha1.CRDDescription) bool {
		return d.Name == crd.Name && olm.Withholds(crd, d.Version)
	}) {
		return false, nil
	}
	crashes, idles, err := p.stallOf(ctx, r)
	return crashes || idles && migrate.Job{Cluster: p.cluster, CRD: crd}.Empty(ctx), err
}

// withheld returns the versions of a CRD that wait for a webhook, and that this release's knows.
// The others are for a later release, whose plan writes the CRD while this one still runs.
func (p *pass) withheld(crd client.Object) []string {
	return slices.DeleteFunc(olm.Withheld(crd), func(version string) bool {
		if p.installed == nil {
			return false
		}
		served, shipped := p.installed.served[crd.GetName()]
		return shipped && !slices.Contains(served, version)
	})
}

func (p *pass) serveWithheld(crd *apiextensionsv1.CustomResourceDefinition) {
	own := p.withheld(crd)
	for i, version := range crd.Spec.Versions {
		crd.Spec.Versions[i].Served = version.Served || slices.Contains(own, version.Name)
	}
	setWithheld(crd, slices.DeleteFunc(olm.Withheld(crd), func(version string) bool { return slices.Contains(own, version) }))
}

func setWithheld(crd *apiextensionsv1.CustomResourceDefinition, versions []string) {
	if delete(crd.Annotations, olm.WithheldAnnotation); len(versions) > 0 {
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, olm.WithheldAnnotation, strings.Join(versions, ","))
	}
}

// servedBy returns the names of the versions that a bundle's CRD serves.
func servedBy(crd *unstructured.Unstructured) (names []string) {
	versions, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	list, _ := versions.([]any)
	for _, item := range list {
		version, _ := item.(map[string]any)
		if name, _ := version["name"].(string); version["served"] == true {
			names = append(names, name)
		}
	}
	return names
}

// mayConvert refuses a CRD that is another package's, or that another ClusterServiceVersion applied by hand converts.
func (p *pass) mayConvert(crd client.Object) error {
	if p.installed != nil {
		if olm.PackageOf(crd) != p.installed.pkg {
			return cluster.Taken(crd)
		}
		return nil
	}
	by := crd.GetAnnotations()[cluster.ConvertedByAnnotation]
	isIt := func(csv *v1alpha1.ClusterServiceVersion) bool { return client.ObjectKeyFromObject(csv).String() == by }
	if by != "" && !isIt(p.csv) && !slices.ContainsFunc(p.predecessors, isIt) {
		return cluster.Refuse(v1alpha1.CSVReasonOwnerConflict, "the CustomResourceDefinition %s is converted by %s, and a CRD can have only one conversion webhook: remove that first", crd.GetName(), by)
	}
	return nil
}

// convertedBy returns the names of the CRDs whose conversion a ClusterServiceVersion has set.
func (p *pass) convertedBy(ctx context.Context, csv *v1alpha1.ClusterServiceVersion) ([]string, error) {
	crds, err := cluster.ListMetadata(ctx, p.cluster, cluster.CRDKind, client.UnsafeDisableDeepCopy)
	var names []string
	for _, crd := range crds {
		if crd.Annotations[cluster.ConvertedByAnnotation] == client.ObjectKeyFromObject(csv).String() {
			names = append(names, crd.Name)
		}
	}
	return names, err
}

// stopConversions switches off each conversion that would be left calling a Service that goes with this
// ClusterServiceVersion: those that it set and, if it is the last of its package here, those that its CRDs came with.
func (p *pass) stopConversions(ctx context.Context, last bool) error {
	crds, err := cluster.ListMetadata(ctx, p.cluster.Live, cluster.CRDKind)
	if err != nil {
		return err
	}
	operators, err := p.cluster.Operators(ctx)
	if err != nil {
		return err
	}
	for _, crd := range crds {
		by := crd.Annotations[cluster.ConvertedByAnnotation]
		if shipped := last && by == "" && olm.PackageOf(&crd) == olm.PackageOf(p.csv); by != p.key() && !shipped {
			continue
		}
		err := p.editCRD(ctx, p.cluster, crd.Name, func(crd *apiextensionsv1.CustomResourceDefinition) {
			if !callsInto(crd.Spec.Conversion, p.csv.Namespace) && by == "" {
				return
			}
			others := slices.DeleteFunc(slices.Clone(operators), func(o cluster.Operator) bool { return o.CSV.UID == p.csv.UID || !o.CSV.OwnsCRD(crd.Name) })
			if !slices.ContainsFunc(others, func(o cluster.Operator) bool { return !slices.Contains(render.ConvertedCRDs(o.CSV), crd.Name) }) {
				p.serveUnconverted(ctx, crd, len(others) > 0)
			}
			stopConversion(crd)
		})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func stopConversion(crd *apiextensionsv1.CustomResourceDefinition) {
	crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	delete(crd.Annotations, cluster.ConversionAnnotation)
	delete(crd.Annotations, cluster.ConvertedByAnnotation)
	delete(crd.Annotations, olm.AppliedAnnotation)
}

func callsInto(conversion *apiextensionsv1.CustomResourceConversion, namespace string) bool {
	if conversion == nil || conversion.Webhook == nil || conversion.Webhook.ClientConfig == nil {
		return false
	}
	service := conversion.Webhook.ClientConfig.Service
	return service != nil && service.Namespace == namespace
}

func (p *pass) editCRD(ctx context.Context, writer client.Writer, name string, edit func(*apiextensionsv1.CustomResourceDefinition)) error {
	var before apiextensionsv1.CustomResourceDefinition
	if err := p.cluster.Live.Get(ctx, client.ObjectKey{Name: name}, &before); err != nil {
		return fmt.Errorf("read CustomResourceDefinition %s: %w", name, err)
	}
	after := before.DeepCopy()
	if edit(after); equality.Semantic.DeepEqual(after, &before) {
		return nil
	}
	if err := writer.Patch(ctx, after, client.MergeFromWithOptions(&before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("change CustomResourceDefinition %s: %w", name, err)
	}
	return nil
}
