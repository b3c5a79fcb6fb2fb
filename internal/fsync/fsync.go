// Package fsync makes what was written survive a loss of power.
package fsync

import (
	"errors"
	"os"
)

// Path flushes a file or a folder to the disk. A new name lasts only once its folder has been flushed.
func Path(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
