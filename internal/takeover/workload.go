package takeover

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	operatorsv1 "github.com/operator-framework/api/pkg/operators/v1"
	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/operon-dev/operon/internal/bundle"
	"github.com/operon-dev/operon/internal/bundle/render"
	"github.com/operon-dev/operon/internal/lifecycle/cluster"
	"github.com/operon-dev/operon/internal/olm"
)

// earlierRenewal is by how much the manager renews a certificate sooner than OLM does.
const earlierRenewal = 29 * 24 * time.Hour

// markWorkload has the manager take what OLM runs for an operator as its own, and as up to date. That grants nothing,
// so it is for one that is not adopted too.
func (p *planner) markWorkload(in *installed) error {
	config := in.csv.Annotations[olm.ConfigAnnotation]
	if in.sub != nil {
		text, err := json.Marshal(in.sub.Spec.Config)
		if err != nil {
			return err
		}
		config = strings.TrimPrefix(string(text), "null")
	}
	p.edit(in.object, in.addPackage)
	if config != "" { // a step of its own, since it may be too large
		p.edit(in.object, func(m *metav1.ObjectMeta) { metav1.SetMetaDataAnnotation(m, olm.ConfigAnnotation, config) })
	}
	inherited := map[string]string{olm.AppliedAnnotation: olm.Inherited(in.csv.Generation, config, p.watchedBy(in))}
	servers := render.Servers(in.csv)
	for _, object := range p.held[in] {
		isReader := func(s render.Server) bool {
			return keyOf(object).name == s.Secret && object.GetNamespace() == in.csv.Namespace
		}
		switch {
		case in.done && object.GetAnnotations()[olm.AppliedAnnotation] != "":
		case isWorkload(in, servers, keyOf(object)):
			p.claim(in, object, inherited)
		case object.GetKind() == rbacv1.ServiceAccountKind && object.GetName() != "default", isUnowned(object) && slices.ContainsFunc(servers, isReader):
			p.claim(in, object, nil)
		case object.GetLabels()[v1alpha1.CopiedLabelKey] != "":
			// It would go with the copy of the ClusterServiceVersion, and take a permission along.
			p.edit(object, func(m *metav1.ObjectMeta) {
				addMarks(m, olm.OwnerLabels(in.csv), nil)
				delete(m.Labels, v1alpha1.CopiedLabelKey)
				m.OwnerReferences = withoutCSVs(m.OwnerReferences)
			})
		case isUnowned(object) && olm.OwnedBy(object, in.csv):
			p.mark(object, nil, nil)
		}
	}
	for _, server := range servers {
		if reader := p.authReader(in, server); reader != nil && p.edited[keyOf(reader)] == nil && !p.holds(keyOf(reader), p.installed...) {
			p.mark(reader, olm.OwnerLabels(in.csv), nil)
		}
	}
	p.markCRDs(in)
	if in.pkg != "" && !in.done {
		p.markPackage(in)
	}
	return nil
}

// isWorkload reports whether the manager writes an object of that key for a ClusterServiceVersion.
func isWorkload(in *installed, servers []render.Server, k key) bool {
	if k.namespace != in.csv.Namespace {
		return k.kind == mutatingKind || k.kind == validatingKind || k.kind == "APIService"
	}
	switch k.kind {
	case olm.ConditionKind.Kind, "Role", "RoleBinding":
		return k.name == in.csv.Name
	case "Deployment":
		return slices.ContainsFunc(in.csv.Spec.InstallStrategy.StrategySpec.DeploymentSpecs, func(d v1alpha1.StrategyDeploymentSpec) bool { return d.Name == k.name })
	}
	return slices.ContainsFunc(servers, func(s render.Server) bool {
		return k.kind == "Secret" && k.name == s.Secret || k.kind == "Service" && k.name == s.Service
	})
}

// authReader returns the binding in kube-system that OLM has made for a server, and has tied to nothing, or nil.
func (p *planner) authReader(in *installed, server render.Server) *unstructured.Unstructured {
	binding := p.objects[key{"RoleBinding", metav1.NamespaceSystem, server.Service + "-auth-reader"}]
	account := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: in.csv.Namespace, Name: server.Account()}}
	if binding == nil || !slices.Equal(as[rbacv1.RoleBinding](binding).Subjects, account) {
		return nil
	}
	return binding
}

