package s3_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/operon-dev/operon/etcd/backup/s3"
)

func Example() {
	repository, err := s3.Open(s3.Config{
		Endpoint: "https://s3.example", Bucket: "backups", Prefix: "etcd/production",
		AccessKeyID: os.Getenv("ACCESS_KEY_ID"), SecretAccessKey: os.Getenv("SECRET_ACCESS_KEY"),
	})
	if err != nil {
		log.Panic(err)
	}
	files, err := repository.List(context.Background())
	if err != nil {
		log.Panic(err)
	}
	for _, file := range files {
		fmt.Println(file.Name, file.Size)
	}
}
