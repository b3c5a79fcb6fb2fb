package render

import (
	"strings"
	"testing"

	"github.com/operator-framework/api/pkg/operators/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func TestGroupRolesAreNamedAsByOLM(t *testing.T) {
	csv := sample(t, `customresourcedefinitions: {owned: [{name: things.base.example.com, version: v1, kind: Thing}]}`).CSV
	members := []*v1alpha1.ClusterServiceVersion{csv, csv}
	// OLM wrote these for the same group and API.
	existing := []rbacv1.ClusterRole{{Rules: []rbacv1.PolicyRule{{Verbs: []string{"given"}}}}}
	existing[0].Labels = map[string]string{"olm.opgroup.permissions/aggregate-to-2b62f9ea12c9bd16-edit": "true"}
	expectText(t, GroupRoles("demo", "group", members, existing),
		`"olm.og.group.admin-9LdYe7MwKIDdXFtKFPCBPKea1e6iVvKNk5L0Au"`, `"olm.og.group.view-7DMvxWwpZG7v0G93yXjLF2ArvLT7vfk3iDTWZx"`,
		`"rules":[{"verbs":["given"]}]`)
	if name := GroupRoles("demo", strings.Repeat("g", 253), members, nil)[0].Name; len(name) != 253 {
		t.Errorf("the name for a long group has %d characters", len(name))
	}
}

func TestBoundGroupGrantsWithoutClusterRoles(t *testing.T) {
	group := groupOf("a", "b")
	group.Account = "installer"
	objects, err := Install(sample(t, "{}"), group, "")
	if got := outline(objects); err != nil || !strings.Contains(got, "ServiceAccount@home Role@a RoleBinding@a Role@b RoleBinding@b Role@home RoleBinding@home") {
		t.Errorf("got %s, %v", got, err)
	}
}
