package coredns

import (
	"encoding/json"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/operon-dev/operon/operators/coredns/api/v1alpha1"
	"github.com/operon-dev/operon/operators/coredns/internal/address"
)

func TestWhatIsInheritedFromKubeadm(t *testing.T) {
	const stock = ".:53 {\nerrors\nhealth\nloop\nloadbalance\ncache 30\nprometheus :9153\nforward . /etc/resolv.conf\n" +
		"kubernetes cluster.local in-addr.arpa ip6.arpa {\npods insecure\nfallthrough in-addr.arpa ip6.arpa\n}\n}"
	changed := func(k *kubeadm) { k.config.Data[corefileKey] = ". {\nlog\n}" }
	for _, c := range []struct {
		rule       string
		change     func(*kubeadm)
		spec, want string
	}{
		{"a stock install leaves the spec alone", func(*kubeadm) {}, `{"upstreams":["192.0.2.1"]}`, `{"upstreams":["192.0.2.1"]}`},
		{"a domain is no change to the Corefile", func(k *kubeadm) { k.config.Data[corefileKey] = strings.ReplaceAll(stock, "cluster.local", "k8s.corp") }, `{}`, `{"domain":"k8s.corp"}`},
		{"replicas", func(k *kubeadm) { k.deployment.Spec.Replicas = new(int32(7)) }, `{}`, `{"replicas":7}`},
		{"an address", func(k *kubeadm) { k.service.Spec.ClusterIPs[0] = "10.0.0.2" }, `{}`, `{"clusterIP":"10.0.0.2"}`},
		{"no move", func(k *kubeadm) { k.service.Spec.ClusterIPs[0] = "10.0.0.2" }, `{"clusterIP":"10.0.0.10"}`, "a move would interrupt"},
		{"a changed Corefile", changed, `{}`, `{"corefile":". {\nlog\n}","corefileVersion":"1.11.3"}`},
		{"one that does not parse is not dropped", func(k *kubeadm) { k.config.Data[corefileKey] = "import /more" }, `{}`, `"corefile":"import /more"`},
		{"the user's own comes first", changed, `{"corefile":"mine"}`, `{"corefile":"mine"}`},
		{"fields would drop it", changed, `{"cache":{"maxSeconds":1}}`, "would drop"},
		{"it may need a file", func(k *kubeadm) { changed(k); k.config.Data["hosts"] = "" }, `{}`, "may need files"},
	} {
		k := &kubeadm{&appsv1.Deployment{}, &corev1.ConfigMap{Data: map[string]string{corefileKey: stock}}, &corev1.Service{}}
		k.deployment.Spec.Replicas, k.service.Spec.ClusterIPs = new(int32(2)), []string{"10.0.0.10"}
		k.deployment.Spec.Template.Spec.Containers = []corev1.Container{{Image: "10.1.2.3:5000/coredns:v1.11.3-site.1@sha256:00"}}
		c.change(k)
		var spec v1alpha1.CoreDNSSpec
		if err := json.Unmarshal([]byte(c.spec), &spec); err != nil {
			t.Fatal(err)
		}
		refusal := k.bequeath(&spec, address.Of([]string{"10.0.0.10", "fd00::a"}))
		got, err := json.Marshal(spec)
		if refusal != nil {
			got = []byte(refusal.Error())
		}
		if err != nil || !strings.Contains(string(got), c.want) {
			t.Errorf("%s: got %s and %v, want %s", c.rule, got, err, c.want)
		}
	}
}
