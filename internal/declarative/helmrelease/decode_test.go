package helmrelease

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
)

func TestARecordThatUnpacksPastTheLimitIsRefused(t *testing.T) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err := zipper.Write(make([]byte, 1<<20))
	if err := errors.Join(err, zipper.Close()); err != nil {
		t.Fatal(err)
	}
	// Streams of gzip may follow each other.
	_, err = unpack(base64.StdEncoding.AppendEncode(nil, bytes.Repeat(packed.Bytes(), maxRecord>>20+1)))
	if err == nil || !strings.Contains(err.Error(), "unpacks to more than 64 MiB") {
		t.Errorf("got %v", err)
	}
}
