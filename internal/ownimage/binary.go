package ownimage

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/operon-dev/operon/internal/image"
)

// A binary is a Go program, and how it was built.
type binary struct {
	path string
	// settings has the go command's variables, such as GOARCH.
	settings map[string]string
	// loader is the path of the program that links it when it starts. It is empty if the binary is static.
	loader string
}

func runningBinary() (binary, error) {
	if runtime.GOOS == "linux" {
		return inspect("/proc/self/exe") // This stays right when the file is replaced or removed.
	}
	path, err := os.Executable()
	if err != nil {
		return binary{}, err
	}
	return inspect(path)
}

func inspect(path string) (binary, error) {
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return binary{}, err
	}
	b := binary{path: path, settings: map[string]string{}}
	for _, setting := range info.Settings {
		b.settings[setting.Key] = setting.Value
	}
	if b.settings["GOOS"] == "linux" {
		b.loader, err = loaderOf(path)
	}
	return b, err
}

func loaderOf(path string) (string, error) {
	file, err := elf.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	at := slices.IndexFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if at < 0 {
		return "", nil
	}
	loader, err := io.ReadAll(file.Progs[at].Open())
	return strings.TrimRight(string(loader), "\x00"), err
}

// unfitFor says why the binary by itself cannot be the image's program. It is empty if it can.
func (b binary) unfitFor(platform image.Platform) string {
	if b.loader != "" && b.foreignTo(platform) == "" {
		return "this binary is not static"
	}
	return b.foreignTo(platform)
}

// foreignTo says why the binary cannot run on a platform even with its libraries. It is empty if it can.
func (b binary) foreignTo(platform image.Platform) string {
	variable, level := platform.Level()
	switch {
	case b.settings["GOOS"] != "linux" || b.settings["GOARCH"] != platform.Architecture:
		return fmt.Sprintf("this binary is for %s/%s", b.settings["GOOS"], b.settings["GOARCH"])
	case b.settings[variable] != level:
		return fmt.Sprintf("this binary was built with %s=%s", variable, b.settings[variable])
	}
	return ""
}
