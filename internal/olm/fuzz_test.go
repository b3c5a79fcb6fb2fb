package olm

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzValidName(f *testing.F) {
	for _, seed := range []string{"etcd-stable-operon-olm", "Ünï_code..-x.", "---", strings.Repeat("a.", 200)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		name := ValidName(text)
		if faults := validation.IsDNS1123Subdomain(name); name != "" && len(faults) > 0 {
			t.Errorf("%q: %v", name, faults)
		}
		if (name == "") == strings.ContainsAny(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789") {
			t.Errorf("%q gives %q", text, name)
		}
	})
}

func FuzzSettingsOf(f *testing.F) {
	f.Add("10m", " 0s\r\n", "Allow")
	f.Add("300", "-1s", "allow")
	f.Add("1ms", strings.Repeat("9", 500)+"h", "")
	f.Fuzz(func(t *testing.T, deadline, soak, policy string) {
		s := SettingsOf(nil, nil, map[string]string{DeadlineAnnotation: deadline, SoakAnnotation: soak, NewPermissionsAnnotation: policy})
		if s.Deadline < time.Second || s.Soak < 0 || s.ApproveNewPermissions == (strings.TrimSpace(policy) == AllowNewPermissions) {
			t.Errorf("got %+v", s)
		}
		for _, fault := range s.Faults {
			if len(fault) > 1000 || strings.Contains(fault, "\n") {
				t.Errorf("a fault is no short line: %q", fault)
			}
		}
	})
}
