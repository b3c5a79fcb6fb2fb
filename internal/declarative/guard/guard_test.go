package guard

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// parse reads an object from each line, as KIND [NAMESPACE/]NAME [FIELDS]. The namespace is by default "own".
func parse(t *testing.T, lines string) (objects []*unstructured.Unstructured) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		words := append(strings.SplitN(strings.TrimSpace(line), " ", 3), "")
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{"+words[2]+"}"), &object.Object); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		namespace, name, given := strings.Cut(words[1], "/")
		if !given {
			namespace, name = "own", namespace
		}
		object.SetKind(words[0])
		object.SetNamespace(namespace)
		object.SetName(name)
		object.SetAPIVersion(map[bool]string{true: "rbac.authorization.k8s.io/v1", false: "v1"}[strings.Contains(words[0], "Role")])
		objects = append(objects, object)
	}
	return objects
}

const (
	readsMaps = `rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list]}]`
	release   = `
		ServiceAccount app
		Secret app
		Role app ` + readsMaps + `
		RoleBinding app roleRef: {kind: Role, name: app}, subjects: [{kind: ServiceAccount, name: app}]
		RoleBinding viewer roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: app}]
		Pod app spec: {serviceAccountName: app, containers: [{envFrom: [{secretRef: {name: app}}, {secretRef: {name: licence}}]}]}`
)

func pod(spec string) string { return "Pod p spec: {containers: [{name: c}], " + spec + "}" }

func TestCheck(t *testing.T) {
	for rule, c := range map[string]struct{ objects, want string }{
		"the defaults need nothing":                {release, ""},
		"names may change":                         {strings.ReplaceAll(release, "app", "renamed"), ""},
		"a role may shrink":                        {strings.Replace(release, "get, list", "get", 1), ""},
		"the default account is anyone's":          {pod("serviceAccountName: default"), ""},
		"a Secret for pulling is never shown":      {pod("imagePullSecrets: [{name: theirs}]"), ""},
		"a role may not grow":                      {strings.Replace(release, "get, list", "get, delete", 1), "rbac: Role app gives the right to delete configmaps"},
		"nor move to another holder":               {"Role r " + readsMaps + "\nRoleBinding b roleRef: {kind: Role, name: r}, subjects: [{kind: Group, name: all}]", "rbac: RoleBinding b gives the right to get configmaps to Group all"},
		"nor to an account of another namespace":   {strings.Replace(release, "name: app}]", "name: app, namespace: other}]", 1), "rbac: RoleBinding app gives the right to get configmaps to ServiceAccount app of namespace other"},
		"nor to the whole cluster":                 {"ClusterRole /r " + readsMaps, "cluster: ClusterRole r is cluster-scoped; rbac: ClusterRole r gives"},
		"another's role may not be bound":          {strings.Replace(release, "name: view", "name: edit", 1), "rbac: RoleBinding viewer gives ClusterRole edit"},
		"nor one that was dropped from the output": {strings.Replace(release, "Role app "+readsMaps, "Secret s", 1), "rbac: RoleBinding app gives Role app"},
		"a dropped Secret is someone else's":       {strings.Replace(release, "Secret app", "Secret s", 1), "secrets: Pod app uses Secret app"},
		"an account by its old field":              {pod("serviceAccount: theirs"), "rbac: Pod p uses ServiceAccount theirs"},
		"a token of another's account":             {"Secret t type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: theirs}}", "rbac: Secret t uses ServiceAccount theirs"},
		"a Secret as a volume":                     {pod("volumes: [{secret: {secretName: s}}]"), "secrets: Pod p uses Secret s"},
		"a Secret in a projection":                 {pod("volumes: [{projected: {sources: [{secret: {name: s}}]}}]"), "secrets: Pod p uses Secret s"},
		"a Secret in an init container":            {pod("initContainers: [{env: [{valueFrom: {secretKeyRef: {name: s}}}]}]"), "secrets: Pod p uses Secret s"},
		"a claim":                                  {pod("volumes: [{persistentVolumeClaim: {claimName: data}}]"), "secrets: Pod p uses PersistentVolumeClaim data"},
		"a clone of a claim":                       {"StatefulSet s spec: {volumeClaimTemplates: [{spec: {dataSource: {kind: PersistentVolumeClaim, name: data}}}]}", "secrets: StatefulSet s uses PersistentVolumeClaim data"},
		"a forged record":                          {"Secret s metadata: {labels: {owner: helm}}", "secrets: Secret s would pass for a record"},
		"the node, from any depth":                 {"CronJob c spec: {jobTemplate: {spec: {template: {spec: {hostPID: true, containers: []}}}}}", "host: CronJob c reaches its node (host namespaces)"},
		"a Pod that cannot be read":                {pod("hostPID: maybe"), "host: Pod p has a value for spec.hostPID of the wrong type"},
		"another namespace":                        {"ConfigMap other/c", "cluster: ConfigMap c is in namespace other"},
		"others' traffic":                          {"Service s spec: {externalIPs: [192.0.2.1]}", "cluster: Service s has externalIPs"},
		"a way to any address":                     {"Endpoints e", "cluster: Endpoints e can lead"},
	} {
		t.Run(rule, func(t *testing.T) {
			g := Guard{Namespace: "own"}
			g.Baseline.Include(parse(t, release), nil)
			var got []string
			for _, need := range g.Check(parse(t, c.objects)) {
				got = append(got, fmt.Sprintf("%s: %s", need.Word, need.Why))
			}
			if text := strings.Join(got, "; "); !strings.HasPrefix(text, c.want) || c.want == "" && text != "" {
				t.Errorf("got %q, want %q", text, c.want)
			}
			for entry, lifts := range map[string]bool{"all": true, "all=own": true, "all=other": false} {
				g.Allowed, _ = Parse([]string{entry})
				if left := g.Check(parse(t, c.objects)); (len(left) == 0) != (lifts || c.want == "") {
					t.Errorf("with %s it needs %v", entry, left)
				}
			}
		})
	}
}

