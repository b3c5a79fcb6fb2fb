package aggregated

import (
	"net/http"
	"net/url"
	"slices"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func FuzzParseQuery(f *testing.F) {
	f.Add("application/json;as=Table;v=v1;g=meta.k8s.io,application/json", "fieldSelector=metadata.name%3Da&includeObject=None")
	f.Add("application/json;as=PartialObjectMetadataList;v=v1beta1;g=meta.k8s.io", "labelSelector=a+in+(b)")
	f.Add("", "fieldSelector=spec.size%3D1")
	f.Add("*/*;q=0.8", "continue=x&watch=1")
	f.Fuzz(func(t *testing.T, accept, rawQuery string) {
		d := description{selectable: []string{"metadata.name"}}
		parse := func(accept ...string) (query, error) {
			return d.parseQuery(&http.Request{URL: &url.URL{RawQuery: rawQuery}, Header: http.Header{"Accept": accept}}, authorizationv1.ResourceAttributes{})
		}
		q, err := parse(accept)
		if err != nil {
			if !apierrors.IsBadRequest(err) && !apierrors.IsNotAcceptable(err) {
				t.Errorf("the refusal is not one for the caller: %v", err)
			}
			return
		}
		if !slices.Contains([]string{"", asTable, asMetadata}, q.form.as) {
			t.Errorf("%q gives the form %q", accept, q.form.as)
		}
		for _, required := range q.fields.Requirements() {
			if !slices.Contains(d.selectable, required.Field) {
				t.Errorf("%q selects by %s", rawQuery, required.Field)
			}
		}
		if second, err := parse("application/vnd.kubernetes.protobuf", accept); accept != "" && (err != nil || second.form != q.form) {
			t.Errorf("behind a type that is not served, %q gives %v, %v; want %v", accept, second.form, err, q.form)
		}
	})
}
