package image

import (
	"slices"
	"testing"
)

func FuzzPlatforms(f *testing.F) {
	f.Add("linux/arm, linux/amd64/v1,linux/amd64")
	f.Add("linux/arm64/v8")
	f.Add("windows/amd64,")
	f.Fuzz(func(t *testing.T, list string) {
		var first, again Platforms
		if first.Set(list) != nil {
			return
		}
		for _, platform := range slices.Backward(slices.Concat(first, first)) {
			if err := again.Set(platform.String()); err != nil {
				t.Fatal(err)
			}
		}
		if len(first) == 0 || !slices.Equal(first, again) {
			t.Errorf("%v in another order, and twice, is %v", first, again)
		}
	})
}
