package render

import (
	"fmt"
	"time"
)

// The limits. Each is many times what the largest public charts need.
const (
	maxReleaseSize = 64 << 20 // Bytes in a release's files.
	maxFiles       = 10_000
	maxValuesSize  = 2 << 20  // Bytes of spec.values, as JSON.
	maxNesting     = 200      // Levels of maps and lists, in values and in what a template builds.
	maxOutputSize  = 32 << 20 // Bytes that a chart renders, and in any one value that a template prints or copies.
	maxObjects     = 5000
	maxPatches     = 100
	maxPatchGrowth = 8 << 20 // Bytes that all patches together add.

	maxTime    = 30 * time.Second
	maxSteps   = 1_000_000 // Turns of loops and calls of templates.
	maxWork    = 256 << 20 // Bytes that templates handle, those that they discard included.
	maxFrames  = 5000      // Depth of the stack, which is some 300 levels of include or tpl.
	maxLookups = 500       // Different lookups in one render.
)

var errTooSlow = fmt.Errorf("rendering takes longer than the limit of %s", maxTime)

func checkCount(objects []object) error {
	if len(objects) > maxObjects {
		return fmt.Errorf("the release gives %d objects, more than the limit of %d", len(objects), maxObjects)
	}
	return nil
}