func (p *planner) markCRDs(in *installed) {
	for _, owned := range in.csv.Spec.CustomResourceDefinitions.Owned {
		crd := p.objects[key{bundle.CRDKind, "", owned.Name}]
		if crd == nil {
			continue
		}
		p.edit(crd, func(m *metav1.ObjectMeta) {
			if p.cameWith(owned.Name, in) && (olm.PackageOf(m) == "" || olm.PackageOf(m) == in.pkg) {
				in.addPackage(m)
			}
			if slices.Contains(render.ConvertedCRDs(in.csv), owned.Name) && p.converts(in, owned.Name) {
				metav1.SetMetaDataAnnotation(m, cluster.ConvertedByAnnotation, in.csv.Namespace+"/"+in.csv.Name)
			}
		})
	}
}

// markPackage lets the package's next plan write over what came with this release.
func (p *planner) markPackage(in *installed) {
	if operator := p.objects[key{"Operator", "", olm.OperatorName(in.pkg, in.csv.Namespace)}]; operator != nil {
		p.mark(operator, nil, nil)
	}
	for _, extra := range p.extrasOf(in) {
		if p.holds(keyOf(extra), in) {
			p.claim(in, extra, nil)
		}
	}
	for _, name := range render.Accounts(in.csv) {
		account := p.objects[key{rbacv1.ServiceAccountKind, in.csv.Namespace, name}]
		if account != nil && (name == "default" || !p.holds(keyOf(account), p.installed...)) {
			// Several operators have it. The manager's upgrades would not renew its owners, and it would go with the last.
			p.edit(account, func(m *metav1.ObjectMeta) { m.OwnerReferences = withoutCSVs(m.OwnerReferences) })
		}
	}
}

// watchedBy returns the targets that an operator's Pods were given, as far as they exist.
func (p *planner) watchedBy(in *installed) []string {
	told := in.csv.Annotations[operatorsv1.OperatorGroupTargetsAnnotationKey]
	for _, object := range p.held[in] {
		if text, has, _ := unstructured.NestedString(object.Object, "spec", "template", "metadata", "annotations", operatorsv1.OperatorGroupTargetsAnnotationKey); has && object.GetKind() == "Deployment" {
			told = text
		}
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(strings.SplitSeq(told, ","))), func(name string) bool {
		namespace := p.objects[key{"Namespace", "", name}]
		return name != metav1.NamespaceAll && (namespace == nil || namespace.GetDeletionTimestamp() != nil)
	})
}

func (p *planner) describe(in *installed) Operator {
	o := Operator{Namespace: in.csv.Namespace, CSV: in.csv.Name, Package: in.pkg}
	if in.sub != nil {
		o.Subscription = in.sub.Name
	}
	switch {
	case in.adopted():
	case in.successor != nil && in.pkg != "":
		o.Obstacle = in.obstacle + "; it runs on until it is replaced"
	case in.sub != nil:
		o.Obstacle = in.obstacle + "; it runs on until its Subscription installs it again from the catalog, which may restart it"
	default:
		o.Obstacle = in.obstacle + "; it runs on as one that was applied by hand, and is granted nothing"
	}
	note := func(format string, args ...any) { o.Notes = append(o.Notes, fmt.Sprintf(format, args...)) }
	group := in.group
	if in.replaced != nil && in.adopted() {
		note("the manager finishes its upgrade from %s", in.replaced.csv.Name)
	} else if p.groupFaults[in.csv.Namespace] == "" && !slices.Equal(p.watchedBy(in), group.Targets) {
		note("it restarts, since its Pods do not have the targets of OperatorGroup %s yet", group.Name)
	}
	if due := in.csv.Status.CertsRotateAt; in.csv.HasCAResources() && !due.IsZero() && due.Add(-earlierRenewal).Before(p.now) {
		note("it restarts, since its certificate ends within 30 days and is renewed")
	}
	if group.Account != "" {
		note("its upgrades and renewals are made as service account %s, which needs more rights than under OLM", group.Account)
	}
	for _, owned := range in.csv.Spec.CustomResourceDefinitions.Owned {
		if crd := p.objects[key{bundle.CRDKind, "", owned.Name}]; crd != nil && in.adopted() && olm.PackageOf(p.metadataOf(crd)) != in.pkg {
			note("the CRD %s goes to the package %s, and an upgrade must adopt it", owned.Name, olm.PackageOf(p.metadataOf(crd)))
		}
	}
	return o
}
