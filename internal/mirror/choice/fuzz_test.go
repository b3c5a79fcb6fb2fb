package choice

import "testing"

func FuzzParseWant(f *testing.F) {
	for _, text := range []string{"etcd", " etcd : stable @ 1.2.x", "etcd@v1.2.3..", "etcd@>=1.0.0 <2.0.0", "etcd:a:b@latest", "etcd@.."} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := ParseWant(text)
		if err != nil {
			return
		}
		written := want.Package
		if want.Channel != "" {
			written += ":" + want.Channel
		}
		if want.Versions != "" {
			written += "@" + want.Versions
		}
		if again, err := ParseWant(written); err != nil || again != want {
			t.Errorf("%+v is read again as %+v: %v", want, again, err)
		}
	})
}
