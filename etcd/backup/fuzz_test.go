package backup_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/operon-dev/operon/etcd/backup"
)

// A file of keys means the same however it was saved, and no refusal quotes it.
func FuzzKeys(f *testing.F) {
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		f.Fatal(err)
	}
	f.Add("# made today\n" + identity.String() + " # ours\n")
	f.Add(identity.String()[:40])
	f.Add("\n#")
	refusal := regexp.MustCompile(`^(line \d+ of the encryption keys is not a key of age: make one with age-keygen$|the encryption keys (hold no key|cannot be used together))`)
	f.Fuzz(func(t *testing.T, keys string) {
		keys = strings.ReplaceAll(keys, "\r", "")
		_, err := backup.Encrypt(nil, keys)
		_, again := backup.Encrypt(nil, "\ufeff"+strings.ReplaceAll(keys, "\n", "\r\n"))
		if fmt.Sprint(err) != fmt.Sprint(again) || err != nil && !refusal.MatchString(err.Error()) {
			t.Errorf("got %v, and from Windows %v", err, again)
		}
	})
}
