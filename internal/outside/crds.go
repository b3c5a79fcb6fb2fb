package outside

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/project"
)

type crd = apiextensionsv1.CustomResourceDefinition

func (s *Site) applyCRDs(ctx context.Context, definitions []*crd) error {
	for _, definition := range definitions {
		definition = definition.DeepCopy()
		if err := s.routeConversion(ctx, definition); err != nil {
			return err
		}
		if err := s.apply(ctx, definition); err != nil {
			return err
		}
	}
	for _, definition := range definitions {
		if err := await(ctx, "CRD "+definition.Name, func() error { return s.checkServed(ctx, definition.Name) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Site) routeConversion(ctx context.Context, definition *crd) error {
	if !project.Converts(definition) {
		return nil
	}
	if s.options.NoCalls {
		var live crd
		if err := s.client.Get(ctx, client.ObjectKeyFromObject(definition), &live); client.IgnoreNotFound(err) != nil {
			return err
		}
		return stopConverting(definition, live.Status.StoredVersions)
	}
	s.label(definition)
	definition.Spec.Conversion.Webhook = &apiextensionsv1.WebhookConversion{
		ConversionReviewVersions: []string{"v1"},
		ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: s.endpoint.url(declared.ConversionPath), CABundle: s.endpoint.authority},
	}
	return nil
}

// checkServed asks discovery too, which lags behind the CRD's status and is what the operator will go by.
func (s *Site) checkServed(ctx context.Context, name string) error {
	var live crd
	if err := s.client.Get(ctx, client.ObjectKey{Name: name}, &live); err != nil {
		return err
	}
	if names := apihelpers.FindCRDCondition(&live, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
		return errors.New(names.Message)
	}
	if !apihelpers.IsCRDConditionTrue(&live, apiextensionsv1.Established) {
		return errors.New("it is not established")
	}
	for _, version := range live.Spec.Versions {
		if !version.Served {
			continue
		}
		if _, err := s.client.RESTMapper().RESTMapping(schema.GroupKind{Group: live.Spec.Group, Kind: live.Spec.Names.Kind}, version.Name); err != nil {
			return err
		}
	}
	return nil
}

// stopConverting makes a CRD do without its webhook, by serving only the version that objects are stored in.
// To serve the others unconverted would drop fields, and so would reading objects that are stored in one of them.
func stopConverting(definition *crd, storedVersions []string) error {
	storage, err := apihelpers.GetCRDStorageVersion(definition)
	if err != nil {
		return fmt.Errorf("CRD %s: %w", definition.Name, err)
	}
	if slices.ContainsFunc(storedVersions, func(version string) bool { return version != storage }) {
		return fmt.Errorf("CRD %s cannot do without its conversion webhook, since objects are stored in the versions %v. "+
			"While the operator does not run, they cannot all be read, which holds up garbage collection and the deletion of namespaces; "+
			"run or install the operator, or delete the CRD", definition.Name, storedVersions)
	}
	definition.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	for i := range definition.Spec.Versions {
		version := &definition.Spec.Versions[i]
		version.Served = version.Served && version.Storage
	}
	return nil
}

// releaseCRDs ends the conversion that leads to the operator.
func (s *Site) releaseCRDs(ctx context.Context) error {
	var list apiextensionsv1.CustomResourceDefinitionList
	if err := s.client.List(ctx, &list, s.owned()); err != nil {
		return fmt.Errorf("list CRDs: %w", err)
	}
	var errs []error
	for _, definition := range list.Items {
		errs = append(errs, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			var live crd
			if err := s.client.Get(ctx, client.ObjectKeyFromObject(&definition), &live); err != nil {
				return client.IgnoreNotFound(err)
			}
			if project.Converts(&live) && live.Spec.Conversion.Webhook.ClientConfig.URL != nil { // An install would have named a Service.
				if err := stopConverting(&live, live.Status.StoredVersions); err != nil {
					return err
				}
			}
			delete(live.Labels, OwnerLabel)
			return s.client.Update(ctx, &live)
		}))
	}
	return errors.Join(errs...)
}
