package console

import (
	"bytes"
	"fmt"
	"hash/fnv"
	"html"
	"net/http"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/operon-dev/operon/internal/offer"
)

const svgType = "image/svg+xml"

// serveIcon answers with a package's icon, or else with its initial. As a picture an SVG runs no script,
// and the policy keeps it from doing so when it is opened by itself.
func serveIcon(v *visit) error {
	var icon offer.PackageIcon
	name := v.PathValue("package")
	mediaType := ""
	if v.Namespace != "" && v.c.Get(v.Context(), client.ObjectKey{Namespace: v.Namespace, Name: name}, &icon) == nil {
		mediaType = pictureType(icon.Data)
	}
	if mediaType == "" {
		icon.Data, mediaType = monogram(name), svgType
	}
	v.w.Header().Set("Content-Type", mediaType)
	v.w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	v.w.Header().Set("Cache-Control", "private, max-age=300")
	_, _ = v.w.Write(icon.Data) // it fails only if the browser has gone
	return nil
}

// pictureType goes by the content, since bundles often name the wrong type. It is empty for anything but a picture.
func pictureType(data []byte) string {
	if found := http.DetectContentType(data); strings.HasPrefix(found, "image/") {
		return found
	} else if bytes.Contains(data, []byte("<svg")) {
		return svgType
	}
	return ""
}

func monogram(name string) []byte {
	hash := fnv.New32a()
	hash.Write([]byte(name))
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 48 48"><rect width="48" height="48" rx="10" fill="hsl(%d 48%% 42%%)"/>`+
		`<text x="24" y="32" text-anchor="middle" font-family="sans-serif" font-size="23" font-weight="600" fill="#fff">%s</text></svg>`,
		hash.Sum32()%360, html.EscapeString(strings.ToUpper(fmt.Sprintf("%.1s", name))))
}
