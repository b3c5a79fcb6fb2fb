// Converter is an operator that only converts. Like most, it stops answering as soon as it is told to end.
//
// Each version keeps a jug's volume in the field of spec that has the version's name. KNOWS lists the versions that
// this release can convert, and BROKEN keeps it from ever listening.
package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
)

const certificates = "/tmp/k8s-webhook-server/serving-certs/"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	server := &http.Server{Addr: ":9443", Handler: http.HandlerFunc(convert)}
	// Each read then goes where the Service leads, and none meets the closing of a kept connection, which no manager can prevent.
	server.SetKeepAlivesEnabled(false)
	if os.Getenv("BROKEN") == "" {
		go func() { log.Print(server.ListenAndServeTLS(certificates+"tls.crt", certificates+"tls.key")) }()
	}
	<-ctx.Done()
	log.Print(server.Shutdown(context.Background()))
}

func convert(w http.ResponseWriter, r *http.Request) {
	var review struct {
		Request struct {
			UID, DesiredAPIVersion string
			Objects                []map[string]any
		}
	}
	if json.NewDecoder(r.Body).Decode(&review) != nil {
		return // the readiness probe
	}
	known, to := strings.Fields(os.Getenv("KNOWS")), path.Base(review.Request.DesiredAPIVersion)
	for _, object := range review.Request.Objects {
		from := path.Base(object["apiVersion"].(string))
		if !slices.Contains(known, from) || !slices.Contains(known, to) {
			http.Error(w, "this release cannot convert "+from+" to "+to, http.StatusInternalServerError)
			return
		}
		spec, _ := object["spec"].(map[string]any)
		object["apiVersion"], object["spec"] = review.Request.DesiredAPIVersion, map[string]any{to: spec[from]}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": map[string]any{
		"uid": review.Request.UID, "result": map[string]string{"status": "Success"}, "convertedObjects": review.Request.Objects,
	}})
}
