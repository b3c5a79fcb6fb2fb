package boltfile

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"
)

// Whatever passes, bbolt can read to its end, in order. The input is a patch, as random bytes never get past the header.
func FuzzCheck(f *testing.F) {
	var good []byte
	var root uint64
	history(f, 1, true, func(file []byte, id uint64) { good, root = file, id })
	f.Add(uint32(0), []byte{})
	f.Add(uint32(root*pageSize+headerSize+8), []byte{byte(root)})
	f.Add(uint32(2*pageSize+10), []byte{1})
	path := filepath.Join(f.TempDir(), "db")
	f.Fuzz(func(t *testing.T, at uint32, patch []byte) {
		file := bytes.Clone(good)
		if copy(file[at%uint32(len(file)):], patch); Check(file) != nil {
			return
		}
		must(t, os.WriteFile(path, file, 0o600))
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
		must(t, err)
		defer db.Close()
		must(t, db.View(func(tx *bbolt.Tx) error {
			return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
				var last []byte
				return bucket.ForEach(func(key, value []byte) error {
					if bytes.Compare(last, key) >= 0 || !bytes.Equal(bucket.Get(key), value) {
						return errors.New("a key is out of order, or a search does not find it")
					}
					last = key
					return nil
				})
			})
		}))
	})
}
