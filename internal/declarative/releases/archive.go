package releases

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
)

// pack returns the tree as a .tgz with one folder at its top, as a chart has. It records no time and no owner.
func (t *tree) pack(top string) ([]byte, error) {
	var packed bytes.Buffer
	compressed := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressed)
	for _, name := range t.names() {
		header := tar.Header{Name: path.Join(top, name), Mode: 0o644, Size: int64(len(t.files[name])), ModTime: time.Unix(0, 0)}
		if err := archive.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(t.files[name]); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(archive.Close(), compressed.Close()); err != nil {
		return nil, err
	}
	if packed.Len() > maxArchiveSize {
		return nil, fmt.Errorf("the release is larger than the limit of %d MiB when it is compressed", maxArchiveSize>>20)
	}
	return packed.Bytes(), nil
}

// unpack reads what a .tgz has in the folder at its top.
func unpack(packed []byte) (*tree, error) {
	content, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, errors.New("it is no .tgz archive")
	}
	// Headers, and entries that are left out, count too.
	limited := &io.LimitedReader{R: content, N: 2 * maxReleaseSize}
	var t tree
	switch err := t.addArchive(limited); {
	case limited.N <= 0:
		return nil, errTooLarge
	case err != nil:
		return nil, fmt.Errorf("the archive cannot be read: %w", err)
	case len(t.files) == 0:
		return nil, errors.New("the archive has no folder with files in it")
	}
	return &t, t.checkFolders()
}

func (t *tree) addArchive(content io.Reader) error {
	archive := tar.NewReader(content)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err := io.Copy(io.Discard, content) // gzip's checksum comes last
			return err
		} else if err != nil {
			return err
		}
		// Helm on Windows has written backslashes.
		parts := strings.Split(strings.TrimPrefix(strings.ReplaceAll(header.Name, `\`, "/"), "./"), "/")
		switch {
		case header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeXGlobalHeader || slices.ContainsFunc(parts, litter):
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("%.200q is a link or a device, and only files are taken", header.Name)
		case len(parts) == 1 || parts[0] == "" || parts[0] == "..":
			return fmt.Errorf("%.200q lies outside the folder at its top", header.Name)
		default:
			if err := t.add(path.Join(parts[1:]...), archive); err != nil {
				return err
			}
		}
	}
}

// checkFolders refuses what an archive can hold and a disk cannot.
func (t *tree) checkFolders() error {
	for _, name := range t.names() {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if _, found := t.files[dir]; found {
				return fmt.Errorf("the archive has %.200q both as a file and as a folder", dir)
			}
		}
	}
	return nil
}

// A packedFS unpacks an archive when it is first opened, so that to look up a release costs nothing.
type packedFS struct{ unpacked func() (fs.FS, error) }

func newPackedFS(packed []byte) *packedFS {
	return &packedFS{sync.OnceValues(func() (fs.FS, error) {
		t, err := unpack(packed)
		if err != nil {
			return nil, err
		}
		return t.fs(), nil
	})}
}

func (p *packedFS) Open(name string) (fs.File, error) {
	files, err := p.unpacked()
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return files.Open(name)
}
