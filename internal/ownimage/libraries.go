package ownimage

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/operon-dev/operon/internal/image"
)

var (
	// listed matches a library in what the loaders of glibc and musl print.
	listed = regexp.MustCompile(`(?m)=> (/.*) \(0x[0-9a-f]+\)$`)
	// tuned matches the folder of a library that is made for this machine's processor, and may not run on a node's.
	tuned = regexp.MustCompile(`/glibc-hwcaps/[^/]+`)
)

// libraries returns the loader of a dynamic binary and all that it loads, at the paths that they have on this machine.
func (b binary) libraries(ctx context.Context) ([]image.File, error) {
	// To the loader, /proc/self would be its own process.
	args := []string{"--list", strings.Replace(b.path, "/proc/self/", "/proc/"+strconv.Itoa(os.Getpid())+"/", 1)}
	if !strings.Contains(filepath.Base(b.loader), "musl") {
		args = append([]string{"--inhibit-cache"}, args...)
	}
	list := exec.CommandContext(ctx, b.loader, args...)
	list.Env = []string{} // The image has no LD_LIBRARY_PATH and no cache, so a library must be found without them.
	output, err := list.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s cannot list its libraries: %w: %s", b.loader, err, strings.TrimSpace(string(output)))
	}
	paths := []string{b.loader}
	for _, match := range listed.FindAllStringSubmatch(string(output), -1) {
		paths = append(paths, tuned.ReplaceAllString(match[1], ""))
	}
	var files []image.File
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		files = append(files, image.File{Path: path, Data: data, Executable: true})
	}
	return files, nil
}
