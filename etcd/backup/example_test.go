package backup_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"filippo.io/age"

	"github.com/operon-dev/operon/etcd/backup"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "backups")
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// A real program reads the keys from a file that age-keygen wrote, and gives the repository to an etcd.Cluster.
	key, err := age.GenerateHybridIdentity()
	if err != nil {
		log.Panic(err)
	}
	repository, err := backup.Encrypt(backup.Folder(dir), key.String())
	if err != nil {
		log.Panic(err)
	}

	if err := repository.Put(ctx, "first.db.age", strings.NewReader("a snapshot")); err != nil {
		log.Panic(err)
	}
	file, err := repository.Open(ctx, "first.db.age")
	if err != nil {
		log.Panic(err)
	}
	defer file.Close()
	content, err := io.ReadAll(file)
	fmt.Println(string(content), err)
	// Output: a snapshot <nil>
}