func TestAggregationIsAGrant(t *testing.T) {
	g := Guard{Namespace: "own"}
	g.Allowed, _ = Parse([]string{"cluster"})
	g.Baseline.Include(parse(t, "ClusterRole /r "+readsMaps), nil)
	for _, fields := range []string{
		readsMaps + ", metadata: {labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}}",
		"aggregationRule: {clusterRoleSelectors: [{}]}",
	} {
		if needs := g.Check(parse(t, "ClusterRole /r "+fields)); len(needs) != 1 || needs[0].Word != RBAC {
			t.Errorf("%s needs %v", fields, needs)
		}
	}
}

func TestASecretThatThePodsMayReadNeedsNoOffer(t *testing.T) {
	reader := strings.Replace(release, "configmaps", "secrets", 1)
	g := Guard{Namespace: "own"}
	g.Baseline.Include(parse(t, reader), nil)
	if needs := g.Check(parse(t, reader+"\n"+pod("volumes: [{secret: {secretName: s}}]"))); len(needs) > 0 {
		t.Errorf("it needs %v", needs)
	}
}

func TestCheckLookup(t *testing.T) {
	g := Guard{Namespace: "own"}
	g.Baseline.Include(parse(t, release), []Ref{{SecretKind, "own", "app"}, {SecretKind, "own", "settings"}})
	for target, want := range map[Ref]Word{
		{"ConfigMap", "own", ""}: "", {"Namespace", "", "own"}: "", {SecretKind, "own", "settings"}: "",
		{"ConfigMap", "", ""}: Cluster, {"ConfigMap", "other", "c"}: Cluster, {"Namespace", "", "other"}: Cluster, {"Node", "", ""}: Cluster,
		{SecretKind, "own", ""}: Secrets, {SecretKind, "own", "theirs"}: Secrets,
		// The release defines it, so it is the instance's only if it is found to be.
		{SecretKind, "own", "app"}: Secrets,
	} {
		var got Word
		for _, need := range g.CheckLookup(target) {
			got += need.Word
		}
		if got != want {
			t.Errorf("%#v needs %q, want %q", target, got, want)
		}
	}
}

func TestParseRefusesWhatIsNoAllowance(t *testing.T) {
	for _, entry := range []string{"", "Cluster", "root", "cluster=", "cluster=*", "cluster=a=b"} {
		if _, err := Parse([]string{entry}); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("%q", entry)) {
			t.Errorf("%q: %v", entry, err)
		}
	}
}

func TestAStatefulSetTakesNoClaimOfAnothers(t *testing.T) {
	set := parse(t, "StatefulSet db spec: {replicas: 0, volumeClaimTemplates: [{metadata: {name: data-my}}]}")[0]
	claims := []string{"data-my-db-7", "data-my-db-other-0", "logs-db-0"}
	if needs := (Guard{}).CheckClaims(set, nil, claims); len(needs) != 1 || needs[0].Borrows.Name != "data-my-db-7" {
		t.Errorf("a new one needs %v", needs)
	}
	if needs := (Guard{}).CheckClaims(set, set, claims); len(needs) > 0 {
		t.Errorf("one that exists needs %v", needs)
	}
}
