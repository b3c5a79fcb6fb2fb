package controlplane

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/operon-dev/operon/internal/updir"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// countStarts runs etcd in a folder, and returns how often that has been done, as its data tells.
func countStarts(t *testing.T, dir updir.Dir) int64 {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	p := &plane{Options: Options{Folder: &updir.Claim{Dir: dir}}, fail: func(err error) { t.Error(err) }}
	defer func() {
		for _, stop := range slices.Backward(p.stops) {
			check(t, stop())
		}
	}()
	address, err := p.startEtcd(ctx)
	check(t, err)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
	check(t, err)
	defer client.Close()
	put, err := client.Put(ctx, "started", "")
	check(t, err)
	return put.Header.Revision - 1
}

func TestAFirstStartThatWasKilledIsBegunAgain(t *testing.T) {
	for moment, leave := range map[string]func(data string) error{
		"before any file": func(string) error { return nil },
		"in the database's first write": func(data string) error {
			return errors.Join(os.MkdirAll(datadir.ToSnapDir(data), 0o700), os.WriteFile(datadir.ToBackendFileName(data), make([]byte, 4096), 0o600))
		},
		"before the log names a member": func(data string) error {
			log, err := wal.Create(zap.NewNop(), datadir.ToWALDir(data), nil)
			if err != nil {
				return err
			}
			return log.Close()
		},
	} {
		t.Run(moment, func(t *testing.T) {
			dir := updir.Dir(t.TempDir())
			_, err := beginFirstStart(dir.Etcd())
			check(t, errors.Join(err, leave(dir.Etcd())))
			if first, second := countStarts(t, dir), countStarts(t, dir); first != 1 || second != 2 {
				t.Errorf("the data counts %d and then %d starts", first, second)
			}
			if _, err := os.Stat(filepath.Join(dir.Etcd(), firstStartMark)); err == nil {
				t.Error("the mark is still there")
			}
		})
	}
}
