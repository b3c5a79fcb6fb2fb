package images

import (
	"archive/tar"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	registryv1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/renameio/v2"

	"github.com/operon-dev/operon/internal/project"
)

const (
	maxImageBytes = 2 << 30
	maxEntries    = 500_000
	maxLinks      = 40
	filesSuffix   = ".files"
	defaultPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

var (
	errNoCommand = errors.New("it names no program; give the container a command")
	errTooLarge  = fmt.Errorf("it unpacks to more than %d GiB or %d files", maxImageBytes>>30, maxEntries)

	machines = map[string]elf.Machine{
		"386": elf.EM_386, "amd64": elf.EM_X86_64, "arm": elf.EM_ARM, "arm64": elf.EM_AARCH64,
		"loong64": elf.EM_LOONGARCH, "ppc64le": elf.EM_PPC64, "riscv64": elf.EM_RISCV, "s390x": elf.EM_S390,
	}
)

// candidates returns the paths inside an image at which a command is looked for, in order.
func candidates(command string, config registryv1.Config) []string {
	if path.IsAbs(command) {
		return []string{command}
	}
	if strings.Contains(command, "/") {
		return []string{path.Join("/", config.WorkingDir, command)}
	}
	var search string
	for _, variable := range config.Env {
		if value, found := strings.CutPrefix(variable, "PATH="); found {
			search = value
		}
	}
	var paths []string
	for dir := range strings.SplitSeq(cmp.Or(search, defaultPath), ":") {
		paths = append(paths, path.Join("/", dir, command))
	}
	return paths
}

// extract copies the first of the paths that the image has to destination, if check accepts it.
// If the image is a no-code operator's, it copies the project to a folder beside that, and reports so.
func extract(image registryv1.Image, paths []string, destination string, check func(io.ReaderAt) error) (hasFiles bool, err error) {
	scratch, err := os.CreateTemp(filepath.Dir(destination), "unpacking-")
	if err != nil {
		return false, err
	}
	defer scratch.Close()
	if err := os.Remove(scratch.Name()); err != nil {
		return false, err
	}
	flattened := mutate.Extract(image)
	defer flattened.Close()
	files, err := readTree(flattened, scratch, maxImageBytes)
	if err != nil {
		return false, err
	}
	for _, candidate := range paths {
		if content := files.open(candidate); content != nil {
			if err := check(content); err != nil {
				return false, fmt.Errorf("%s %w; the local node runs only static binaries for %s/%s", candidate, err, runtime.GOOS, runtime.GOARCH)
			}
			if hasFiles = files.open(path.Join(project.ImageDir, project.SettingsFile)) != nil; hasFiles {
				if err := files.copyFolder(project.ImageDir, destination+filesSuffix); err != nil {
					return false, err
				}
			}
			return hasFiles, install(content, destination) // last, since a record counts once its binary is there
		}
	}
	return false, fmt.Errorf("it has no file %s", strings.Join(paths, " or "))
}

// A tree is an image's regular files and links, by absolute path.
type tree map[string]entry

type entry struct {
	content *io.SectionReader
	link    string
}

// readTree stores the content of an archive's files one after another in scratch.
func readTree(archive io.Reader, scratch *os.File, limit int64) (tree, error) {
	files, reader := tree{}, tar.NewReader(archive)
	var offset int64
	for range maxEntries {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			// A layer's digest is checked at its end, which may come after that of the archive.
			_, err := io.Copy(io.Discard, archive)
			return files, err
		} else if err != nil {
			return nil, err
		}
		name := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeSymlink:
			files[name] = entry{link: header.Linkname}
		case tar.TypeLink:
			files[name] = entry{link: path.Join("/", header.Linkname)}
		case tar.TypeReg:
			if header.Size > limit-offset {
				return nil, errTooLarge
			}
			if _, err := io.CopyN(scratch, reader, header.Size); err != nil {
				return nil, err
			}
			files[name] = entry{content: io.NewSectionReader(scratch, offset, header.Size)}
			offset += header.Size
		}
	}
	return nil, errTooLarge
}

// open follows links as if the tree were the root. It returns nil unless they lead to a regular file.
func (t tree) open(name string) *io.SectionReader {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		link := t[next].link
		if link == "" {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return nil
		}
		if path.IsAbs(link) {
			at = "/"
		}
		rest = slices.Concat(strings.Split(link, "/"), rest)
	}
	return t[at].content
}

// copyFolder writes the files of a folder beneath a new root. Names in the tree are clean and absolute,
// and a link becomes a copy of its file, so nothing can lead outside.
func (t tree) copyFolder(folder, root string) error {
	left := int64(maxImageBytes)
	for name := range t {
		content := t.open(name)
		if content == nil || !strings.HasPrefix(name, folder+"/") {
			continue
		}
		if left -= content.Size(); left < 0 {
			return errTooLarge
		}
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			return err
		}
		copied, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(copied, io.NewSectionReader(content, 0, content.Size()))
		if err := errors.Join(err, copied.Sync(), copied.Close()); err != nil {
			return err
		}
	}
	return nil
}

func checkStatic(content io.ReaderAt) error {
	if binary, err := elf.NewFile(content); err == nil && slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("is dynamically linked")
	}
	return checkNative(content)
}

func checkNative(content io.ReaderAt) error {
	binary, err := elf.NewFile(content)
	switch {
	case err != nil || (binary.Type != elf.ET_EXEC && binary.Type != elf.ET_DYN):
		return errors.New("is not an executable binary")
	case binary.Machine != machines[runtime.GOARCH]:
		return fmt.Errorf("is built for %s", binary.Machine)
	}
	return nil
}

func install(content io.Reader, destination string) error {
	file, err := renameio.NewPendingFile(destination, renameio.WithTempDir(filepath.Dir(destination)), renameio.WithStaticPermissions(0o700))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // does nothing once the file is in place
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
