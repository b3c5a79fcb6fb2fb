package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
)

const pageSize = 1024

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history writes, and deletes runs of keys as compaction does. It hands each state to see.
func history(t testing.TB, rounds int, withFreelist bool, see func(file []byte, root uint64)) {
	db, err := bbolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bbolt.Options{PageSize: pageSize, NoSync: true, NoFreelistSync: !withFreelist})
	must(t, err)
	defer db.Close()
	random, written := rand.New(rand.NewPCG(1, 2)), 0
	key := func(n int) []byte { return fmt.Appendf(nil, "%017d", n) }
	for round := range rounds {
		must(t, db.Update(func(tx *bbolt.Tx) error {
			small, smallErr := tx.CreateBucketIfNotExists([]byte("small"))
			keys, err := tx.CreateBucketIfNotExists([]byte("key"))
			must(t, errors.Join(smallErr, err))
			err = small.Put(key(round%3), nil)
			if round%3 == 2 {
				from := random.IntN(written)
				for n := range random.IntN(written) {
					if round%2 == 0 || random.IntN(20) > 0 {
						err = errors.Join(err, keys.Delete(key(from/2+n)))
					}
				}
				return err
			}
			for range 150 {
				written++
				err = errors.Join(err, keys.Put(key(written), make([]byte, random.IntN(1<<random.IntN(12)))))
			}
			return err
		}))
		must(t, db.View(func(tx *bbolt.Tx) error {
			var file bytes.Buffer
			_, err := tx.WriteTo(&file)
			see(file.Bytes(), uint64(tx.Bucket([]byte("key")).Root()))
			return err
		}))
	}
}

func TestWhatBboltWritesPasses(t *testing.T) {
	for _, withFreelist := range []bool{false, true} {
		history(t, 36, withFreelist, func(file []byte, _ uint64) {
			must(t, Check(file))
			if size, err := Size(file[:HeadSize]); err != nil || size != int64(len(file)) {
				t.Fatalf("a file of %d bytes has the size %d: %v", len(file), size, err)
			}
		})
	}
}

func TestDamageIsRefused(t *testing.T) {
	var good []byte
	var root uint64
	history(t, 1, false, func(file []byte, id uint64) { good, root = file, id })
	const firstChild = headerSize + 8
	for want, damage := range map[string]func(branch []byte){
		"is used twice":              func(branch []byte) { order.PutUint64(branch[firstChild:], root) },
		"is out of range":            func(branch []byte) { order.PutUint64(branch[firstChild:], 1<<40) },
		"has the number of another":  func(branch []byte) { order.PutUint64(branch, root+1) },
		"neither a branch nor":       func(branch []byte) { order.PutUint16(branch[8:], freelistPage) },
		"is empty":                   func(branch []byte) { order.PutUint16(branch[10:], 0) },
		"more keys than it can":      func(branch []byte) { order.PutUint16(branch[10:], 1<<15) },
		"key that is out of place":   func(branch []byte) { order.PutUint32(branch[headerSize:], 1<<31) },
		"keys that are out of order": func(branch []byte) { branch[headerSize+order.Uint32(branch[headerSize:])] = 0xff },
	} {
		file := bytes.Clone(good)
		damage(file[root*pageSize:])
		if err := Check(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want that a page %s", err, want)
		}
	}
	for _, size := range []int{0, HeadSize, pageSize, 2 * pageSize, len(good) - 1} {
		if Check(good[:size]) == nil {
			t.Errorf("the first %d bytes pass", size)
		}
	}
}

// If damage slips through, bbolt's own check fails here, or ends the process.
func TestBboltCanReadWhatPasses(t *testing.T) {
	var good []byte
	history(t, 3, false, func(file []byte, _ uint64) { good = file })
	random, path, passed := rand.New(rand.NewPCG(3, 4)), filepath.Join(t.TempDir(), "db"), 0
	const tries = 400
	for range tries {
		file := bytes.Clone(good)
		file[random.IntN(len(file)/pageSize)*pageSize+random.IntN(1<<random.IntN(9))] ^= 1 << random.IntN(8)
		if Check(file) != nil {
			continue
		}
		passed++
		must(t, os.WriteFile(path, file, 0o600))
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
		must(t, err)
		must(t, errors.Join(db.View(func(tx *bbolt.Tx) (err error) {
			for problem := range tx.Check() {
				err = errors.Join(err, problem)
			}
			return err
		}), db.Close()))
	}
	if passed == 0 || passed == tries {
		t.Errorf("%d of %d passed, which shows nothing", passed, tries)
	}
}
